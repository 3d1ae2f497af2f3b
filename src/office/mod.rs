//! Converts office files with LibreOffice, in a jail that holds one document and nothing else.
//!
//! `workspace` reads the input under the caller's policy, `input` finds out what it is, `pipeline`
//! has the `converter` make the result and checks it, and `destination` puts that in its place.
//!
//! ```no_run
//! use jail::office::{self, Cancel, Conversion, Format};
//!
//! let policy = jail::Policy::load(&jail::Request::default())?;
//! let converted = office::convert(&policy, &Conversion::new("report.docx", Format::Pdf), &Cancel::new())?;
//! println!("{:?}", converted.outputs);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]

mod batch;
mod cancel;
mod conversion;
mod converter;
mod destination;
mod error;
mod flat;
mod format;
mod input;
mod mcp;
mod pipeline;
mod staging;
mod workspace;

use std::ffi::{OsStr, OsString};

pub use batch::convert_all;
pub use cancel::Cancel;
pub use conversion::{Conversion, Converted};
pub use converter::examine;
pub use destination::check_output;
pub use error::{Code, ConvertError};
pub use format::Format;
pub(crate) use mcp::McpServer;
pub use mcp::serve_mcp;

use crate::Policy;
use converter::Converter;
use destination::Destination;
use input::InputFile;
use workspace::WorkspaceFiles;

/// Converts one file, and blocks until its output is in place. Any number of threads may call it.
pub fn convert(policy: &Policy, conversion: &Conversion, cancel: &Cancel) -> Result<Converted, ConvertError> {
    convert_as(policy, conversion, conversion.stem(), cancel)
}

/// As [`convert`], for a caller that reads and writes the files itself: no path is opened. Returns
/// the name and the content of each output, as they would be for one that is called `name`.
pub fn convert_bytes(
    policy: &Policy,
    conversion: &Conversion,
    bytes: Vec<u8>,
    name: &OsStr,
    cancel: &Cancel,
) -> Result<Vec<(OsString, Vec<u8>)>, ConvertError> {
    let rules = policy.rules().map_err(|error| Code::Unavailable.of(error))?;
    let document = InputFile::prepare(bytes, conversion, cancel)?;
    pipeline::check_route(document.family, conversion.to)?;
    let parts = pipeline::make(&Converter::new(policy, &rules, cancel)?, &document, conversion)?;
    Ok(destination::names(name, &parts).into_iter().zip(parts.into_iter().map(|part| part.bytes)).collect())
}

/// An output that the caller has not named is called `stem`.
fn convert_as(policy: &Policy, conversion: &Conversion, stem: &OsStr, cancel: &Cancel) -> error::Result<Converted> {
    let attempt = || {
        cancel.check()?;
        let workspace = WorkspaceFiles::open(policy)?;
        let bytes = workspace.read(&conversion.input)?;
        let document = InputFile::prepare(bytes, conversion, cancel)?;
        pipeline::check_route(document.family, conversion.to)?;
        let destination = Destination::choose(&workspace, conversion, stem)?;
        let parts = pipeline::make(&Converter::new(policy, &workspace.rules, cancel)?, &document, conversion)?;
        cancel.check()?;
        destination.publish(&parts).map(|outputs| Converted { outputs })
    };
    attempt().map_err(|error: ConvertError| error.at(name_of(policy, conversion).display()))
}

/// The input, as a message names it.
fn name_of<'a>(policy: &Policy, conversion: &'a Conversion) -> &'a std::path::Path {
    let inside = conversion.input.strip_prefix(policy.workspace()).ok();
    inside.filter(|rest| !rest.as_os_str().is_empty()).unwrap_or(&conversion.input)
}
