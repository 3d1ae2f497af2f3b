//! `jail start`

use std::path::PathBuf;

use jail::policy::Span;
use jail::{Policy, Request, Result, SandboxOptions};

#[derive(clap::Args)]
pub struct Arguments {
    /// The name for `jail exec` and `jail stop`
    #[arg(long)]
    name: String,
    /// Stop the jail once it has had no command for this long
    #[arg(long, value_name = "DURATION")]
    idle: Option<Span>,
    /// Append the start, each command, each refusal and the exit, as JSON lines
    #[arg(long, value_name = "FILE")]
    audit: Option<PathBuf>,
    #[command(flatten)]
    policy: Request,
}

pub fn main(Arguments { name, idle, audit, policy }: Arguments) -> Result<u8> {
    let mut policy = Policy::load(&policy)?;
    let audit = audit.map(|path| policy.open_audit_file(&path)).transpose()?;
    SandboxOptions { name: Some(name), idle: idle.map(|idle| idle.0), audit, approver: None }
        .start_daemon(&policy)
        .map(|()| 0)
}
