//! How each format is made of each kind of document, and how the result is checked.

use std::collections::HashSet;

use base64::Engine;

use super::converter::{Converter, ExportOptions, OutputFiles};
use super::error::{Code, ConvertError, Result};
use super::format::{Family, Format, Grid};
use super::input::{self, InputFile, UNKNOWN_NAME};
use super::{Conversion, flat};

/// One file of a result.
pub(super) struct Part {
    /// Its page or its sheet, if there can be several.
    pub label: String,
    pub bytes: Vec<u8>,
}

const XLS: Grid = Grid { rows: 1 << 16, columns: 1 << 8, of: "an xls sheet" };
/// Commas, double quotes and UTF-8; cells as they show; every sheet.
const CSV: &str = "csv:Text - txt - csv (StarCalc):44,34,76,1,,0,false,true,true,false,false,-1";
/// The same, with tabs.
const TABBED: &str = "csv:Text - txt - csv (StarCalc):9,34,76,1,,0,false,true,true,false,false,-1";
/// What LibreOffice's text export leaves out of the body.
const INSETS: [&str; 3] = ["text:note", "draw:text-box", "draw:custom-shape"];
/// And around it.
const MARGINS: [&str; 6] = [
    "style:header",
    "style:header-first",
    "style:header-left",
    "style:footer",
    "style:footer-first",
    "style:footer-left",
];

pub(super) fn check_route(from: Family, to: Format) -> Result<()> {
    let leads_to = |to: Format| {
        to.family().is_none_or(|family| family == from || (from, family) == (Family::Sheets, Family::Text))
    };
    if leads_to(to) {
        return Ok(());
    }
    Err(Code::Unsupported
        .because(format_args!("cannot convert {from} to {to}"))
        .with_fix(format_args!("{from} converts to {}", Format::list(leads_to))))
}

pub(super) fn make(converter: &Converter, document: &InputFile, conversion: &Conversion) -> Result<Vec<Part>> {
    let (pipeline, to) = (Pipeline { converter, document }, conversion.to);
    let parts = pipeline.parts(to, &conversion.stem().to_string_lossy())?;
    match to {
        _ if !document.properties.risks_unknown_names(to) => {}
        Format::Csv => pipeline.check_names(parts.iter().map(|part| &part.bytes))?,
        _ => pipeline.check_names(pipeline.export(CSV)?.by_name.values())?,
    }
    Ok(parts)
}

struct Pipeline<'a> {
    converter: &'a Converter<'a>,
    document: &'a InputFile,
}

impl Pipeline<'_> {
    fn parts(&self, to: Format, name: &str) -> Result<Vec<Part>> {
        let bytes = match (to, self.document.family) {
            (Format::Png, _) => return self.pages(name),
            (Format::Csv, _) => return self.sheets(CSV),
            (Format::Pdf, _) => self.pdf(name)?,
            (Format::Txt, _) => self.text()?.into_bytes(),
            (Format::Html, _) => self.html()?.into_bytes(),
            (_, Family::Sheets) if to.family() == Some(Family::Text) => {
                Pipeline { converter: self.converter, document: &InputFile::html(&self.html()?) }.office(to)?
            }
            _ => self.office(to)?,
        };
        Ok(vec![Part { label: String::new(), bytes }])
    }

    /// Fails if `sheets`, in CSV, show more unknown names than the input did.
    fn check_names<'s>(&self, sheets: impl Iterator<Item = &'s Vec<u8>>) -> Result<()> {
        let in_row = |row: csv::ByteRecord| row.iter().filter(|cell| *cell == UNKNOWN_NAME.as_bytes()).count();
        let properties = self.document.properties;
        if sheets.flat_map(|sheet| rows(sheet)).map(in_row).sum::<usize>() <= properties.unknown_names {
            return Ok(());
        }
        let fix = match properties.uncalculated {
            true => "use older functions, such as INDEX and MATCH for XLOOKUP, or save it in Excel first",
            false => "convert it to csv or pdf, which keep the stored results",
        };
        let cause = format!("a formula has a function that this LibreOffice lacks, and would show {UNKNOWN_NAME}");
        Err(Code::Unsupported.because(cause).with_fix(fix))
    }

    fn export(&self, filter: &str) -> Result<OutputFiles> {
        self.converter.run(self.document, &ExportOptions::to(filter))
    }

    fn office(&self, to: Format) -> Result<Vec<u8>> {
        let filter = match to {
            Format::Docx => "docx:MS Word 2007 XML",
            Format::Doc => "doc:MS Word 97",
            Format::Odt => "odt:writer8",
            Format::Xls => self.check_fit(&XLS).map(|()| "xls")?,
            _ => to.extension(),
        };
        let bytes = self.export(filter)?.main()?;
        match input::identify(&bytes, self.converter.cancel) {
            Ok(Some((format, _))) if format == to => Ok(bytes),
            Err(error) if matches!(error.code(), Code::Cancelled | Code::TooLarge) => Err(error),
            _ => Err(broken(to)),
        }
    }

    /// LibreOffice drops what does not fit, and says nothing.
    fn check_fit(&self, grid: &Grid) -> Result<()> {
        for sheet in self.sheets(CSV)? {
            let columns = rows(&sheet.bytes).map(|record| record.len()).max().unwrap_or(0);
            // The reader skips the empty cells of a single column. Every other piece is inside quotes.
            let unquoted = sheet.bytes.split(|byte| *byte == b'"').step_by(2).flatten();
            let rows = unquoted.filter(|byte| **byte == b'\n').count();
            grid.check(rows, columns).map_err(|error| error.with_fix("convert it to xlsx or ods"))?;
        }
        Ok(())
    }

    fn pdf(&self, name: &str) -> Result<Vec<u8>> {
        let bytes = self.converter.run(self.document, &ExportOptions { name, ..ExportOptions::to("pdf") })?.main()?;
        let whole = bytes.starts_with(b"%PDF-") && bytes.trim_ascii_end().ends_with(b"%%EOF");
        if whole { Ok(bytes) } else { Err(broken(Format::Pdf)) }
    }

    fn pages(&self, name: &str) -> Result<Vec<Part>> {
        let files = self.converter.run(self.document, &ExportOptions { name, filter: "pdf", as_pictures: true })?;
        // Their numbers are padded to one length, so the order of names is that of pages.
        let page = |(name, bytes): (String, Vec<u8>)| {
            let whole = bytes.starts_with(b"\x89PNG") && bytes.ends_with(b"IEND\xae\x42\x60\x82");
            let label = name.strip_prefix("page-").and_then(|name| name.strip_suffix(".png")).filter(|_| whole);
            label.map(|label| Part { label: label.to_owned(), bytes }).ok_or_else(|| broken(Format::Png))
        };
        files.by_name.into_iter().map(page).collect()
    }

    fn sheets(&self, filter: &str) -> Result<Vec<Part>> {
        let mut files = self.export(filter)?;
        let announced = files.log.lines().filter_map(|line| line.strip_prefix("Writing sheet "));
        let sheet = |line: &str| {
            let (label, path) = line.rsplit_once(" -> /")?;
            let bytes = files.by_name.remove(path.rsplit('/').next()?)?;
            str::from_utf8(&bytes).is_ok().then(|| Part { label: label.to_owned(), bytes })
        };
        let sheets: Option<Vec<Part>> = announced.map(sheet).collect();
        sheets.filter(|_| files.by_name.is_empty()).ok_or_else(|| {
            Code::Failed.because("LibreOffice did not write every sheet").with_fix("give the sheets plainer names")
        })
    }

    /// One file, with its pictures inside.
    fn html(&self) -> Result<String> {
        let mut files = self.export(match self.document.family {
            Family::Text => "html:HTML (StarWriter):EmbedImages",
            Family::Sheets | Family::Slides => "html",
        })?;
        let page = utf8(files.main()?, Format::Html)?;
        let mut html = String::new();
        for piece in page.split_inclusive('"') {
            let name = piece.strip_suffix('"').filter(|_| html.ends_with("src=\""));
            match name.and_then(|name| files.by_name.get_key_value(name)) {
                Some((name, picture)) => html.extend([&*data_url(name, picture), "\""]),
                None => html.push_str(piece),
            }
            self.converter.check_size(html.len())?;
        }
        if html.trim_end().ends_with("</html>") { Ok(html) } else { Err(broken(Format::Html)) }
    }

    fn text(&self) -> Result<String> {
        let mut sections = Vec::new();
        match self.document.family {
            Family::Text => {
                let body = utf8(self.export("txt:Text (encoded):UTF8,LF")?.main()?, Format::Txt)?;
                sections.push(body.trim_start_matches('\u{feff}').to_owned());
                let asides = flat::texts(&self.export("fodt")?.main()?, &[&INSETS[..], &MARGINS].concat())?;
                // Each style of page has the header again.
                let mut seen = HashSet::new();
                let kept = asides.iter().filter(|(kind, text)| INSETS.contains(kind) || seen.insert(text));
                sections.extend(kept.map(|(_, text)| text.clone()).filter(|text| !text.is_empty()));
            }
            Family::Sheets => {
                let sheets = self.sheets(TABBED)?;
                let several = sheets.len() > 1;
                for Part { label, bytes } in sheets {
                    let cells = utf8(bytes, Format::Txt)?;
                    sections.push(if several { format!("# {label}\n{cells}") } else { cells });
                }
            }
            Family::Slides => {
                let slides = flat::texts(&self.export("fodp")?.main()?, &["draw:page"])?;
                sections.extend(slides.iter().zip(1..).map(|((_, text), number)| format!("# Slide {number}\n{text}")));
            }
        }
        Ok(sections.iter().map(|section| section.trim_end_matches('\n')).collect::<Vec<_>>().join("\n\n") + "\n")
    }
}

fn rows(sheet: &[u8]) -> impl Iterator<Item = csv::ByteRecord> {
    csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(sheet).into_byte_records().flatten()
}

fn data_url(name: &str, picture: &[u8]) -> String {
    let kind = match name.rsplit('.').next().unwrap_or_default() {
        "jpg" => "jpeg",
        "svg" => "svg+xml",
        kind => kind,
    };
    format!("data:image/{kind};base64,{}", base64::engine::general_purpose::STANDARD.encode(picture))
}

fn utf8(bytes: Vec<u8>, format: Format) -> Result<String> {
    String::from_utf8(bytes).map_err(|_| broken(format))
}

fn broken(format: Format) -> ConvertError {
    Code::Failed.because(format_args!("what the converter wrote is not a whole {format} file"))
}
