//! How each format is made of each kind of document, and how the result is checked.

use std::collections::HashSet;

use base64::Engine;

use super::converter::{Converter, Export, Files};
use super::error::{Code, ConvertError, Result};
use super::format::{Family, Format};
use super::input::{self, Document};
use super::{Conversion, flat};

/// One file of a result.
pub(super) struct Part {
    /// Its page or its sheet, if there can be several.
    pub label: String,
    pub bytes: Vec<u8>,
}

/// How large a sheet can be.
pub(super) struct Grid {
    pub rows: usize,
    pub columns: usize,
    pub of: &'static str,
}

const XLS: Grid = Grid { rows: 1 << 16, columns: 1 << 8, of: "an xls sheet" };
/// Commas, double quotes and UTF-8; cells as they show; every sheet.
const CSV: &str = "csv:Text - txt - csv (StarCalc):44,34,76,1,,0,false,true,true,false,false,-1";
/// The same, with tabs.
const TABBED: &str = "csv:Text - txt - csv (StarCalc):9,34,76,1,,0,false,true,true,false,false,-1";
/// What LibreOffice's text export leaves out.
const ASIDES: [&str; 9] = [
    "text:note",
    "draw:text-box",
    "draw:custom-shape",
    "style:header",
    "style:header-first",
    "style:header-left",
    "style:footer",
    "style:footer-first",
    "style:footer-left",
];

impl Grid {
    pub fn check(&self, rows: usize, columns: usize) -> Result<()> {
        let over = [(rows, self.rows, "rows"), (columns, self.columns, "columns")];
        over.into_iter().find(|(count, most, _)| count > most).map_or(Ok(()), |(_, most, what)| {
            let cause = format!("it has more than the {most} {what} that {} holds", self.of);
            Err(Code::TooLarge.because(cause).with_fix("split it"))
        })
    }
}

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

pub(super) fn make(converter: &Converter, document: &Document, conversion: &Conversion) -> Result<Vec<Part>> {
    let (recipe, to) = (Recipe { converter, document }, conversion.to);
    let name = conversion.stem().to_string_lossy();
    let bytes = match (to, document.family) {
        (Format::Png, _) => return recipe.pages(&name),
        (Format::Csv, _) => return recipe.sheets(CSV),
        (Format::Pdf, _) => recipe.pdf(&name)?,
        (Format::Txt, _) => recipe.text()?.into_bytes(),
        (Format::Html, _) => recipe.html()?.into_bytes(),
        (_, Family::Sheets) if to.family() == Some(Family::Text) => {
            Recipe { converter, document: &Document::html(&recipe.html()?) }.office(to)?
        }
        _ => recipe.office(to)?,
    };
    Ok(vec![Part { label: String::new(), bytes }])
}

struct Recipe<'a> {
    converter: &'a Converter<'a>,
    document: &'a Document,
}

impl Recipe<'_> {
    fn export(&self, filter: &str) -> Result<Files> {
        self.converter.run(self.document, &Export::to(filter))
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
        match input::identify(&bytes, self.converter.cancel()) {
            Ok(Some((format, _))) if format == to => Ok(bytes),
            Err(error) if matches!(error.code(), Code::Cancelled | Code::TooLarge) => Err(error),
            _ => Err(broken(to)),
        }
    }

    /// LibreOffice drops what does not fit, and says nothing.
    fn check_fit(&self, grid: &Grid) -> Result<()> {
        self.sheets(CSV)?.iter().try_for_each(|sheet| {
            let mut reader = csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(&*sheet.bytes);
            let columns = reader.byte_records().flatten().map(|record| record.len()).max().unwrap_or(0);
            // The reader skips the empty cells of a single column. Every other piece is inside quotes.
            let unquoted = sheet.bytes.split(|byte| *byte == b'"').step_by(2).flatten();
            let rows = unquoted.filter(|byte| **byte == b'\n').count();
            grid.check(rows, columns).map_err(|error| error.with_fix("convert it to xlsx or ods"))
        })
    }

    fn pdf(&self, name: &str) -> Result<Vec<u8>> {
        let bytes = self.converter.run(self.document, &Export { name, ..Export::to("pdf") })?.main()?;
        let whole = bytes.starts_with(b"%PDF-") && bytes.trim_ascii_end().ends_with(b"%%EOF");
        if whole { Ok(bytes) } else { Err(broken(Format::Pdf)) }
    }

    fn pages(&self, name: &str) -> Result<Vec<Part>> {
        let files = self.converter.run(self.document, &Export { name, filter: "pdf", as_pictures: true })?;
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
                let asides = flat::texts(&self.export("fodt")?.main()?, &ASIDES)?;
                // Each style of page has the header again.
                let mut seen = HashSet::new();
                sections.extend(asides.iter().filter(|aside| !aside.is_empty() && seen.insert(*aside)).cloned());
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
                sections.extend(slides.iter().zip(1..).map(|(text, number)| format!("# Slide {number}\n{text}")));
            }
        }
        Ok(sections.iter().map(|section| section.trim_end_matches('\n')).collect::<Vec<_>>().join("\n\n") + "\n")
    }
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
