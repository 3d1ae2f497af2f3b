//! Checks a ZIP package: Microsoft's new formats, and OpenDocument.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use quick_xml::events::{BytesStart, Event};
use zip::ZipArchive;

use super::properties::{Properties, UNKNOWN_NAME};
use crate::office::Cancel;
use crate::office::error::{Result, corrupt, password_protected, too_large};
use crate::office::format::{Format, unsupported};
use crate::policy::Size;

pub(super) const SIGNATURE: &[u8] = b"PK\x03\x04";

/// The most that a package may unpack to.
const MAX_SIZE: Size = Size(1 << 30);
/// Longer or deeper XML is no document's, and costs memory to check.
const MAX_TEXT_LEN: u64 = 128 << 20;
const MAX_DEPTH: usize = 10_000;

type Package<'a> = ZipArchive<Cursor<&'a [u8]>>;

pub(super) fn identify(bytes: &[u8], cancel: &Cancel) -> Result<(Format, Properties)> {
    let mut package =
        ZipArchive::new(Cursor::new(bytes)).map_err(|_| corrupt("it is cut short, or its end is damaged"))?;
    if prefix(&mut package, "META-INF/manifest.xml").contains(":encryption-data") {
        return Err(password_protected());
    }
    let types = prefix(&mut package, "mimetype") + &prefix(&mut package, "[Content_Types].xml");
    let properties = check_parts(&mut package, cancel)?;
    let format = match types.strip_prefix("application/vnd.oasis.opendocument.") {
        Some(kind) if kind.starts_with("text") => Some(Format::Odt),
        Some(kind) if kind.starts_with("spreadsheet") => Some(Format::Ods),
        Some(kind) if kind.starts_with("presentation") => Some(Format::Odp),
        Some(_) => None,
        // A package also lists the types of what it embeds, but those lie in the main part's directory.
        None => [("/word/", Format::Docx), ("/ppt/", Format::Pptx), ("/xl/", Format::Xlsx)]
            .into_iter()
            .find_map(|(dir, format)| types.contains(dir).then_some(format))
            .or_else(|| types.contains("wordprocessingml.document.main").then_some(Format::Docx))
            .or_else(|| types.contains("spreadsheetml.sheet.main").then_some(Format::Xlsx)),
    };
    let format = format.ok_or_else(|| unsupported("a ZIP archive that is no text, spreadsheet or presentation"))?;
    Ok((format, properties))
}

/// Of a part that lists the others. Empty if there is none.
fn prefix(package: &mut Package, name: &str) -> String {
    let mut bytes = Vec::new();
    // Damage is found when all parts are checked.
    let _ = package.by_name(name).map(|part| part.take(1 << 20).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Unpacks each part to nowhere, since LibreOffice leaves a damaged sheet or slide out and goes on.
fn check_parts(package: &mut Package, cancel: &Cancel) -> Result<Properties> {
    let (mut room, mut properties) = (MAX_SIZE.0, Properties::default());
    for index in 0..package.len() {
        cancel.check()?;
        let part = package.by_index(index).map_err(|error| match error {
            zip::result::ZipError::UnsupportedArchive(zip::result::ZipError::PASSWORD_REQUIRED) => password_protected(),
            error => corrupt(error),
        })?;
        let (name, size) = (String::from_utf8_lossy(part.name_raw()).into_owned(), part.size());
        room = room.checked_sub(size).ok_or_else(|| too_large(format_args!("it unpacks to more than {MAX_SIZE}")))?;
        // One byte more, so that the reader reaches the end and compares the checksum.
        let mut content = BufReader::new(part.take(size + 1));
        let mut check = || {
            if holds_content(&name) && !matches!(content.fill_buf()?, [0xff | 0xfe, ..]) {
                let found = check_xml(&mut content, properties)?;
                properties = if name.starts_with("xl/") { found } else { properties };
            }
            io::copy(&mut content, &mut io::sink())?;
            if content.get_ref().limit() == 0 { Err(io::Error::other("it is longer than stated")) } else { Ok(()) }
        };
        check().map_err(|error| corrupt(format_args!("its part {name} is damaged: {error}")))?;
    }
    Ok(properties)
}

fn holds_content(name: &str) -> bool {
    let places = ["content", "word/document", "xl/workbook", "xl/sharedStrings", "xl/worksheets/", "ppt/slides/"];
    name.ends_with(".xml") && places.iter().any(|place| name.starts_with(place))
}

/// Fails unless the XML is well-formed. Adds to `properties` what it says as a part of a workbook.
pub(super) fn check_xml(content: impl BufRead, mut properties: Properties) -> io::Result<Properties> {
    let (mut reader, mut buffer) = (quick_xml::Reader::from_reader(content.take(0)), Vec::new());
    reader.config_mut().expand_empty_elements = true;
    let (mut depth, mut awaits_result, mut is_shared) = (0usize, false, false);
    loop {
        buffer.clear();
        reader.get_mut().set_limit(MAX_TEXT_LEN);
        match reader.read_event_into(&mut buffer).map_err(io::Error::other)? {
            Event::Start(_) if depth == MAX_DEPTH => return Err(io::Error::other("it nests too deep")),
            Event::Start(element) => {
                depth += 1;
                match element.local_name().into_inner() {
                    "f" => awaits_result = true,
                    "v" => awaits_result = false,
                    "sst" => is_shared = true,
                    // Scripts store a zero or nothing for each result, and ask for this.
                    "calcPr" => properties.uncalculated |= asks_for_calculation(&element),
                    _ => {}
                }
            }
            Event::End(element) => {
                depth = depth.saturating_sub(1);
                properties.uncalculated |=
                    element.local_name().into_inner() == "c" && std::mem::take(&mut awaits_result);
            }
            _ if reader.get_ref().limit() == 0 => return Err(io::Error::other("a text in it is too long")),
            Event::Text(formula) if awaits_result => {
                properties.functions |= formula.contains('(');
                // Excel starts the name of each newer function, and each of an add-in, with this.
                properties.newer_functions |= formula.contains("_xl");
            }
            // Any number of cells may show one shared string.
            Event::Text(text) if &*text == UNKNOWN_NAME => {
                properties.unknown_names =
                    properties.unknown_names.saturating_add(if is_shared { usize::MAX } else { 1 });
            }
            Event::Eof if depth > 0 => return Err(io::Error::other("it is cut short")),
            Event::Eof => return Ok(properties),
            _ => {}
        }
    }
}

fn asks_for_calculation(settings: &BytesStart) -> bool {
    let flag = settings.try_get_attribute("fullCalcOnLoad").ok().flatten();
    flag.is_some_and(|flag| matches!(&*flag.value, "1" | "true"))
}
