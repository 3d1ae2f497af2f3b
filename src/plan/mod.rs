//! Policy + facts about the host → Plan. Everything is decided and allocated here, before the clone.
#![forbid(unsafe_code)]

pub(crate) mod bpf;
mod disk;
mod filter;
mod guard;
mod host;
mod landlock;
mod network;
mod program;
mod view;

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::Duration;

use rustix::thread::UnshareFlags;

pub(crate) use disk::{DiskLimit, free_bytes};
pub(crate) use filter::{LAST_KNOWN, gateway_filter, guard_filter};
pub(crate) use guard::GuardSpec;
pub use guard::Watching;
pub(crate) use host::Host;
pub(crate) use landlock::Landlock;
pub(crate) use network::{NAMES_RANGE, PrivateNetwork};
pub(crate) use program::Program;
pub(crate) use view::{HostTree, Source, Step, View};

use crate::error::{Error, Result};
use crate::policy::{Hosts, Policy, Rules};
use crate::sys::seccomp::Instruction;

/// How long a command has to end by itself once it is told to.
pub(crate) const GRACE: Duration = Duration::from_secs(1);

/// Where a service's notifications go, in the jail.
pub(crate) const NOTIFY_PATH: &CStr = c"/run/jail-notify";

/// What is to run, beyond what the policy says.
pub(crate) struct Job<'a> {
    pub words: &'a [OsString],
    pub variables: BTreeMap<OsString, OsString>,
    /// The policy's, with their aliases expanded.
    pub hosts: &'a Hosts,
    pub watching: Watching,
    /// It may notify systemd.
    pub notifies: bool,
}

/// What the jail's init carries out, in this order.
#[derive(Debug)]
pub(crate) struct Plan {
    /// The namespaces to be born in.
    pub namespaces: UnshareFlags,
    /// The network namespace is made after the birth, while the supervisor does its part.
    pub network: Option<PrivateNetwork>,
    pub identity: Identity,
    pub view: View,
    pub landlock: Option<Landlock>,
    pub notifies: bool,
    pub guard: Option<Arc<GuardSpec>>,
    pub filter: Vec<Instruction>,
    pub disk: DiskLimit,
    /// The tasks of the jail that are ours: the init, and the guard's first thread.
    pub own_tasks: u64,
    /// RLIMIT_NPROC, for a jail that gets no cgroup.
    pub max_tasks: u64,
    pub program: Program,
    /// When the init ends the jail itself, in case the supervisor is stopped.
    pub backstop: Option<Duration>,
}

/// The ids of the jail's processes, the same inside as outside.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Identity {
    pub uid: u32,
    pub gid: u32,
    /// Root maps the ids, so the supplementary groups can be dropped.
    pub by_root: bool,
}

impl Plan {
    pub fn new(policy: &Policy, rules: &Arc<Rules>, host: &Host, job: &Job) -> Result<Self> {
        let (account, limits) = (policy.account(), policy.limits());
        let view = View::new(policy, rules, host)?;
        let guard = GuardSpec::new(policy, rules, host, job)?;
        let own_tasks = 1 + usize::from(guard.is_some());
        let command_pid = if guard.as_ref().is_some_and(|guard| guard.starts_first) { 3 } else { 2 };
        Ok(Self {
            namespaces: UnshareFlags::NEWUSER
                | UnshareFlags::NEWNS
                | UnshareFlags::NEWPID
                | UnshareFlags::NEWIPC
                | UnshareFlags::NEWUTS,
            network: PrivateNetwork::new(policy, job.hosts),
            identity: Identity { uid: account.uid, gid: account.gid, by_root: account.chosen_by_root },
            landlock: Landlock::new(policy.switches(), &view, host)?,
            disk: DiskLimit::new(policy, &view),
            view,
            notifies: job.notifies,
            filter: filter::compile(policy, guard.as_ref()),
            guard: guard.map(Arc::new),
            own_tasks: own_tasks as u64,
            max_tasks: u64::from(limits.tasks.value.0) + own_tasks as u64,
            program: Program::new(policy, job, command_pid)?,
            backstop: limits.timeout.map(|timeout| timeout.0 + 2 * GRACE),
        })
    }

    /// The names of the namespaces that the jail gets.
    pub fn namespace_names(&self) -> Vec<&'static str> {
        let all = ["user", "mount", "pid", "net", "ipc", "uts", "cgroup"];
        all.into_iter().filter(|name| *name != "net" || self.network.is_some()).collect()
    }
}

pub(crate) fn c_string(text: impl AsRef<OsStr>) -> Result<CString> {
    CString::new(text.as_ref().as_bytes()).map_err(|_| Error::new("an argument, a variable or a path holds a NUL"))
}
