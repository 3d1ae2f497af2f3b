//! `jail run`

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use jail::{Command, Context, Policy, Report, Request, Result};

use super::console::say;
use super::hints::Hints;

#[derive(clap::Args)]
pub struct Arguments {
    /// The name in `jail ps` and for `jail kill`
    #[arg(long)]
    name: Option<String>,
    /// Write how the command ended, as one JSON object
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Append the start, each refusal and the exit, as JSON lines
    #[arg(long, value_name = "FILE")]
    audit: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    policy: Request,
}

pub fn main(arguments: Arguments) -> u8 {
    let mut policy = Policy::load(&arguments.policy);
    let file = arguments.report.as_ref().map(|path| match &mut policy {
        Ok(policy) => policy.create_report_file(path),
        Err(_) => arguments.policy.create_report_file(path),
    });
    let ran = match (&mut policy, &file) {
        (Err(error), _) => Err(error.clone()),
        (_, Some(Err(error))) => Err(error.clone()),
        (Ok(policy), _) => run(policy, arguments),
    };
    let report = ran.unwrap_or_else(|error| {
        say(&error);
        Report::of_failure(&error, policy.ok().as_ref().map(Policy::revision))
    });
    match file.and_then(Result::ok).map(|file| write(file, &report)) {
        Some(Err(error)) => {
            say(&error);
            error.exit_status()
        }
        _ => report.exit_status(),
    }
}

fn run(policy: &mut Policy, arguments: Arguments) -> Result<Report> {
    let audit = arguments.audit.map(|path| policy.open_audit_file(&path)).transpose()?;
    let hints = Hints::for_command(&arguments.command);
    let mut words = arguments.command.into_iter();
    let mut command =
        Command::new(policy, words.next().unwrap_or_default()).args(words).in_front().on_event(hints.listener());
    if let Some(name) = arguments.name {
        command = command.name(name);
    }
    if let Some(audit) = audit {
        command = command.audit(audit);
    }
    command.run().inspect(|report| hints.finish_with_limits(report, policy))
}

fn write(mut file: File, report: &Report) -> Result<()> {
    file.write_all(format!("{}\n", serde_json::json!(report)).as_bytes()).cannot("write the report")
}
