//! What the guard enforces, and for which calls.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::rules::{GuardMode, Hosts, Rules};
use crate::sandbox::seccomp::SyscallRules;

/// How much the caller wants to hear of what is refused.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Watching {
    /// Hosts, and with a guard also Unix sockets, writes and denied files. These cost next to nothing to see.
    #[default]
    Hosts,
    /// Also system calls, and reads of what is not in the jail where the policy needs the guard anyway.
    Refusals,
    /// Also every path that the command looks for in vain, which slows it down.
    Everything,
}

#[derive(Debug)]
pub(crate) struct GuardSpec {
    pub mode: GuardMode,
    /// As of the start. A grant replaces them.
    pub initial_rules: Arc<Rules>,
    /// A call on a path, or a connection, that no rule covers waits for the supervisor.
    pub asks_paths: bool,
    pub asks_hosts: bool,
    /// It keeps `private` sockets private.
    pub holds_sockets: bool,
    /// The seccomp rules do, and it reports that.
    pub refuses_unix_sockets: bool,
    pub shares_network: bool,
    pub watching: Watching,
    /// What seccomp would refuse by itself. The guard sees those calls first.
    pub refusals: Arc<SyscallRules>,
    /// Its thread starts before the command, and not when it is first needed.
    pub starts_first: bool,
    pub stands_in_for_root: bool,
    /// Those that the jail may reach. With none, it reaches all.
    pub hosts: Option<Hosts>,
    /// Where the command starts.
    pub directory: PathBuf,
    pub home: PathBuf,
    /// Where the records lie of which commits arrived during a jail.
    pub provenance_dir: PathBuf,
}

impl GuardSpec {
    /// `path` as the user would type it.
    pub fn for_user<'a>(&self, path: &'a Path) -> &'a Path {
        let is_plain = |rest: &&Path| {
            !matches!(rest.as_os_str().as_encoded_bytes().first(), None | Some(b'-' | b'~' | b':' | b'$'))
        };
        path.strip_prefix(&self.directory).ok().filter(is_plain).unwrap_or(path)
    }
}
