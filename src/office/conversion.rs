//! What to convert, and what came of it.

use std::ffi::OsStr;
use std::path::PathBuf;

use super::format::Format;

/// One file to convert. A relative path starts at the workspace.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Conversion {
    pub input: PathBuf,
    pub to: Format,
    /// A file to write or replace, or a directory to write in. By default, the input's directory.
    pub output: Option<PathBuf>,
    /// What a CSV, text or HTML input is written in, such as `gbk`, if not in UTF-8.
    pub encoding: Option<String>,
}

impl Conversion {
    pub fn new(input: impl Into<PathBuf>, to: Format) -> Self {
        Self { input: input.into(), to, output: None, encoding: None }
    }

    pub(super) fn stem(&self) -> &OsStr {
        self.input.file_stem().unwrap_or_default()
    }
}

/// What a conversion wrote.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Converted {
    /// Absolute paths: one, or one for each page or sheet in their order.
    pub outputs: Vec<PathBuf>,
}
