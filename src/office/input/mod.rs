//! Finds out what an input really is, and refuses what LibreOffice would make a wrong result of.
//!
//! LibreOffice takes whatever it cannot identify for plain text, and guesses at encodings and at
//! the types of CSV fields. So it is handed only what is whole, with the name of its filter.

mod compound;
mod package;
mod properties;
mod results;
mod sheet;
mod table;
mod text;

use super::error::{Result, corrupt, too_large};
use super::format::{Family, Format, unsupported};
use super::{Cancel, Conversion};
use crate::policy::Size;
pub(super) use properties::UNKNOWN_NAME;
use properties::{Properties, keeps_formulas};

/// What LibreOffice is given to read.
pub(super) struct InputFile {
    pub bytes: Vec<u8>,
    pub family: Family,
    pub extension: &'static str,
    /// The import filter and its options, where the content does not tell.
    pub filter: Option<&'static str>,
    pub properties: Properties,
}

/// The extensions of formats that are never plain text, beside those in [`Format`].
const BINARY_EXTENSIONS: [&str; 16] = [
    "docm", "dot", "dotx", "dotm", "ott", "xlsm", "xlsb", "xlt", "xltx", "ots", "pptm", "pps", "ppsx", "pot", "potx",
    "otp",
];

/// Text takes many times its size to lay out.
const MAX_TEXT_SIZE: Size = Size(64 << 20);
const FLAT_SHEETS: &str = "OpenDocument Spreadsheet Flat XML";

impl InputFile {
    pub fn prepare(bytes: Vec<u8>, conversion: &Conversion, cancel: &Cancel) -> Result<Self> {
        let encoding = conversion.encoding.as_deref().map(text::encoding).transpose()?;
        let extension = conversion.input.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        if bytes.is_empty() {
            return Err(text::empty());
        }
        if let Some((format, properties)) = identify(&bytes, cancel)? {
            let bytes = match properties.newer_functions && !properties.uncalculated && !keeps_formulas(conversion.to) {
                true => results::keep_only(&bytes).map_err(corrupt)?,
                false => bytes,
            };
            let family = format.family().unwrap_or(Family::Text);
            return Ok(Self { bytes, family, extension: format.extension(), filter: None, properties });
        }
        let decode = |encoding| match bytes.len() as u64 > MAX_TEXT_SIZE.0 {
            true => Err(too_large(format_args!("it is larger than {MAX_TEXT_SIZE}"))),
            false => text::decode(&bytes, encoding),
        };
        let decoded = || decode(encoding);
        let html = || decode(encoding.or_else(|| text::declared_in_html(&bytes)));
        let is_office_format = Format::of(&conversion.input).and_then(Format::family).is_some();
        match &*extension {
            _ if bytes.starts_with(b"%PDF-") => Err(unsupported("a PDF")),
            "csv" | "tsv" => {
                let text = decoded()?;
                let name = conversion.stem().to_string_lossy();
                let flat = sheet::write(&table::CsvTable::new(&text, extension == "tsv"), &name)?;
                Ok(Self::made(flat.into_bytes(), Family::Sheets, "fods", FLAT_SHEETS))
            }
            "txt" | "text" | "md" | "log" => {
                let text = format!("\u{feff}{}", decoded()?.replace("\r\n", "\n").replace('\r', "\n"));
                Ok(Self::made(text.into_bytes(), Family::Text, "txt", "Text (encoded):UTF8,LF"))
            }
            "fodt" => Self::flat(bytes, Family::Text, "fodt", "OpenDocument Text Flat XML"),
            "fods" => Self::flat(bytes, Family::Sheets, "fods", FLAT_SHEETS),
            "fodp" => Self::flat(bytes, Family::Slides, "fodp", "OpenDocument Presentation Flat XML"),
            "html" | "htm" | "xhtml" => Ok(Self::html(&html()?)),
            // Web applications export HTML under these names, since Word and Excel open it.
            "doc" | "xls" if text::is_html(&bytes) => Ok(Self::html(&html()?)),
            known if is_office_format || BINARY_EXTENSIONS.contains(&known) => {
                Err(corrupt(format_args!("its content is not a .{known} document"))
                    .with_fix("get a whole copy; or if it is another kind of file, give it that extension"))
            }
            "" => Err(unsupported("a file of this kind")),
            other => Err(unsupported(&format!("a .{other} file"))),
        }
    }

    /// In UTF-16, which is the one encoding that LibreOffice lets no `<meta>` override.
    pub fn html(text: &str) -> Self {
        let bytes = [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect();
        Self::made(bytes, Family::Text, "html", "HTML (StarWriter)")
    }

    fn flat(bytes: Vec<u8>, family: Family, extension: &'static str, filter: &'static str) -> Result<Self> {
        package::check_xml(&*bytes, Properties::default()).map_err(corrupt)?;
        if !String::from_utf8_lossy(&bytes).contains("application/vnd.oasis.opendocument.") {
            return Err(corrupt(format_args!("its content is not a .{extension} document")));
        }
        Ok(Self::made(bytes, family, extension, filter))
    }

    fn made(bytes: Vec<u8>, family: Family, extension: &'static str, filter: &'static str) -> Self {
        Self { bytes, family, extension, filter: Some(filter), properties: Properties::default() }
    }
}

/// The format that `bytes` are in, if it is one with a signature. Fails unless they are whole.
pub(super) fn identify(bytes: &[u8], cancel: &Cancel) -> Result<Option<(Format, Properties)>> {
    if bytes.starts_with(package::SIGNATURE) {
        package::identify(bytes, cancel).map(Some)
    } else if bytes.starts_with(compound::SIGNATURE) {
        compound::identify(bytes).map(Some)
    } else if bytes.trim_ascii_start().starts_with(br"{\rtf") {
        let whole = closes_its_groups(bytes).then_some((Format::Rtf, Properties::default()));
        whole.map(Some).ok_or_else(|| corrupt("it is cut short"))
    } else {
        Ok(None)
    }
}

/// Whether the group that an RTF file opens with has an end.
fn closes_its_groups(mut rest: &[u8]) -> bool {
    let mut depth = 0usize;
    while let [first, after @ ..] = rest {
        rest = after;
        match first {
            b'{' => depth += 1,
            b'}' if depth <= 1 => return true,
            b'}' => depth -= 1,
            b'\\' => {
                // `\binN ` is followed by N raw bytes.
                let count = rest.strip_prefix(b"bin").unwrap_or_default();
                let digits = count.iter().take_while(|byte| byte.is_ascii_digit()).count();
                let raw = str::from_utf8(&count[..digits]).ok().and_then(|count| count.parse::<usize>().ok());
                rest = rest.get(raw.map_or(1, |raw| raw.saturating_add(digits + 4))..).unwrap_or_default();
            }
            _ => {}
        }
    }
    false
}
