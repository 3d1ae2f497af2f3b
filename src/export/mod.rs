//! Writes a merged policy in the formats of other sandboxes.
//!
//! What a format cannot express is made stricter where that is possible, and named in a note.
#![forbid(unsafe_code)]

pub(crate) mod claude;
mod codex;
mod outline;
mod srt;
mod systemd;

use crate::{Policy, Result};
use outline::Outline;

/// A format that a policy can be written in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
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
pub fn export(policy: &Policy, format: Format) -> Result<Export> {
    let mut outline = Outline::of(policy)?;
    let text = match format {
        Format::Claude => format!("{:#}", claude::settings(&mut outline)?),
        Format::Codex => codex::profile(&mut outline)?.to_string(),
        Format::Srt => format!("{:#}", srt::settings(&mut outline)?),
        Format::Systemd => systemd::directives(&mut outline)?,
    };
    Ok(Export { text: text.trim_end().to_owned(), notes: outline.notes })
}
