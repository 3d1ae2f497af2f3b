//! `jail explain`

use std::ffi::OsString;

use jail::policy::{Host, NetworkMode, Operation};
use jail::{Error, Policy, Request, Result, printable};
use serde_json::{Value, json};

use super::console::print;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    question: Topic,
    /// A path, or for `connect` a host and port
    #[arg(value_name = "PATH|HOST:PORT")]
    subject: OsString,
    #[command(flatten)]
    policy: Request,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Topic {
    Read,
    Write,
    Connect,
}

/// A decision on `subject`, with the rule as JSON.
#[derive(Default)]
struct Explanation {
    allowed: bool,
    subject: String,
    reason: String,
    rule: Option<Value>,
    /// For a host: the rules on its requests, and the secrets that it gets.
    requests: Vec<String>,
    secrets: Vec<String>,
}

pub fn main(arguments: &Arguments) -> Result<u8> {
    let policy = Policy::load(&arguments.policy)?;
    let (operation, key, answer) = match arguments.question {
        Topic::Read => ("read", "path", on_path(&policy, Operation::Read, &arguments.subject)?),
        Topic::Write => ("write", "path", on_path(&policy, Operation::Write, &arguments.subject)?),
        Topic::Connect => ("connect", "target", on_host(&policy, &arguments.subject.to_string_lossy())?),
    };
    let Explanation { allowed, subject, reason, rule, requests, secrets } = answer;
    if arguments.json {
        let mut all =
            json!({ "allowed": allowed, "operation": operation, key: subject, "reason": reason, "rule": rule });
        if !requests.is_empty() || !secrets.is_empty() {
            (all["requestRules"], all["secrets"]) = (requests.into(), secrets.into());
        }
        print(all)?;
    } else {
        print(printable(&format!("{}: {subject}: {reason}", if allowed { "allowed" } else { "denied" })))?;
        for (what, lines) in [("only for", requests), ("with the secret", secrets)] {
            lines.iter().try_for_each(|line| print(printable(&format!("  {what} {line}"))))?;
        }
    }
    Ok(u8::from(!allowed))
}

fn on_path(policy: &Policy, operation: Operation, path: &OsString) -> Result<Explanation> {
    let decision = policy.rules()?.decide(operation, &policy.absolute(path.as_ref())?);
    let rule = decision.rule.as_ref().map(|(path, rule)| {
        let path = rule.glob.as_ref().map_or_else(|| path.display().to_string(), |glob| glob.written().to_owned());
        json!({ "access": rule.access, "path": path, "layer": rule.origin.layer, "source": rule.origin.source() })
    });
    Ok(Explanation {
        allowed: decision.allowed,
        subject: decision.path.display().to_string(),
        reason: decision.to_string(),
        rule,
        ..Explanation::default()
    })
}

fn on_host(policy: &Policy, target: &str) -> Result<Explanation> {
    let Some((host, Some(port))) = Host::with_port(target) else {
        return Err(
            Error::new(format_args!("`{target}` is not a host and a port")).with_fix("write it like example.org:443")
        );
    };
    let subject = format!("{host}:{port}");
    if policy.switches().network_mode == NetworkMode::Host {
        return Ok(Explanation {
            allowed: true,
            subject,
            reason: "the jail shares the host's network".into(),
            ..Explanation::default()
        });
    }
    let allowlist = jail::resolve_allowlist(policy);
    let decision = allowlist.hosts.decide(&host, port);
    let rule = decision
        .rule
        .map(|rule| json!({ "entry": rule.to_string(), "layer": rule.origin.layer, "source": rule.origin.source() }));
    let (allowed, reason) = (decision.allowed, decision.to_string());
    let rules = policy.network().rules.iter().filter(|rule| allowed && rule.host.restricts(&host, port));
    let requests = rules.map(|rule| format!("{rule} ({})", rule.host.origin)).collect();
    let routes = jail::secret_routes(policy).into_iter().filter(|route| allowed && route.host.opens(&host, port));
    let secrets = routes.map(|route| format!("{route} ({})", route.host.origin)).collect();
    Ok(Explanation { allowed, subject, reason, rule, requests, secrets })
}
