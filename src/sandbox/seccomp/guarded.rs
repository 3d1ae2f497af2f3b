//! The filter of a jail that has a guard.

use libc::*;

use super::bpf::FilterAction::{Allow, Notify, Refuse};
use super::bpf::{self, Test};
use super::rules::{LAST_KNOWN, SYS_REMOVEXATTRAT, SYS_SETXATTRAT};
use super::trapped::{CHANGING, DRAFT_DESCRIPTORS, EXECUTING, LOOKING, OPENING, READING_LINKS};
use crate::rules::GuardMode;
use crate::sandbox::spec::{GuardSpec, Watching};
use crate::sys::seccomp::Instruction;

/// Programs try these and do well without, so refusing them is not worth a record.
const OPTIONAL: [c_long; 3] = [SYS_clone3, SYS_openat2, SYS_fallocate];

/// Each trapped call costs time and can be interrupted by a signal, so it traps no more than it must.
pub(crate) fn guarded_filter(guard: &GuardSpec) -> Vec<Instruction> {
    let mut actions = guard.refusals.actions();
    if guard.watching > Watching::Hosts {
        actions
            .iter_mut()
            .filter(|(number, _)| !OPTIONAL.contains(number))
            .for_each(|(_, action)| action.notify_of_refusals());
    }
    if let Some(others) = actions.get(&SYS_socket).filter(|_| guard.refuses_unix_sockets) {
        actions.insert(SYS_socket, Test::one_of(0, [AF_UNIX]).then(Notify, others.clone()));
    }
    let (names, opens) = (guard.mode >= GuardMode::Names, guard.mode == GuardMode::Opens);
    // Even one of a connected pair of sockets can be given a name.
    let binds = guard.holds_sockets || names;
    let looks = guard.watching == Watching::Everything || guard.asks_paths;
    let trapped = [
        (names, CHANGING),
        (opens, &[EXECUTING]),
        (looks, LOOKING),
        (guard.asks_paths, &[READING_LINKS]),
        (binds, &[&[SYS_bind]]),
        (guard.holds_sockets || guard.asks_hosts, &[&[SYS_connect]]),
    ];
    for (_, calls) in trapped.iter().filter(|(is_trapped, _)| *is_trapped) {
        actions.extend(calls.iter().copied().flatten().map(|number| (*number, Notify)));
    }
    if names {
        for &(number, flags) in OPENING {
            let changing = Test::any_bit(flags, O_ACCMODE | O_CREAT | O_TRUNC).then(Notify, Allow);
            // O_PATH overrides every other flag and gives no access. Reopening it is trapped.
            let locating = if guard.asks_paths { Notify } else { Allow };
            actions.insert(number, Test::any_bit(flags, O_PATH).then(locating, if opens { Notify } else { changing }));
        }
        let is_draft = Test::masked(0, !(DRAFT_DESCRIPTORS.len() as u32 - 1), [DRAFT_DESCRIPTORS.start]);
        let on_draft = is_draft.then(Notify, Allow);
        actions.extend([SYS_close, SYS_fstat, SYS_newfstatat].map(|number| (number, on_draft.clone())));
        if looks {
            // With this flag, the two stand for `fstat`.
            actions.insert(SYS_newfstatat, Test::any_bit(3, AT_EMPTY_PATH).then(on_draft, Notify));
            actions.insert(SYS_statx, Test::any_bit(2, AT_EMPTY_PATH).then(Allow, Notify));
        }
        // The guard would not keep to Landlock rules that a program adds, so it must find none to add.
        // The other two are newer than Linux 6.12, and programs do without them.
        let absent = [SYS_landlock_create_ruleset, SYS_SETXATTRAT, SYS_REMOVEXATTRAT];
        actions.extend(absent.map(|number| (number, Refuse(ENOSYS))));
    }
    bpf::compile(&actions, LAST_KNOWN)
}
