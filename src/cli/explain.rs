//! `jail explain`

use std::ffi::OsString;

use jail::policy::Operation;
use jail::{Policy, Request, Result, printable};
use serde_json::json;

use super::print;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    question: Question,
    /// A path, or for `connect` a host and port
    #[arg(value_name = "PATH|HOST:PORT")]
    subject: OsString,
    #[command(flatten)]
    policy: Request,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Question {
    Read,
    Write,
}

pub fn main(arguments: &Arguments) -> Result<u8> {
    let policy = Policy::load(&arguments.policy)?;
    let operation = match arguments.question {
        Question::Read => Operation::Read,
        Question::Write => Operation::Write,
    };
    let decision = policy.rules()?.decide(operation, &policy.absolute(arguments.subject.as_ref())?);
    let path = decision.path.to_string_lossy();
    if arguments.json {
        let rule = decision.rule.as_ref().map(|(path, rule)| {
            let path = rule.glob.as_ref().map_or_else(|| path.display().to_string(), |glob| glob.written().to_owned());
            json!({ "access": rule.access, "path": path, "layer": rule.origin.layer, "source": rule.origin.source() })
        });
        print(
            json!({ "allowed": decision.allowed, "operation": operation, "path": path, "reason": decision.to_string(), "rule": rule }),
        )?;
    } else {
        let verdict = if decision.allowed { "allowed" } else { "denied" };
        print(printable(&format!("{verdict}: {path}: {decision}")))?;
    }
    Ok(u8::from(!decision.allowed))
}
