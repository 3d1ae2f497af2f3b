//! The sites' limits. A limit that no site sets does not apply: bubblewrap has no defaults.

use crate::policy::{Count, Limit, Limits, MergedLimits, Percent, Size};

/// What stands for no limit in a cgroup. The tasks leave room for our own.
const ANY_MEMORY: Size = Size(1 << 62);
const ANY_CPU: Percent = Percent(819_200);
const ANY_TASKS: Count = Count((1 << 22) - 1);

pub(super) fn need_cgroup(limits: &Limits) -> bool {
    limits.memory.is_some() || limits.cpu.is_some() || limits.tasks.is_some()
}

/// Whether there is one that the supervisor keeps.
pub(super) fn need_watching(limits: &Limits) -> bool {
    limits.timeout.is_some() || limits.disk.is_some()
}

pub(super) fn for_cgroup(limits: &Limits) -> MergedLimits {
    fn or<T: Copy>(set: Option<T>, any: T) -> Limit<T> {
        Limit { value: set.unwrap_or(any), required: set.is_some() }
    }
    MergedLimits {
        memory: or(limits.memory, ANY_MEMORY),
        cpu: or(limits.cpu, ANY_CPU),
        tasks: or(limits.tasks, ANY_TASKS),
        disk: limits.disk,
        timeout: limits.timeout,
    }
}
