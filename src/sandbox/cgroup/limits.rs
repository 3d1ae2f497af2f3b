//! What goes into a cgroup and what comes out of it, on either version.

use std::ffi::{CStr, CString};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The scheduler's period for a CPU limit, in microseconds. It is the kernel's default.
pub(crate) const PERIOD: u64 = 100_000;

/// What holds a jail's limits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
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
pub(crate) struct CgroupLimits {
    pub memory: u64,
    /// Microseconds in each period.
    pub quota: u64,
    pub tasks: u64,
    /// Someone asked for it, so it is enforced or the start fails.
    pub memory_required: bool,
    pub cpu_required: bool,
    pub tasks_required: bool,
    /// The jail gets a cgroup to divide, one level below its limits, with this owner.
    pub nesting: Option<(u32, u32)>,
    /// That cgroup is mounted in the jail.
    pub is_mounted: bool,
}

/// The cgroup that a nesting jail gets.
pub(super) const INNER: &str = "inner";

/// A hierarchy, as a nesting jail mounts it.
pub(crate) struct InnerMount {
    pub kind: &'static CStr,
    pub options: Vec<CString>,
    pub point: CString,
}
