//! The command line, one file a subcommand. It parses and prints, and decides nothing.

mod answer;
mod bwrap;
mod check;
mod clean;
mod console;
mod convert;
mod doctor;
mod engine;
mod exec;
mod explain;
mod export;
mod grant;
mod hints;
mod hook;
mod learn;
mod log;
mod manual;
mod mcp;
mod ps;
mod requests;
mod run;
mod save;
mod schema;
mod serve;
mod start;
mod stop;

use clap::{Parser, Subcommand};

use console::say;

/// Runs a program that is not fully trusted in a sandbox, under one policy
#[derive(Parser)]
#[command(name = "jail", version)]
struct Arguments {
    #[command(subcommand)]
    action: CliCommand,
}

// Only the chosen subcommand's flags are built.
#[derive(Subcommand)]
#[command(defer = true)]
enum CliCommand {
    /// Run a command in a jail
    Run(run::Arguments),
    /// Start a jail that stays, for `exec`
    Start(start::Arguments),
    /// Run a command in a jail that `start` has made
    Exec(exec::Arguments),
    /// End a jail: SIGTERM to every process in it, and SIGKILL after 5 seconds
    Stop(stop::Arguments),
    /// List what the running jails are asking for
    Requests(requests::Arguments),
    /// Grant a request, for the rest of its jail
    Approve(answer::ApproveArguments),
    /// Refuse a request, for the rest of its jail
    Reject(answer::RejectArguments),
    /// Add a host or a path to a running jail
    Grant(grant::Arguments),
    /// Use these flags in this workspace from now on
    Save(save::Arguments),
    /// Remove this workspace's caches
    Clean(clean::Arguments),
    /// Validate a policy, warn of what looks wrong, and show it merged
    Check(check::Arguments),
    /// Say whether the policy allows something, and by which rule
    Explain(explain::Arguments),
    /// Show what this host can enforce, and how to get the rest
    Doctor(doctor::Arguments),
    /// List the running jails
    Ps(ps::Arguments),
    /// End a jail at once, with every process in it
    Kill(stop::Arguments),
    /// Run a command, still confined, and print the profile that it lacked
    Learn(learn::Arguments),
    /// Convert office files, each in a jail of its own
    Convert(convert::Arguments),
    /// Serve `convert_document` over MCP, on standard input and output
    Mcp(mcp::Arguments),
    /// Serve workspaces over HTTP, with fine-grained capabilities
    Serve(serve::Arguments),
    // Codex follows a link called `bwrap` to us, and uses us only if our help has these flags.
    /// Take bubblewrap's command line, with --as-pid-1, --perms, --argv0, --ro-bind-fd and the rest
    Bwrap,
    /// Run Claude Code or Codex, and each of its commands in a narrower jail
    Engine(engine::Arguments),
    #[command(hide = true)]
    EngineSide(engine::InsideArguments),
    /// Decide on a tool call of Claude Code, as its PreToolUse hook
    Hook(hook::Arguments),
    /// Write the policy in another program's format
    Export(export::Arguments),
    /// Print the JSON Schema of profiles or of site files
    Schema(schema::Arguments),
    /// Print the completions for a shell
    Completions(manual::Completions),
    /// Print the manual page
    Manual,
}

/// Returns the exit status.
pub fn main() -> u8 {
    log::init();
    if let Some(words) = bwrap::words() {
        return bwrap::main(words);
    }
    let failure = failure_status(std::env::args_os().nth(1).unwrap_or_default().to_str());
    let done = match Arguments::try_parse().map(|arguments| arguments.action) {
        Ok(CliCommand::Run(arguments)) => return run::main(arguments),
        Ok(CliCommand::Requests(arguments)) => requests::main(&arguments),
        Ok(CliCommand::Approve(arguments)) => answer::approve(&arguments),
        Ok(CliCommand::Reject(arguments)) => answer::reject(&arguments),
        Ok(CliCommand::Grant(arguments)) => grant::main(&arguments),
        Ok(CliCommand::Save(arguments)) => save::main(&arguments),
        Ok(CliCommand::Clean(arguments)) => clean::main(&arguments),
        Ok(CliCommand::Check(arguments)) => check::main(&arguments),
        Ok(CliCommand::Explain(arguments)) => explain::main(&arguments),
        Ok(CliCommand::Doctor(arguments)) => doctor::main(&arguments),
        Ok(CliCommand::Ps(arguments)) => ps::main(&arguments),
        Ok(CliCommand::Kill(arguments)) => stop::kill(&arguments),
        Ok(CliCommand::Start(arguments)) => start::main(arguments),
        Ok(CliCommand::Exec(arguments)) => exec::main(arguments),
        Ok(CliCommand::Stop(arguments)) => stop::stop(&arguments),
        Ok(CliCommand::Convert(arguments)) => convert::main(&arguments),
        Ok(CliCommand::Mcp(arguments)) => mcp::main(&arguments),
        Ok(CliCommand::Serve(arguments)) => serve::main(&arguments),
        Ok(CliCommand::Learn(arguments)) => learn::main(arguments),
        Ok(CliCommand::Completions(arguments)) => manual::completions(&arguments),
        Ok(CliCommand::Manual) => manual::manual(),
        Ok(CliCommand::Bwrap) => return bwrap::main(std::iter::empty()),
        Ok(CliCommand::Engine(arguments)) => engine::main(&arguments),
        Ok(CliCommand::EngineSide(side)) => engine::inside(&side),
        Ok(CliCommand::Hook(arguments)) => hook::main(arguments),
        Ok(CliCommand::Export(arguments)) => export::main(&arguments),
        Ok(CliCommand::Schema(arguments)) => schema::main(&arguments),
        Err(usage) => {
            let _ = usage.print();
            Ok(if usage.use_stderr() { failure } else { 0 })
        }
    };
    done.unwrap_or_else(|error| {
        say(error);
        failure
    })
}

/// The status with which a subcommand says that it failed itself.
fn failure_status(subcommand: Option<&str>) -> u8 {
    match subcommand {
        Some("explain" | "serve" | "hook") => 2,
        Some("save" | "clean" | "check" | "doctor" | "ps" | "stop" | "kill" | "schema" | "export") => 1,
        Some("requests" | "approve" | "reject" | "grant") => 1,
        _ => 125,
    }
}
