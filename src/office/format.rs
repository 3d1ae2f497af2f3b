//! The formats that a document can be converted to.

use std::fmt::{self, Display};
use std::path::Path;
use std::str::FromStr;

use super::error::{Code, ConvertError, too_large};

/// A format to convert to. It is written and parsed as its extension.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    Pdf,
    /// One file a page.
    Png,
    Txt,
    Html,
    Docx,
    Doc,
    Odt,
    Rtf,
    Xlsx,
    Xls,
    Ods,
    /// One file a sheet.
    Csv,
    Pptx,
    Ppt,
    Odp,
}

/// What a document is, whichever format holds it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Family {
    Text,
    Sheets,
    Slides,
}

impl Format {
    pub const ALL: &[Self] = {
        use Format::*;
        &[Pdf, Png, Txt, Html, Docx, Doc, Odt, Rtf, Xlsx, Xls, Ods, Csv, Pptx, Ppt, Odp]
    };

    pub fn extension(self) -> &'static str {
        match self {
            Self::Pdf => "pdf",
            Self::Png => "png",
            Self::Txt => "txt",
            Self::Html => "html",
            Self::Docx => "docx",
            Self::Doc => "doc",
            Self::Odt => "odt",
            Self::Rtf => "rtf",
            Self::Xlsx => "xlsx",
            Self::Xls => "xls",
            Self::Ods => "ods",
            Self::Csv => "csv",
            Self::Pptx => "pptx",
            Self::Ppt => "ppt",
            Self::Odp => "odp",
        }
    }

    /// The format that the extension of `path` names.
    pub(super) fn of(path: &Path) -> Option<Self> {
        path.extension()?.to_str()?.parse().ok()
    }

    /// The one kind of document that it holds, if it does not hold them all.
    pub(super) fn family(self) -> Option<Family> {
        match self {
            Self::Pdf | Self::Png | Self::Txt | Self::Html => None,
            Self::Docx | Self::Doc | Self::Odt | Self::Rtf => Some(Family::Text),
            Self::Xlsx | Self::Xls | Self::Ods | Self::Csv => Some(Family::Sheets),
            Self::Pptx | Self::Ppt | Self::Odp => Some(Family::Slides),
        }
    }

    /// The formats that are `wanted`, for a message.
    pub(super) fn list(wanted: impl Fn(Self) -> bool) -> String {
        let formats = Self::ALL.iter().copied().filter(|format| wanted(*format));
        formats.map(Self::extension).collect::<Vec<_>>().join(", ")
    }
}

impl FromStr for Format {
    type Err = ConvertError;

    fn from_str(text: &str) -> Result<Self, ConvertError> {
        let name = text.trim().trim_start_matches('.').to_ascii_lowercase();
        let name = match &*name {
            "text" => "txt",
            "htm" => "html",
            name => name,
        };
        Self::ALL.iter().copied().find(|format| format.extension() == name).ok_or_else(|| {
            Code::Unsupported
                .because(format_args!("cannot convert to `{text}`"))
                .with_fix(format_args!("the formats are {}", Self::list(|_| true)))
        })
    }
}

impl Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.extension())
    }
}

impl Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Text => "a text document",
            Self::Sheets => "a spreadsheet",
            Self::Slides => "a presentation",
        })
    }
}

/// How large a sheet can be.
pub(super) struct Grid {
    pub rows: usize,
    pub columns: usize,
    pub of: &'static str,
}

impl Grid {
    pub fn check(&self, rows: usize, columns: usize) -> Result<(), ConvertError> {
        for (count, max, what) in [(rows, self.rows, "rows"), (columns, self.columns, "columns")] {
            if count > max {
                let cause = format!("it has more than the {max} {what} that {} holds", self.of);
                return Err(too_large(cause));
            }
        }
        Ok(())
    }
}

pub(super) fn unsupported(what: &str) -> ConvertError {
    let readable = Format::list(|format| !matches!(format, Format::Pdf | Format::Png));
    Code::Unsupported.because(format_args!("cannot convert {what}")).with_fix(format_args!("the inputs are {readable}"))
}
