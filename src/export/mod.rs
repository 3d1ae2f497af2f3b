//! Writes a merged policy in the formats of other sandboxes.
//!
//! What a format cannot express is made stricter where that is possible, and named in a note.
#![forbid(unsafe_code)]

pub(crate) mod claude;
mod codex;
mod exporter;
mod srt;
mod systemd;

use crate::{Policy, Result};
use exporter::Exporter;

/// A format that a policy can be written in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum ExportFormat {
    /// Settings of Claude Code, as JSON
    Claude,
    /// A permission profile of Codex, as TOML
    Codex,
    /// Settings of sandbox-runtime, as JSON
    Srt,
    /// Directives for a systemd service
    Systemd,
}

/// A policy in another format.
#[derive(Debug)]
pub struct Export {
    pub text: String,
    /// Where it differs from the policy. Each starts with `stricter` or `not enforced`.
    pub notes: Vec<String>,
}

/// Writes `policy` as it stands on the filesystem now.
pub fn export(policy: &Policy, format: ExportFormat) -> Result<Export> {
    let mut exporter = Exporter::of(policy)?;
    let text = match format {
        ExportFormat::Claude => format!("{:#}", claude::settings(&mut exporter)?),
        ExportFormat::Codex => codex::profile(&mut exporter)?.to_string(),
        ExportFormat::Srt => format!("{:#}", srt::settings(&mut exporter)?),
        ExportFormat::Systemd => systemd::directives(&mut exporter)?,
    };
    Ok(Export { text: text.trim_end().to_owned(), notes: exporter.notes })
}
