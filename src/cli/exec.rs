//! `jail exec`

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use jail::policy::Span;
use jail::{Exec, Result};

use super::console::say;
use super::hints::Hints;

#[derive(clap::Args)]
pub struct Arguments {
    /// The name that `jail start` gave the jail
    name: String,
    /// The directory to start in [default: the current one, if it lies in the workspace]
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// Pass a variable of the caller's, or set one
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// Time on the clock for this command, such as 10m
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Span>,
    /// Return once the command has started, and give it /dev/null as its streams
    #[arg(long)]
    detach: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn main(arguments: Arguments) -> Result<u8> {
    let hints = Hints::for_command(&arguments.command);
    let mut words = arguments.command.into_iter();
    let mut exec =
        Exec::by_name(&arguments.name, words.next().unwrap_or_default()).args(words).on_event(hints.listener());
    for flag in &arguments.env {
        let mut parts = flag.as_bytes().splitn(2, |byte| *byte == b'=').map(OsStr::from_bytes);
        let name = parts.next().unwrap_or_default();
        if let Some(value) = parts.next().map(OsStr::to_owned).or_else(|| std::env::var_os(name)) {
            exec = exec.env(name, value);
        }
    }
    if let Some(dir) = arguments.cwd {
        exec = exec.current_dir(dir);
    }
    if let Some(timeout) = arguments.timeout {
        exec = exec.timeout(timeout.0);
    }
    let status = if arguments.detach {
        exec.detach().map(|()| 0)
    } else {
        exec.in_front().run().inspect(|report| hints.finish(report)).map(|report| report.exit_status())
    };
    Ok(status.unwrap_or_else(|error| {
        say(&error);
        error.exit_status()
    }))
}
