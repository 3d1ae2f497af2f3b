//! Memory, CPU and task limits, on cgroup v1 and v2 behind one interface.
#![forbid(unsafe_code)]

mod directory;
mod manager;
mod own;
mod v1;
mod v2;

use std::ffi::{CStr, CString};
use std::os::fd::BorrowedFd;
use std::time::Duration;

use serde::Serialize;

use crate::error::{Error, Result};
use crate::policy::{MergedLimits, Policy};
use own::Membership;

/// The scheduler's period for a CPU limit, in microseconds. It is the kernel's default.
const PERIOD: u64 = 100_000;

/// What holds a jail's limits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mechanism {
    Cgroup1,
    Cgroup2,
    /// Tasks by an rlimit, memory by sampling, and CPU not at all. Only for the built-in defaults.
    Rlimit,
}

/// What a cgroup has counted.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Counters {
    pub oom_kills: u64,
    pub peak_memory: Option<u64>,
    pub cpu: Option<Duration>,
}

/// The limits, as the kernel takes them.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Values {
    memory: u64,
    /// Microseconds in each period.
    quota: u64,
    cpu_required: bool,
    tasks: u64,
    /// A nesting jail gets a cgroup to divide, one level below its limits, with this owner.
    nesting: Option<(u32, u32)>,
}

/// The cgroup that a nesting jail gets.
const INNER: &str = "inner";

/// A hierarchy, as a nesting jail mounts it.
pub(crate) struct InnerMount {
    pub kind: &'static CStr,
    pub options: Vec<CString>,
    pub point: CString,
}

/// A jail's cgroup. Dropping it removes it.
pub(crate) enum Cgroup {
    /// A v1 cgroup is joined after the clone, so it can be made while the child is busy.
    Later(Membership, Values),
    V1(v1::Group),
    V2(v2::Group),
    /// Why there is none.
    Unavailable(Error),
}

impl Cgroup {
    /// Does what must come before the clone.
    /// `own_tasks` come on top of the limit.
    pub fn prepare(id: &str, policy: &Policy, own_tasks: u64) -> Result<Self> {
        let owner = (policy.account().uid, policy.account().gid);
        Self::with_limits(id, policy.limits(), own_tasks, policy.switches().nesting.then_some(owner))
    }

    /// As `prepare`. With `nesting`, the jail is one level below its limits, in a cgroup of that owner.
    pub fn with_limits(id: &str, limits: &MergedLimits, own_tasks: u64, nesting: Option<(u32, u32)>) -> Result<Self> {
        let values = Values::of(limits, own_tasks, nesting);
        let made = Membership::read().and_then(|own| match own.has_v1() {
            true => Ok(Self::Later(own, values)),
            false => v2::Group::create(&own, id, values).map(Self::V2),
        });
        made.or_else(|error| Self::fall_back(error, limits))
    }

    /// Does the rest.
    pub fn complete(&mut self, id: &str, limits: &MergedLimits) -> Result<()> {
        if let Self::Later(own, values) = self {
            *self =
                v1::Group::create(own, id, *values).map(Self::V1).or_else(|error| Self::fall_back(error, limits))?;
        }
        Ok(())
    }

    fn fall_back(error: Error, limits: &MergedLimits) -> Result<Self> {
        let asked = [("memory", limits.memory.required), ("CPU", limits.cpu.required), ("task", limits.tasks.required)];
        match asked.iter().find(|(_, required)| *required) {
            Some((limit, _)) => Err(error.at(format_args!("the {limit} limit needs a cgroup"))),
            None => Ok(Self::Unavailable(error)),
        }
    }

    /// The directory to be cloned into.
    pub fn birthplace(&self) -> Option<BorrowedFd<'_>> {
        if let Self::V2(group) = self { Some(group.birthplace()) } else { None }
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
            Self::Later(own, Values { nesting: Some(_), .. }) => v1::inner_mounts(own),
            Self::V2(group) => group
                .leaf()
                .map(|_| InnerMount { kind: c"cgroup2", options: Vec::new(), point: c"/sys/fs/cgroup".into() })
                .into_iter()
                .collect(),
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

    /// Removes the cgroups beside this one whose supervisors were killed.
    pub fn sweep(&self) {
        match self {
            Self::V1(group) => group.sweep(),
            Self::V2(group) => group.sweep(),
            Self::Later(..) | Self::Unavailable(_) => {}
        }
    }
}

impl Values {
    fn of(limits: &MergedLimits, own_tasks: u64, nesting: Option<(u32, u32)>) -> Self {
        Self {
            memory: limits.memory.value.0,
            quota: u64::from(limits.cpu.value.0) * PERIOD / 100,
            cpu_required: limits.cpu.required,
            tasks: u64::from(limits.tasks.value.0) + own_tasks,
            nesting,
        }
    }
}
