//! `jail serve`

use std::net::SocketAddr;
use std::path::PathBuf;

use jail::serve::{self, Config, Question, Server, Worker};
use jail::{Context, Result};
use rustix::process::{Resource, Rlimit};

use super::console::{print, say, table};

#[derive(clap::Args)]
pub struct Arguments {
    /// The tokens, and what each endpoint may do
    #[arg(long, value_name = "FILE", required_unless_present_any = ["openapi", "worker"])]
    config: Option<PathBuf>,
    /// Listen here, whatever the config says
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    /// Validate the config and warn of what looks wrong; with ENDPOINT, say whether a call is allowed
    #[arg(long, value_name = "ENDPOINT", num_args = 0..=1, group = "instead")]
    check: Option<Option<String>>,
    /// The token that makes the call, by its name in the config
    #[arg(long, value_name = "NAME", requires = "check")]
    token_name: Option<String>,
    /// The call's path, or its source
    #[arg(long, requires = "check")]
    path: Option<String>,
    /// The call's target
    #[arg(long, value_name = "PATH", requires = "check")]
    to: Option<String>,
    /// The call's program
    #[arg(long, value_name = "PROGRAM", requires = "check")]
    command: Option<String>,
    /// Exit with 0 if the running server is healthy, else with 1
    #[arg(long, group = "instead")]
    healthcheck: bool,
    /// Print the OpenAPI document
    #[arg(long, group = "instead")]
    openapi: bool,
    /// Carry out one file operation for a server, from inside its jail
    #[arg(long, hide = true, group = "instead")]
    worker: bool,
}

pub fn main(arguments: &Arguments) -> Result<u8> {
    if arguments.worker {
        return serve::work().map(|()| 0);
    }
    let Some(path) = arguments.config.as_ref().filter(|_| !arguments.openapi) else {
        return print(format_args!("{:#}", serve::openapi())).map(|()| 0);
    };
    // As `jail explain` does, it keeps 1 for a refusal.
    let failure = if matches!(arguments.check, Some(Some(_))) { 2 } else { 1 };
    Ok(Config::read(path).and_then(|config| act(arguments, &config)).unwrap_or_else(|error| {
        say(error);
        failure
    }))
}

fn act(arguments: &Arguments, config: &Config) -> Result<u8> {
    let address = arguments.listen.unwrap_or(config.listen());
    if arguments.healthcheck {
        return serve::probe(address).map(|()| 0);
    }
    let program = std::env::current_exe().cannot("find this program")?;
    std::env::set_current_dir("/").cannot("change to /")?;
    let server = Server::new(config, Worker { program, arguments: vec!["serve".into(), "--worker".into()] })?;
    if let Some(Some(endpoint)) = &arguments.check {
        return explain(&server, endpoint, arguments);
    }
    for lint in server.lints(config, address) {
        say(format_args!("warning: {lint}"));
    }
    if arguments.check.is_some() {
        let ids = |endpoints: Vec<serve::Endpoint>| endpoints.iter().map(|it| it.id()).collect::<Vec<_>>().join(" ");
        let mut rows = vec![["revision".into(), server.revision().into()], ["listen".into(), address.to_string()]];
        rows.extend(server.tokens().map(|(name, endpoints)| [format!("token {name}"), ids(endpoints)]));
        return print(table(&rows)).map(|()| 0);
    }
    raise_nofile_limit()?;
    server.run(address, |address| say(format_args!("listening on http://{address}"))).map(|()| 0)
}

fn explain(server: &Server, endpoint: &str, arguments: &Arguments) -> Result<u8> {
    let (path, to) = (arguments.path.clone(), arguments.to.clone());
    let command = arguments.command.clone().map(|program| vec![program]);
    let question = Question { endpoint: endpoint.parse()?, path, to, command };
    let verdict = server.explain(arguments.token_name.as_deref(), &question)?;
    let word = if verdict.allowed { "allowed" } else { "denied" };
    print(format_args!("{word}: {}", jail::printable(&verdict.reason))).map(|()| (!verdict.allowed).into())
}

/// Each running jail takes about twenty, and the usual limit is 1,024.
fn raise_nofile_limit() -> Result<()> {
    let limit = rustix::process::getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(1 << 16);
    let raised = Rlimit { current: limit.current.map(|current| current.max(wanted)), ..limit };
    rustix::process::setrlimit(Resource::Nofile, raised).cannot("raise the limit on open files")
}
