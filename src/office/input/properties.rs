//! What the checks of a file find out about it.

use crate::office::format::Format;

/// What is known of a document beside its format.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Properties {
    /// Its formulas have no stored results, or none to be believed.
    pub uncalculated: bool,
    /// Its formulas call functions.
    pub functions: bool,
    /// Some of those are ones that LibreOffice may lack.
    pub newer_functions: bool,
    /// How many of its cells show [`UNKNOWN_NAME`] already, at most.
    pub unknown_names: usize,
    /// It is encrypted, but perhaps only with the built-in password that LibreOffice knows.
    pub maybe_encrypted: bool,
}

/// What a cell shows whose formula has a function that the program lacks.
pub(crate) const UNKNOWN_NAME: &str = "#NAME?";

impl Properties {
    /// Whether LibreOffice has to call functions, on the way to `to`, that it may lack.
    pub fn risks_unknown_names(&self, to: Format) -> bool {
        self.uncalculated && self.functions || self.newer_functions && keeps_formulas(to)
    }
}

pub(super) fn keeps_formulas(format: Format) -> bool {
    matches!(format, Format::Xlsx | Format::Xls | Format::Ods)
}
