//! The memory limit of a jail that has no cgroup.
//!
//! It counts what the kernel cannot drop: anonymous and shared memory, swap, and the private
//! directories. At the limit the largest process is killed, as in a cgroup.

use std::time::Instant;

use super::interval::{MIN_INTERVAL, time_to_take};
use super::processes::Processes;
use crate::sys::procfs::Process;

pub(super) struct Memory {
    limit: u64,
    due: Instant,
    /// The last process that was killed. It may take a moment to give its memory back.
    victim: Option<u32>,
}

#[derive(Default, Clone, Copy)]
struct MemoryUse {
    private: u64,
    shared: u64,
}

impl Memory {
    pub fn new(limit: u64) -> Self {
        Self { limit, due: Instant::now() + time_to_take(limit / 2), victim: None }
    }

    pub(super) fn due(&self) -> Instant {
        self.due
    }

    /// Takes a sample if one is due. Returns whether it killed a process.
    pub(super) fn enforce(&mut self, processes: &mut Processes) -> bool {
        let began = Instant::now();
        if began < self.due {
            return false;
        }
        self.due = began + MIN_INTERVAL;
        let Some(listing) = processes.list() else { return false };
        self.victim.take_if(|victim| listing.iter().all(|process| process.pid != *victim));
        let living = listing.iter().filter(|process| Some(process.pid) != self.victim);
        let mut all: Vec<(Process, MemoryUse)> = living.map(|process| (process, resident(process))).collect();
        let files = processes.private_bytes();
        // Twice: between `vfork` and `execve` a child shows all of its parent's memory as its own.
        for _ in 0..2 {
            if total(&all, files) > self.limit {
                for (process, usage) in &mut all {
                    *usage = proportional(*process).unwrap_or_else(|| resident(*process));
                }
            }
        }
        let used = total(&all, files);
        if used <= self.limit {
            // A sample of much shared memory takes long, and must not take a whole processor.
            self.due = Instant::now() + time_to_take((self.limit - used) / 2).max(began.elapsed() * 4);
            return false;
        }
        let largest = all.iter().max_by_key(|(_, usage)| usage.private + usage.shared);
        self.victim = largest.filter(|(process, _)| process.kill()).map(|(process, _)| process.pid);
        self.victim.is_some()
    }
}

/// What counts towards the limit now.
pub(crate) fn memory_in_use(processes: &mut Processes) -> u64 {
    let Some(list) = processes.list() else { return 0 };
    let all: Vec<_> =
        list.iter().map(|process| (process, proportional(process).unwrap_or_else(|| resident(process)))).collect();
    total(&all, processes.private_bytes())
}

/// Shared memory is often a mapping of a file in `/dev/shm`, which must not count twice.
fn total(all: &[(Process, MemoryUse)], files: u64) -> u64 {
    let private: u64 = all.iter().map(|(_, usage)| usage.private).sum();
    let shared: u64 = all.iter().map(|(_, usage)| usage.shared).sum();
    private + shared.max(files)
}

/// It is quick to read, and counts a page once for each process that shares it.
fn resident(process: Process) -> MemoryUse {
    process.memory("status", ["RssAnon:", "VmSwap:", "RssShmem:"]).map(MemoryUse::from).unwrap_or_default()
}

/// It divides each page among those that share it, for which the kernel walks the page tables.
fn proportional(process: Process) -> Option<MemoryUse> {
    process.memory("smaps_rollup", ["Pss_Anon:", "SwapPss:", "Pss_Shmem:"]).map(MemoryUse::from)
}

impl From<[u64; 3]> for MemoryUse {
    fn from([anonymous, swapped, shared]: [u64; 3]) -> Self {
        Self { private: anonymous + swapped, shared }
    }
}
