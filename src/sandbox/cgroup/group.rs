//! A jail's cgroup, of the version that this host has.

use std::os::fd::BorrowedFd;

use super::limits::{CgroupLimits, Counters, InnerMount, Mechanism};
use super::own::Membership;
use super::{v1, v2};
use crate::error::{Error, Result};

/// A jail's cgroup. Dropping it removes it.
pub(crate) enum Cgroup {
    /// A v1 cgroup is joined after the clone, so it can be made while the child is busy.
    Later(Membership, String, CgroupLimits),
    V1(v1::V1Group),
    V2(v2::V2Group),
    /// Why there is none.
    Unavailable(Error),
}

impl Cgroup {
    /// Does what must come before the clone.
    pub fn prepare(id: &str, limits: CgroupLimits) -> Result<Self> {
        let made = Membership::read().and_then(|own| match own.has_v1() {
            true => Ok(Self::Later(own, id.to_owned(), limits)),
            false => v2::V2Group::create(&own, id, limits).map(Self::V2),
        });
        made.or_else(|error| Self::fall_back(error, &limits))
    }

    /// Does the rest.
    pub fn complete(&mut self) -> Result<()> {
        if let Self::Later(own, id, limits) = self {
            *self =
                v1::V1Group::create(own, id, *limits).map(Self::V1).or_else(|error| Self::fall_back(error, limits))?;
        }
        Ok(())
    }

    fn fall_back(error: Error, limits: &CgroupLimits) -> Result<Self> {
        let asked = [("memory", limits.memory_required), ("CPU", limits.cpu_required), ("task", limits.tasks_required)];
        match asked.iter().find(|(_, required)| *required) {
            Some((limit, _)) => Err(error.at(format_args!("the {limit} limit needs a cgroup"))),
            None => Ok(Self::Unavailable(error)),
        }
    }

    /// The directory to be cloned into.
    pub fn initial(&self) -> Option<BorrowedFd<'_>> {
        if let Self::V2(group) = self { Some(group.initial()) } else { None }
    }

    /// The files to which the child writes itself.
    pub fn task_lists(&self) -> Vec<BorrowedFd<'_>> {
        match self {
            Self::V1(group) => group.task_lists(),
            Self::V2(group) => group.leaf().into_iter().collect(),
            Self::Later(..) | Self::Unavailable(_) => Vec::new(),
        }
    }

    /// What a nesting jail mounts.
    pub fn inner_mounts(&self) -> Vec<InnerMount> {
        match self {
            Self::Later(own, ..) => v1::inner_mounts(own),
            Self::V2(_) => vec![InnerMount { kind: c"cgroup2", options: Vec::new(), point: c"/sys/fs/cgroup".into() }],
            _ => Vec::new(),
        }
    }

    pub fn mechanism(&self) -> Mechanism {
        match self {
            Self::V1(_) => Mechanism::Cgroup1,
            Self::V2(_) => Mechanism::Cgroup2,
            Self::Later(..) | Self::Unavailable(_) => Mechanism::Rlimit,
        }
    }

    /// The default CPU limit is left out where the host does not offer it.
    pub fn holds_cpu(&self) -> bool {
        match self {
            Self::V1(group) => group.holds_cpu,
            Self::V2(group) => group.holds_cpu,
            Self::Later(..) | Self::Unavailable(_) => false,
        }
    }

    /// For a cgroup that does not hold it.
    pub fn why_no_cpu_limit(&self) -> Error {
        match self {
            Self::V2(_) => v2::not_delegated("cpu.max"),
            _ => Error::new("the kernel has no CPU bandwidth control").with_fix("use one with CONFIG_CFS_BANDWIDTH"),
        }
    }

    pub fn counters(&self) -> Counters {
        match self {
            Self::V1(group) => group.counters(),
            Self::V2(group) => group.counters(),
            Self::Later(..) | Self::Unavailable(_) => Counters::default(),
        }
    }

    pub fn oom_kills(&self) -> u64 {
        match self {
            Self::V1(group) => group.oom_kills(),
            Self::V2(group) => group.oom_kills(),
            Self::Later(..) | Self::Unavailable(_) => 0,
        }
    }

    pub fn refused_tasks(&self) -> u64 {
        match self {
            Self::V1(group) => group.refused_tasks(),
            Self::V2(group) => group.dir.number("pids.events", "max ").unwrap_or(0),
            Self::Later(..) | Self::Unavailable(_) => 0,
        }
    }

    pub fn memory_in_use(&self) -> Option<u64> {
        match self {
            Self::V1(group) => group.number("memory.usage_in_bytes", ""),
            Self::V2(group) => group.dir.number("memory.current", ""),
            Self::Later(..) | Self::Unavailable(_) => None,
        }
    }

    /// Removes the cgroups beside this one whose supervisors were killed.
    pub fn sweep(&self) {
        match self {
            Self::V1(group) => group.sweep(),
            Self::V2(group) => group.sweep(),
            Self::Later(..) | Self::Unavailable(_) => {}
        }
    }
}
