//! What `jail` does when an engine calls it, inside the engine's jail.

use std::ffi::OsString;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use super::ipc::{self, Service};
use super::policies::ENGINE;
use super::wiring::{POLICY, inside};
use super::{codex, hook, trust};
use crate::policy::{Access, PolicyBuilder, PolicySnapshot, RuleKind};
use crate::{Command, Context, Error, Policy, Report, Result};

/// What the engine calls `jail` for.
#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum Role {
    /// Runs a program in a command's jail.
    Run,
    /// Runs a shell command of Claude's in one.
    Shell,
    /// Runs Codex's command server in one.
    Server,
    /// Has the supervisor decide on a tool call.
    Hook,
    /// Has the supervisor serve MCP.
    Mcp,
    /// Connects those two to the supervisor.
    Broker,
    /// Passes a client's requests on to Codex's `app-server`.
    Requests,
}

/// Returns the exit status. `run` runs a command that is ready, and tells the user how it ended.
pub fn act(role: Role, words: &[OsString], run: impl FnOnce(Command, &Policy) -> Result<Report>) -> Result<u8> {
    let unreachable = "reach the supervisor";
    match role {
        Role::Broker => ipc::run_broker().map(|()| 0).cannot(unreachable),
        Role::Requests => trust::relay().map(|()| 0).cannot("pass the client's requests on"),
        Role::Mcp => ipc::call(Service::Mcp).map(|_| 0).cannot(unreachable),
        Role::Hook => match hook::with_timeout(move || ipc::call(Service::Hook).cannot(unreachable))? {
            true => Ok(0),
            false => Err(Error::new("the supervisor gave no decision")),
        },
        Role::Run | Role::Shell | Role::Server => {
            let snapshot: PolicySnapshot =
                serde_json::from_slice(&std::fs::read(POLICY).cannot(format_args!("read {POLICY}"))?)
                    .map_err(|error| Error::new(format_args!("{POLICY}: {error}")))?;
            let mut builder = PolicyBuilder::new(snapshot.into_policy()?, ENGINE);
            let mut words = words.to_vec();
            match role {
                Role::Shell => prepare_shell(&mut builder, &mut words)?,
                Role::Server => codex::prepare_server(&mut builder),
                _ => {}
            }
            let (policy, here) = (builder.build(), std::env::current_dir().cannot("find the current directory")?);
            // A jail would start in the workspace instead, and a search there give wrong results.
            if here != policy.directory() {
                words.splice(..0, ["/bin/sh".into(), "-c".into(), r#"cd "$0" && exec "$@""#.into(), here.into()]);
            }
            let mut words = words.into_iter();
            let command = Command::new(&policy, words.next().unwrap_or_default()).args(words);
            run(command.forwarding_questions(Arc::new(ipc::forward_question)), &policy)
                .map(|report| report.exit_status())
        }
    }
}

/// Claude ends a command by writing its directory to a file. The command gets that file alone: in a
/// shared directory it could plant links for the engine to follow.
fn prepare_shell(builder: &mut PolicyBuilder, words: &mut Vec<OsString>) -> Result<()> {
    let script = words.first().map(|script| script.to_string_lossy()).unwrap_or_default();
    let file = script.rsplit_once(">| ").map(|(_, file)| Path::new(file.trim_matches('\'')));
    if let Some(file) = file.filter(|file| file.parent() == Some(inside!("/tmp").as_ref()) && !file.exists()) {
        File::create_new(file).cannot(format_args!("make {}", file.display()))?;
        builder.add(file, Access::Write, RuleKind::Implicit);
    }
    // Without these, git would wait for an editor and tools could not tell that an agent runs them.
    for name in ["GIT_EDITOR", "CLAUDECODE", "AI_AGENT"] {
        if let Some(value) = std::env::var_os(name) {
            builder.set_variable(name, value);
        }
    }
    words.splice(..0, ["bash", "--norc", "-c"].map(Into::into));
    Ok(())
}
