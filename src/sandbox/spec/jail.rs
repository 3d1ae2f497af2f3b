//! The spec as a whole.

use std::ffi::OsString;
use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use rustix::net::SocketType;
use rustix::thread::UnshareFlags;

use super::disk::DiskLimit;
use super::guard::GuardSpec;
use super::process::{Capabilities, CommandSpec, InitMode, ProcessOptions};
use super::root::RootSpec;
use crate::sandbox::cgroup::CgroupLimits;
use crate::sandbox::landlock::LandlockSpec;
use crate::sandbox::seccomp::SyscallRules;

/// What a jail consists of. `jail run` and `jail bwrap` both come to one of these.
#[derive(Debug)]
pub struct Spec {
    pub(crate) namespaces: UnshareFlags,
    pub(crate) ids: IdMap,
    /// For a network namespace of its own.
    pub(crate) network: NetworkSpec,
    pub(crate) root: RootSpec,
    pub(crate) limits: LimitsSpec,
    pub(crate) capabilities: Capabilities,
    pub(crate) landlock: Option<LandlockSpec>,
    pub(crate) seccomp: Option<Arc<SyscallRules>>,
    pub(crate) guard: Option<Arc<GuardSpec>>,
    pub(crate) init: InitMode,
    pub(crate) options: ProcessOptions,
    /// What every command starts with.
    pub(crate) environment: Vec<(OsString, OsString)>,
    /// The one that the init starts by itself.
    pub(crate) command: Option<CommandSpec>,
}

/// A uid and a gid.
pub(crate) type Ids = (u32, u32);

/// The ids of the jail's user namespace.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum IdMap {
    /// The caller's own.
    Own { inside: Ids, outside: Ids },
    /// Root gives the jail these, and no supplementary group.
    Other(Ids),
    /// Root gives it every id as itself.
    All,
    /// Someone else writes the maps, before `Supervisor::start`.
    External,
}

impl Display for IdMap {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Own { inside: (uid, gid), .. } | Self::Other((uid, gid)) => write!(f, "uid {uid} and gid {gid}"),
            Self::All | Self::External => f.write_str("its ids"),
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct NetworkSpec {
    /// More addresses for the loopback, with their prefix lengths.
    pub addresses: Vec<(IpAddr, u8)>,
    /// The sockets on which the jail reaches the gateway, the resolver's first.
    pub listeners: Vec<(SocketAddr, SocketType)>,
    /// The lowest port that the jail may bind, where that is to be below 1024.
    pub lowest_port: Option<u16>,
}

#[derive(Debug)]
pub(crate) struct LimitsSpec {
    pub cgroup: Option<CgroupLimits>,
    pub disk: Option<DiskLimit>,
    pub timeout: Option<Duration>,
    /// Between SIGTERM and SIGKILL, at the time limit.
    pub grace: Duration,
}

impl Spec {
    /// The namespaces that `clone` makes. A cgroup namespace must wait for its cgroup, and the
    /// supervisor makes the network namespace while the child mounts.
    pub(crate) fn namespaces_at_birth(&self) -> UnshareFlags {
        let mut namespaces = self.namespaces;
        if self.limits.cgroup.is_some() {
            namespaces -= UnshareFlags::NEWCGROUP;
        }
        if !self.options.reveals_pid {
            namespaces -= UnshareFlags::NEWNET;
        }
        namespaces
    }

    pub(crate) fn late_namespaces(&self) -> UnshareFlags {
        self.namespaces - self.namespaces_at_birth()
    }

    pub(crate) fn namespace_names(&self) -> Vec<&'static str> {
        let all = [
            ("user", UnshareFlags::NEWUSER),
            ("mount", UnshareFlags::NEWNS),
            ("pid", UnshareFlags::NEWPID),
            ("net", UnshareFlags::NEWNET),
            ("ipc", UnshareFlags::NEWIPC),
            ("uts", UnshareFlags::NEWUTS),
            ("cgroup", UnshareFlags::NEWCGROUP),
        ];
        all.into_iter().filter(|(_, kind)| self.namespaces.contains(*kind)).map(|(name, _)| name).collect()
    }
}
