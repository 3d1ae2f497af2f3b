//! Policy + facts about the host → Plan. Everything is decided and allocated here, before the clone.
#![forbid(unsafe_code)]

mod bpf;
mod filter;
mod host;
mod landlock;
mod network;
mod program;
mod view;

use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use rustix::process::Resource;
use rustix::thread::UnshareFlags;

pub(crate) use filter::gateway_filter;
pub(crate) use host::Host;
pub(crate) use landlock::Landlock;
pub(crate) use network::{NAMES_RANGE, PrivateNetwork};
pub(crate) use program::Program;
pub(crate) use view::{HostTree, Source, Step, View};

use crate::error::{Error, Result};
use crate::gateway::Reach;
use crate::policy::{Policy, Rules};
use crate::sys::seccomp::Instruction;

/// How long a command has to end by itself once it is told to.
pub(crate) const GRACE: Duration = Duration::from_secs(1);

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
    pub filter: Vec<Instruction>,
    /// The limits for a jail that gets no cgroup.
    pub rlimits: [(Resource, u64); 2],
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
    pub fn new(policy: &Policy, rules: &Rules, reach: &Reach, host: &Host, command: &[OsString]) -> Result<Self> {
        let (account, limits) = (policy.account(), policy.limits());
        let view = View::new(policy, rules, host)?;
        Ok(Self {
            namespaces: UnshareFlags::NEWUSER
                | UnshareFlags::NEWNS
                | UnshareFlags::NEWPID
                | UnshareFlags::NEWIPC
                | UnshareFlags::NEWUTS,
            network: PrivateNetwork::new(policy, &reach.hosts),
            identity: Identity { uid: account.uid, gid: account.gid, by_root: account.chosen_by_root },
            landlock: Landlock::new(&view, host)?,
            view,
            filter: filter::compile(policy),
            // Never RLIMIT_AS: Node and Java reserve far more than they use.
            rlimits: [(Resource::Data, limits.memory.value.0), (Resource::Nproc, u64::from(limits.tasks.value.0) + 1)],
            program: Program::new(policy, &reach.variables, command)?,
            backstop: limits.timeout.map(|timeout| timeout.0 + 2 * GRACE),
        })
    }

    /// The names of the namespaces that the jail gets.
    pub fn namespace_names(&self) -> Vec<&'static str> {
        let all = ["user", "mount", "pid", "net", "ipc", "uts", "cgroup"];
        all.into_iter().filter(|name| *name != "net" || self.network.is_some()).collect()
    }
}

fn c_string(text: impl AsRef<OsStr>) -> Result<CString> {
    CString::new(text.as_ref().as_bytes()).map_err(|_| Error::new("an argument, a variable or a path holds a NUL"))
}
