//! The sites' limits. A limit that no site sets does not apply: bubblewrap has no defaults.

use std::collections::HashMap;

use rustix::process::Pid;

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

/// The bytes that `top` and the processes beneath it have written to disks. It is counted from
/// outside, since the sandbox may have neither an init nor a `/proc`.
pub(super) fn written(top: Pid) -> u64 {
    let read = |pid: i32, file: &str| {
        String::from_utf8_lossy(&std::fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default()).into_owned()
    };
    let field = |text: &str, name: &str| text.lines().find_map(|line| line.strip_prefix(name)?.parse::<u64>().ok());
    let mut children: HashMap<u64, Vec<i32>> = HashMap::new();
    let all = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    for pid in all.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
        children.entry(field(&read(pid, "status"), "PPid:\t").unwrap_or(0)).or_default().push(pid);
    }
    let (mut ahead, mut total) = (vec![top.as_raw_nonzero().get()], 0);
    while let Some(pid) = ahead.pop() {
        let counters = read(pid, "io");
        let count = |name| field(&counters, name).unwrap_or(0);
        total += count("write_bytes: ").saturating_sub(count("cancelled_write_bytes: "));
        ahead.extend(children.remove(&(pid as u64)).unwrap_or_default());
    }
    total
}
