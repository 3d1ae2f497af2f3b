//! The processes of one command, in a jail that has several: its session, and their descendants.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;

use rustix::process::Pid;

use crate::sys::procfs::{self, Process};

/// How often to look for processes that were born while the others were killed.
const MAX_ROUNDS: usize = 20;

/// Returns whether none of them was alive at the last look. With `spares_leader`, that gets no signal.
pub(super) fn signal(proc: &OwnedFd, session: Pid, spares_leader: bool, signal: i32) -> bool {
    let session = session.as_raw_pid() as u32;
    for _ in 0..if signal == libc::SIGKILL { MAX_ROUNDS } else { 1 } {
        let Some(all) = procfs::stat_all(proc) else { return false };
        // Before its `setsid`, the leader is still in the init's session.
        let members = all.iter().filter(|(pid, stat)| stat.session == session || **pid == session).map(|(pid, _)| *pid);
        let mut targets = procfs::with_descendants(&all, members.collect());
        targets.retain(|pid| !(all[pid].has_ended || spares_leader && *pid == session));
        if targets.is_empty() {
            return true;
        }
        // A signal to a group also reaches a process that is being forked.
        let target = |pid: &u32| match all[pid].group {
            group if group <= 1 || spares_leader && group == session => *pid as i32,
            group => -(group as i32),
        };
        for target in targets.iter().map(target).collect::<BTreeSet<i32>>() {
            let _ = crate::sys::signal::send(target, signal);
        }
    }
    false
}

/// That of the terminal of `pid`. `tcgetpgrp` answers only within the terminal's session.
pub(super) fn foreground_group(proc: &OwnedFd, pid: Pid) -> Option<Pid> {
    Pid::from_raw(Process { proc, pid: pid.as_raw_pid() as u32 }.stat()?.foreground_group? as i32)
        .filter(|group| !group.is_init())
}
