//! `jail engine`, and what the engine calls from inside its jail.

use std::ffi::OsString;

use jail::engine::{self, Engine, Role, Session};
use jail::{Command, Policy, Report, Request, Result};

use super::hints::Hints;

#[derive(clap::Args)]
pub struct Arguments {
    engine: Engine,
    /// The name in `jail ps` and for `jail kill`
    #[arg(long)]
    name: Option<String>,
    /// The engine's own arguments
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<OsString>,
    #[command(flatten)]
    policy: Request,
}

#[derive(clap::Args)]
pub struct InsideArguments {
    role: Role,
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    words: Vec<OsString>,
}

pub fn main(arguments: &Arguments) -> Result<u8> {
    arguments.engine.check(&arguments.arguments)?;
    let session = Session::new(arguments.engine, &arguments.policy)?;
    let mut command = session.command(&arguments.arguments)?;
    if let Some(name) = &arguments.name {
        command = command.name(name);
    }
    run(command, session.policy()).map(|report| report.exit_status())
}

pub fn inside(arguments: &InsideArguments) -> Result<u8> {
    engine::act(arguments.role, &arguments.words, run)
}

fn run(command: Command, policy: &Policy) -> Result<Report> {
    let hints = Hints::default();
    command.in_front().on_event(hints.listener()).run().inspect(|report| hints.finish_with_limits(report, policy))
}
