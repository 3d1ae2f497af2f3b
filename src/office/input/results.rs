//! Replaces a workbook's formulas with the results that Excel stored for them.
//!
//! LibreOffice shows `#NAME?` for a function that it lacks, such as XLOOKUP, whatever is stored.

use std::io::{self, BufRead, BufReader, BufWriter, Cursor, Write};

use quick_xml::events::Event;
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

/// `workbook` has been checked, so its sizes are within bounds.
pub(super) fn keep_only(workbook: &[u8]) -> io::Result<Vec<u8>> {
    let (mut old, mut new) = (ZipArchive::new(Cursor::new(workbook))?, ZipWriter::new(Cursor::new(Vec::new())));
    for index in 0..old.len() {
        let part = old.by_index(index)?;
        let name = part.name()?.into_owned();
        if name.starts_with("xl/worksheets/") && name.ends_with(".xml") {
            new.start_file(name, SimpleFileOptions::default().compression_level(Some(1)))?;
            copy_without_formulas(BufReader::new(part), &mut new)?;
        } else {
            new.raw_copy_file(part)?;
        }
    }
    Ok(new.finish()?.into_inner())
}

fn copy_without_formulas(sheet: impl BufRead, copy: impl Write) -> io::Result<()> {
    let (mut reader, mut writer) =
        (quick_xml::Reader::from_reader(sheet), quick_xml::Writer::new(BufWriter::new(copy)));
    let (mut buffer, mut in_formula) = (Vec::new(), false);
    loop {
        buffer.clear();
        // `xm:f` belongs to a conditional format, and stays.
        let is_formula = |name: quick_xml::name::QName| matches!(name.0, "f" | "x:f");
        match reader.read_event_into(&mut buffer).map_err(io::Error::other)? {
            Event::Eof => return writer.into_inner().flush(),
            Event::Start(element) if is_formula(element.name()) => in_formula = true,
            Event::End(element) if is_formula(element.name()) => in_formula = false,
            Event::Empty(element) if is_formula(element.name()) => {}
            _ if in_formula => {}
            event => writer.write_event(event)?,
        }
    }
}
