//! Whether the jail gets a guard, and for which calls.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Job;
use super::filter::Refusals;
use super::host::Host;
use crate::error::{Error, Result};
use crate::policy::{GuardMode, Hosts, NetworkMode, Policy, Rules, UnixSockets};

/// From this ABI on, Landlock keeps a jail from the host's Unix sockets.
const LANDLOCK_FOR_SOCKETS: u32 = 9;

/// How much the caller wants to hear of what is refused.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Watching {
    /// Hosts, which cost nothing to see.
    #[default]
    Hosts,
    /// Also system calls, and paths where the policy needs the guard anyway.
    Refusals,
    /// Also every path that the command looks for in vain, which slows it down.
    Everything,
}

#[derive(Debug)]
pub(crate) struct GuardSpec {
    pub mode: GuardMode,
    pub rules: Arc<Rules>,
    /// It keeps `private` sockets private.
    pub holds_sockets: bool,
    pub shares_network: bool,
    pub watching: Watching,
    /// What seccomp would refuse by itself. The guard sees those calls first.
    pub refusals: Refusals,
    /// Its thread starts before the command, and not when it is first needed.
    pub starts_first: bool,
    pub stands_in_for_root: bool,
    /// Those that the jail may reach. With none, it reaches all.
    pub hosts: Option<Hosts>,
    /// Where the command starts.
    pub directory: PathBuf,
}

impl GuardSpec {
    pub(super) fn new(policy: &Policy, rules: &Arc<Rules>, host: &Host, job: &Job) -> Result<Option<Self>> {
        let switches = policy.switches();
        let by_landlock = !switches.nesting && host.landlock_abi >= Some(LANDLOCK_FOR_SOCKETS);
        let holds_sockets = switches.unix_sockets == UnixSockets::Private && !by_landlock;
        // A process has one guard at most, and the inner jails need that one.
        if switches.nesting {
            let cannot = |what, fix| Err(Error::new(format_args!("a jail with `nesting` cannot {what}")).with_fix(fix));
            return match job.watching {
                _ if holds_sockets => cannot(
                    "keep `private` sockets private",
                    "use `none` or `visible`, and `private` in the inner jails",
                ),
                Watching::Everything => cannot("be watched for paths", "learn from the commands of its inner jails"),
                _ => Ok(None),
            };
        }
        let mode = match job.watching {
            Watching::Everything => GuardMode::Opens,
            _ if switches.live => rules.guard_needed(),
            _ => GuardMode::Off,
        };
        let answers = mode != GuardMode::Off || holds_sockets;
        let shares_network = switches.network_mode == NetworkMode::Host;
        let mut refusals = Refusals::new(policy, holds_sockets);
        if mode != GuardMode::Off {
            refusals.leave_openat2_to_guard();
        }
        Ok((answers || job.watching > Watching::Hosts).then(|| Self {
            mode,
            rules: rules.clone(),
            holds_sockets,
            shares_network,
            watching: job.watching,
            refusals,
            // It must answer the command's `execve`. Or the command could at once take its place under a low task limit.
            starts_first: mode == GuardMode::Opens || policy.limits().tasks.required,
            stands_in_for_root: policy.account().stands_in_for_root,
            hosts: (!shares_network).then(|| job.hosts.clone()),
            directory: policy.directory().to_owned(),
        }))
    }

    /// `path` as the user would type it.
    pub fn for_user<'a>(&self, path: &'a Path) -> &'a Path {
        let is_plain = |rest: &&Path| {
            !matches!(rest.as_os_str().as_encoded_bytes().first(), None | Some(b'-' | b'~' | b':' | b'$'))
        };
        path.strip_prefix(&self.directory).ok().filter(is_plain).unwrap_or(path)
    }
}
