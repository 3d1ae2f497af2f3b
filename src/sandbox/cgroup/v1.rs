//! cgroup v1: a directory beneath our own in each controller's hierarchy.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::directory::Directory;
use super::limits::{CgroupLimits, Counters, INNER, InnerMount};
use super::own::Membership;
use crate::error::{Context, Result};
use crate::sys::mountinfo;

pub(crate) struct V1Group {
    /// The memory controller's comes first.
    dirs: Vec<Directory>,
    /// Where in those the processes are.
    occupied: &'static str,
    task_lists: Vec<OwnedFd>,
    pub(super) holds_cpu: bool,
}

type Setter = fn(&Directory, CgroupLimits) -> rustix::io::Result<()>;

impl V1Group {
    pub(super) fn create(own: &Membership, id: &str, limits: CgroupLimits) -> Result<Self> {
        let mounts = mountinfo::read().cannot("list the mounts")?;
        let mut group = Self {
            dirs: Vec::new(),
            occupied: limits.nesting.map_or(".", |_| INNER),
            task_lists: Vec::new(),
            holds_cpu: true,
        };
        for (controller, set) in [("memory", limit_memory as Setter), ("pids", limit_tasks), ("cpu", limit_cpu)] {
            let parent = own.locate(controller, &mounts)?.own;
            // Two controllers may share a hierarchy.
            if !group.dirs.iter().any(|dir| dir.path.parent() == Some(&parent)) {
                let dir = Directory::create(&parent, id).cannot(format_args!("make a cgroup in {}", parent.display()));
                let dir = dir.map_err(|error| {
                    error.with_fix("start jail as root, or have root give you your memory, pids and cpu cgroups")
                })?;
                limits
                    .nesting
                    .iter()
                    .try_for_each(|owner| dir.delegate(INNER, *owner))
                    .cannot("make the inner cgroup")?;
                group.task_lists.push(
                    dir.open(&format!("{}/tasks", group.occupied), OFlags::WRONLY).cannot("open the new cgroup")?,
                );
                group.dirs.push(dir);
            }
            for dir in group.dirs.iter().filter(|dir| dir.path.parent() == Some(&parent)) {
                match set(dir, limits) {
                    Err(Errno::NOENT) if controller == "cpu" && !limits.cpu_required => group.holds_cpu = false,
                    done => done.cannot(format_args!("set the {controller} limit"))?,
                }
            }
        }
        Ok(group)
    }

    pub(super) fn task_lists(&self) -> Vec<BorrowedFd<'_>> {
        self.task_lists.iter().map(AsFd::as_fd).collect()
    }

    /// From a file of the memory controller.
    pub(super) fn number(&self, file: &str, key: &str) -> Option<u64> {
        self.dirs.first()?.number(file, key)
    }

    /// It counts the victims in this very cgroup, and so not those of inner jails.
    pub(super) fn oom_kills(&self) -> u64 {
        self.number(&format!("{}/memory.oom_control", self.occupied), "oom_kill ").unwrap_or(0)
    }

    pub(super) fn refused_tasks(&self) -> u64 {
        self.dirs.iter().find_map(|dir| dir.number("pids.events", "max ")).unwrap_or(0)
    }

    pub(super) fn counters(&self) -> Counters {
        Counters { oom_kills: self.oom_kills(), peak_memory: self.number("memory.max_usage_in_bytes", ""), cpu: None }
    }

    pub(super) fn sweep(&self) {
        self.dirs.iter().for_each(Directory::sweep);
    }
}

pub(super) fn inner_mounts(own: &Membership) -> Vec<InnerMount> {
    let hierarchies: BTreeSet<&str> =
        ["memory", "pids", "cpu"].iter().filter_map(|name| Some(own.hierarchy(name)?.0)).collect();
    let mount = |controllers: &str| {
        let options = controllers
            .split(',')
            .filter(|name| !name.contains('='))
            .map(CString::new)
            .collect::<Result<_, _>>()
            .ok()?;
        Some(InnerMount {
            kind: c"cgroup",
            options,
            point: CString::new(format!("/sys/fs/cgroup/{controllers}")).ok()?,
        })
    };
    hierarchies.into_iter().filter_map(mount).collect()
}

fn limit_memory(dir: &Directory, limits: CgroupLimits) -> rustix::io::Result<()> {
    dir.write("memory.limit_in_bytes", limits.memory)?;
    match dir.write("memory.memsw.limit_in_bytes", limits.memory) {
        // Swap is not accounted on this host, so keep the jail out of it.
        Err(Errno::NOENT) => dir.write("memory.swappiness", 0),
        written => written,
    }
}

fn limit_tasks(dir: &Directory, limits: CgroupLimits) -> rustix::io::Result<()> {
    dir.write("pids.max", limits.tasks)
}

fn limit_cpu(dir: &Directory, limits: CgroupLimits) -> rustix::io::Result<()> {
    match dir.write("cpu.cfs_quota_us", limits.quota) {
        // The kernel refuses a quota above an ancestor's, and that one holds the jail anyway.
        Err(Errno::INVAL) => Ok(()),
        written => written,
    }
}
