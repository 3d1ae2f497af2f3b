//! Runs Claude Code or Codex in a jail, and each command that it issues in a narrower one.
//!
//! ```text
//! supervisor        decides tool calls (`hook`) and converts documents, over `ipc`
//! └─ engine's jail  the policy, and the engine's login, installation and API host
//!    └─ a command   the policy
//! ```
//!
//! `claude` and `codex` each say how their engine is wired up, `session` builds the two policies
//! from that, and `self_test` proves with a scripted model that the wiring takes.
#![forbid(unsafe_code)]

mod claude;
mod codex;
pub mod hook;
mod http;
mod inside;
mod ipc;
mod mcp;
mod policies;
mod self_test;
mod session;
mod trust;
mod wiring;

use std::ffi::OsString;
use std::fmt::{self, Display};

pub use inside::{Role, act};
pub use session::Session;

use crate::policy::{NetworkMode, UnixSockets};
use crate::{Error, Policy, Request, Result};
use wiring::{EngineHome, Wiring};

/// A coding agent that `jail` can host.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Engine {
    /// Claude Code
    Claude,
    /// Codex
    Codex,
}

impl Engine {
    /// The name of its program and of its profile.
    pub fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
        }
    }

    /// The policy of its commands. With no network rule in `request`, Claude's reach `:pip`.
    pub fn policy(self, request: &Request) -> Result<Policy> {
        let policy = Policy::load(request)?;
        let (network, switches) = (policy.network(), policy.switches());
        let unsupported = [
            (!switches.logins.is_empty(), "`logins`", "the engine gets its own profile without being told"),
            (switches.owns_data, "`ownsData`", "run `jail engine` inside the service's jail"),
            (switches.network_mode == NetworkMode::Host, "the host's network", "list hosts with --allow-host"),
        ];
        if let Some((_, what, fix)) = unsupported.into_iter().find(|(applies, ..)| *applies) {
            let error = Error::new(format_args!("the commands of an engine cannot have {what}"));
            return Err(error.with_fix(format_args!("drop that: {fix}")));
        }
        if let Some(origin) = network.publish.values().next() {
            let error = Error::new("the commands of an engine cannot have published ports");
            return Err(origin.annotate(error.with_fix("drop that: start the server with `jail run --publish`")));
        }
        let has_rule = network.has_list || network.allows_any() || !network.hosts.deny.is_empty();
        match self == Self::Claude && !has_rule && switches.unix_sockets != UnixSockets::Listen {
            true => Policy::load(&Request { allow_hosts: vec![":pip".into()], ..request.clone() }),
            false => Ok(policy),
        }
    }

    fn wiring(self, policy: &Policy, home: &EngineHome) -> Result<Wiring> {
        match self {
            Self::Claude => claude::wiring(policy, home),
            Self::Codex => codex::wiring(policy, home),
        }
    }

    /// Refuses the arguments with which the engine would drop its wiring.
    pub fn check(self, arguments: &[OsString]) -> Result<()> {
        let refused: &[&str] = match self {
            Self::Claude => &claude::REFUSED,
            Self::Codex => &codex::REFUSED,
        };
        let mut words = arguments.iter().map(|word| word.to_string_lossy()).take_while(|word| word != "--").peekable();
        while let Some(word) = words.next() {
            let (flag, value) =
                word.split_once('=').map_or((&*word, words.peek().map(|v| &**v)), |(f, v)| (f, Some(v)));
            // The SDK passes this, and it means what we pass.
            if refused.contains(&flag) && (flag, value) != ("--setting-sources", Some("")) {
                return Err(Error::new(format_args!("`{flag}` would let {self} work around its jail"))
                    .with_fix("leave it out, and say what the engine may do in a profile"));
            }
        }
        Ok(())
    }
}

impl Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
