//! `jail engine`, and what the engine calls from inside its jail.

use std::ffi::OsString;
use std::sync::{Arc, Mutex};

use jail::engine::{self, Engine, Role, Session};
use jail::{Command, Event, Policy, Report, Request, Result};

use super::console::say;
use super::run::{event_printer, print_limit_notice};

const MAX_KEPT: usize = 20;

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
    // An engine tries hosts that it can do without, and a line about one would spoil its screen.
    let events = Arc::new(Mutex::new(Vec::new()));
    let kept = events.clone();
    let keep = move |event: &Event| match (event, kept.lock()) {
        (Event::Refused(_), Ok(mut kept)) if kept.len() < MAX_KEPT => kept.push(event.clone()),
        (Event::Refused(_), _) => {}
        _ => say(event),
    };
    let report = command.in_front().on_event(keep).run()?;
    if let Some(events) = events.lock().ok().filter(|_| report.exit_status() != 0) {
        events.iter().for_each(event_printer());
    }
    print_limit_notice(&report, session.policy());
    Ok(report.exit_status())
}

pub fn inside(arguments: &InsideArguments) -> Result<u8> {
    engine::act(arguments.role, &arguments.words, run)
}

fn run(command: Command, policy: &Policy) -> Result<Report> {
    command.in_front().on_event(event_printer()).run().inspect(|report| print_limit_notice(report, policy))
}
