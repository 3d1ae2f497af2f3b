//! The seccomp filter of a sandbox that can write above a mandatory rule.
//!
//! The kernel keeps a path from being renamed only while the caller's own mount namespace has a
//! mount on it. In a user namespace of its own, a command could get a mount namespace that has none.
//! `--disable-userns` would prevent that too, but `srt` makes both for each command.

use std::collections::BTreeMap;

use libc::{CLONE_NEWNS, EINVAL, ENOSYS, EPERM};
use rustix::thread::UnshareFlags;

use crate::plan::LAST_KNOWN;
use crate::plan::bpf::Verdict::{Allow, Refuse};
use crate::plan::bpf::{self, Test};
use crate::sys::seccomp::Instruction;

/// Lets a mount namespace be copied, in which every mount is locked, and be had in no other way.
pub(super) fn keeping_mounts() -> Vec<Instruction> {
    let copying = UnshareFlags::FILES
        | UnshareFlags::FS
        | UnshareFlags::SYSVSEM
        | UnshareFlags::NEWCGROUP
        | UnshareFlags::NEWIPC
        | UnshareFlags::NEWNET
        | UnshareFlags::NEWNS
        | UnshareFlags::NEWPID
        | UnshareFlags::NEWTIME
        | UnshareFlags::NEWUSER
        | UnshareFlags::NEWUTS;
    // 0 stands for any kind of namespace.
    let joining = Test::one_of(1, [0]).then(Refuse(EPERM), Test::any_bit(1, CLONE_NEWNS).then(Refuse(EPERM), Allow));
    let verdicts = BTreeMap::from([
        // The old root could then be detached, with all its mounts.
        (libc::SYS_pivot_root, Refuse(EPERM)),
        // These three would give a namespace that a newer kernel has made empty.
        (libc::SYS_setns, joining),
        (libc::SYS_unshare, Test::any_bit(0, !copying.bits() as i32).then(Refuse(EINVAL), Allow)),
        // A filter cannot read its flags. The C library falls back on `clone`.
        (libc::SYS_clone3, Refuse(ENOSYS)),
    ]);
    bpf::compile(&verdicts, &Allow, LAST_KNOWN)
}
