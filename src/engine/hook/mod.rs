//! Decides on the tools that Claude Code runs in its own process, as its PreToolUse hook.

mod files;
mod search;
mod types;
mod web;

use std::io::Read;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use serde_json::{Map, Value};

pub use types::Hook;

use crate::policy::{Hosts, Operation};
use crate::{Context, Error, Policy, Result};
use types::{Permission, ToolCall};

/// Less than Claude waits for a hook. After that it would run the tool.
const TIMEOUT: Duration = Duration::from_secs(25);
const MAX_CALL_LEN: u64 = 256 << 20;

/// The tools that reach no file and no host, or do so only through a command or another tool.
const UNCHECKED_TOOLS: [&str; 23] = [
    "Agent",
    "AskUserQuestion",
    "Bash",
    "BashOutput",
    "CronCreate",
    "CronDelete",
    "CronList",
    "EnterPlanMode",
    "ExitPlanMode",
    "KillShell",
    "ListAgents",
    "ReportFindings",
    "ScheduleWakeup",
    "Skill",
    "StructuredOutput",
    "TaskCreate",
    "TaskGet",
    "TaskList",
    "TaskOutput",
    "TaskStop",
    "TaskUpdate",
    "TodoWrite",
    "ToolSearch",
];

impl Hook {
    pub fn new(policy: Policy) -> Self {
        Self { policy: Arc::new(policy), jailed: None, notes: None }
    }

    pub(super) fn of_engine(policy: Arc<Policy>, hosts: Hosts, notes: Option<PathBuf>) -> Self {
        Self { policy, jailed: Some(hosts), notes }
    }

    /// Reads one call, and returns what the hook prints. After an error the tool must not run.
    pub fn answer(&self, input: impl Read) -> Result<Value> {
        let mut bytes = Vec::new();
        input.take(MAX_CALL_LEN).read_to_end(&mut bytes).cannot("read the tool call")?;
        let call: ToolCall = serde_json::from_slice(&bytes).map_err(|error| {
            Error::new(format_args!("the input is not a tool call: {error}"))
                .with_fix("run this as a PreToolUse hook of Claude Code")
        })?;
        let permission = self.decide(&call)?;
        Ok(permission.into_json(call.tool_input))
    }

    pub(super) fn answer_or_deny(&self, input: impl Read) -> String {
        self.answer(input).unwrap_or_else(|error| Permission::Deny(error.to_string()).into_json(Map::new())).to_string()
    }

    fn decide(&self, call: &ToolCall) -> Result<Permission> {
        match call.tool_name.as_str() {
            "Read" => self.on_file(call, "file_path", Operation::Read),
            "NotebookRead" => self.on_file(call, "notebook_path", Operation::Read),
            "Write" | "Edit" | "MultiEdit" => self.on_file(call, "file_path", Operation::Write),
            "NotebookEdit" => self.on_file(call, "notebook_path", Operation::Write),
            "LS" => self.on_file(call, "path", Operation::Read),
            "Grep" => self.on_grep(call),
            "Glob" => self.on_glob(call),
            "WebFetch" => self.on_fetch(call.required("url")?),
            "WebSearch" if self.policy.switches().engine.web_search => {
                Ok(Permission::Allow("the profile turns search on".into(), Vec::new()))
            }
            "WebSearch" => Ok(Permission::Deny("a search can carry data out; `engine.webSearch` turns it on".into())),
            "Agent" if call.optional("isolation")? == Some("remote") => {
                Ok(Permission::Deny("a remote agent runs outside the policy".into()))
            }
            // A tool of a later version may read what only the engine has.
            tool if self.jailed.is_some() && !UNCHECKED_TOOLS.contains(&tool) && !tool.starts_with("mcp__") => {
                Ok(Permission::Deny(format!("{tool} runs outside the commands' jail; use Bash or the file tools")))
            }
            _ => Ok(Permission::Abstain),
        }
    }
}

/// Runs `work` on a thread, and fails before Claude would stop waiting for it.
pub fn with_timeout<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let (done, result) = mpsc::channel();
    std::thread::Builder::new().spawn(move || done.send(work())).cannot("start a thread")?;
    result.recv_timeout(TIMEOUT).unwrap_or_else(|_| Err(Error::new("the hook came to no decision in time")))
}
