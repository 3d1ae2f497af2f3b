//! Options + the mandatory layer → all that the child needs, decided and allocated before the clone.

use std::ffi::OsString;
use std::fs::File;
use std::path::Path;

use rustix::thread::UnshareFlags;

use super::capabilities::Capabilities;
use super::layout::{Layout, Operation, Source};
use super::options::{Conduct, Options};
use super::{filter, limits, program};
use crate::error::Result;
use crate::plan::{DiskLimit, Program, View};
use crate::policy::{Limits, Mandatory};
use crate::sys::seccomp::Instruction;

pub(super) struct Sandbox {
    /// Those to be born in.
    pub namespaces: UnshareFlags,
    /// Those to make once it is in its cgroup.
    pub late_namespaces: UnshareFlags,
    /// The supervisor has nothing else to do, so it makes the network namespace while the child mounts.
    pub awaits_network: bool,
    pub ids: Ids,
    pub hostname: Option<OsString>,
    /// Only its size counts.
    pub stage: View,
    pub operations: Vec<Operation>,
    pub capabilities: Capabilities,
    /// Our own, which also holds the init.
    pub filter: Option<Vec<Instruction>>,
    /// The command as it was written.
    pub name: OsString,
    pub programs: Vec<Program>,
    pub conduct: Conduct,
    /// The sites'.
    pub limits: Limits,
    pub disk: Option<DiskLimit>,
}

/// Who maps the ids of the user namespace.
pub(super) enum Ids {
    /// The child, which writes these to `uid_map` and `gid_map`.
    Own([String; 2]),
    /// The supervisor, which gives root every id as itself.
    All,
    /// The caller, who says on this when it is done.
    ByCaller(File),
}

impl Sandbox {
    pub fn new(options: Options) -> Result<Self> {
        let Options { mut namespaces, uid, gid, mapper, hostname, requests, launch, capabilities, mut conduct } =
            options;
        let mandatory = Mandatory::load()?;
        let limits = mandatory.limits();
        if limits::need_watching(&limits) {
            // We must be able to end every process, and none of them may stop or kill us.
            namespaces |= UnshareFlags::NEWPID;
            (conduct.new_session, conduct.dies_with_parent) = (true, true);
        }
        let mut layout = Layout::new(requests, namespaces.contains(UnshareFlags::NEWPID))?;
        let floor = mandatory.under(&layout.sources().map(Source::path).collect::<Vec<&Path>>())?;
        layout.submit_to(&floor)?;
        let writable = layout.sources().filter(|source| source.is_writable() && source.is_dir).map(Source::path);
        let disk = limits.disk.map(|limit| DiskLimit::over(writable, Some(limit)));
        let has_covers = limits::need_cgroup(&limits) || layout.operations.iter().any(|each| !each.steps.is_empty());
        let map = |inside: Option<u32>, own: u32| format!("{} {own} 1", inside.unwrap_or(own));
        let own = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        let ids = match mapper {
            Some(done) => Ids::ByCaller(done),
            None if !namespaces.contains(UnshareFlags::NEWUSER) && can_map_all() => Ids::All,
            None => Ids::Own([map(uid, own.0), map(gid, own.1)]),
        };
        // Root too gets a user namespace: with its real capabilities no mount would hold it.
        let mut at_birth = namespaces | UnshareFlags::NEWUSER | UnshareFlags::NEWNS;
        if limits::need_cgroup(&limits) {
            at_birth -= UnshareFlags::NEWCGROUP;
        }
        let mut sandbox = Self {
            namespaces: at_birth,
            late_namespaces: namespaces - at_birth,
            ids,
            hostname,
            stage: View { size: c"50%".into(), ..View::default() },
            filter: (layout.writes_above_a_rule() && !conduct.disables_userns).then(filter::keeping_mounts),
            operations: layout.operations,
            capabilities: capabilities.apply(has_covers, conduct.disables_userns)?,
            name: launch.words.first().cloned().unwrap_or_default(),
            programs: program::alternatives(launch)?,
            conduct,
            limits,
            disk,
            awaits_network: false,
        };
        if namespaces.contains(UnshareFlags::NEWNET) && !sandbox.awaits_supervisor() {
            sandbox.namespaces -= UnshareFlags::NEWNET;
            sandbox.awaits_network = true;
        }
        Ok(sandbox)
    }

    /// Whether a process of ours stays in the sandbox, with the command as its child.
    pub fn has_init(&self) -> bool {
        let Conduct { as_pid_1, locks, sync, .. } = &self.conduct;
        !as_pid_1 && (self.namespaces.contains(UnshareFlags::NEWPID) || !locks.is_empty() || sync.is_some())
    }

    /// Whether the caller is told the child's pid.
    pub fn is_announced(&self) -> bool {
        self.conduct.info.is_some() || self.conduct.status.is_some()
    }

    /// Whether the supervisor has a part to do before the child can mount.
    pub fn awaits_supervisor(&self) -> bool {
        matches!(self.ids, Ids::All) || self.is_announced() || limits::need_cgroup(&self.limits)
    }
}

fn can_map_all() -> bool {
    use rustix::thread::{CapabilitySet, capabilities};
    capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SETUID | CapabilitySet::SETGID))
}
