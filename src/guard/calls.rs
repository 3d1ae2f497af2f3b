//! The calls that the guard answers, and what each asks for.

use libc::*;
use rustix::fs::{Mode, OFlags, RenameFlags};
use rustix::io::{Errno, Result};

use super::caller::Caller;

pub(crate) const SYS_FCHMODAT2: c_long = 452;

/// The calls that open, each with the argument that holds its flags. The mode comes next.
pub(crate) const OPENING: &[(c_long, u32)] = &[
    (SYS_openat, 2),
    #[cfg(target_arch = "x86_64")]
    (SYS_open, 1),
];

/// The calls that make, change or remove something by its name.
#[rustfmt::skip]
pub(crate) const NAMING: &[&[c_long]] = &[
    &[SYS_mkdirat, SYS_mknodat, SYS_symlinkat, SYS_linkat, SYS_RENAMEAT, SYS_renameat2, SYS_unlinkat, SYS_truncate, SYS_fchmodat, SYS_FCHMODAT2],
    #[cfg(target_arch = "x86_64")]
    &[SYS_creat, SYS_mkdir, SYS_mknod, SYS_symlink, SYS_link, SYS_rename, SYS_unlink, SYS_rmdir, SYS_chmod],
];

const SYS_RENAMEAT: c_long = if cfg!(target_arch = "x86_64") { 264 } else { 38 };

pub(crate) const EXECUTING: &[c_long] = &[SYS_execve, SYS_execveat];

/// The calls that ask whether a path is there. Only `jail learn` watches them.
pub(crate) const LOOKING: &[&[c_long]] = &[
    &[SYS_newfstatat, SYS_statx, SYS_faccessat, SYS_faccessat2, SYS_chdir],
    #[cfg(target_arch = "x86_64")]
    &[SYS_stat, SYS_lstat, SYS_access],
];

/// A path, copied out of the caller, and the descriptor that it is relative to.
pub(super) struct At {
    pub dir: i32,
    pub path: Vec<u8>,
    /// An empty path means `dir` itself.
    pub may_be_empty: bool,
}

pub(super) enum Request {
    Open { at: At, flags: OFlags, mode: Mode },
    Execute { at: At },
    Look { at: At },
    Make { at: At, what: New },
    Link { from: At, to: At, follow: bool },
    Rename { from: At, to: At, flags: RenameFlags },
    Change { at: At, how: Change },
    Bind { socket: i32, address: Vec<u8> },
    Connect { socket: i32, address: Vec<u8> },
}

pub(super) enum New {
    Dir(Mode),
    /// With its type in the mode.
    Node(u32, u64),
    Link(Vec<u8>),
}

pub(super) enum Change {
    Remove { flags: u32 },
    Truncate(u64),
    Mode { mode: Mode, follow: bool },
}

impl Request {
    #[allow(non_upper_case_globals, reason = "the names of the calls")]
    pub fn read(caller: &Caller) -> Result<Self> {
        let [a, b, c, d, e, _] = caller.call.arguments;
        let has = |flags: u64, flag: c_int| flags & flag as u64 != 0;
        let at_with = |dir: u64, path, flags| {
            Ok(At { dir: dir as i32, path: caller.text(path)?, may_be_empty: has(flags, AT_EMPTY_PATH) })
        };
        let (at, here) = (|dir, path| at_with(dir, path, 0), AT_FDCWD as u64);
        let mode = |bits: u64| Mode::from_bits_retain(bits as u32 & 0o7777);
        let open =
            |at, flags: u64, bits| Self::Open { at, flags: OFlags::from_bits_retain(flags as u32), mode: mode(bits) };
        let rename =
            |from, to, flags: u64| Self::Rename { from, to, flags: RenameFlags::from_bits_retain(flags as u32) };
        let remove = |at, flags: u64| Self::Change { at, how: Change::Remove { flags: flags as u32 } };
        let chmod = |at, bits, flags| Self::Change {
            at,
            how: Change::Mode { mode: mode(bits), follow: !has(flags, AT_SYMLINK_NOFOLLOW) },
        };
        Ok(match caller.call.number {
            SYS_openat => open(at(a, b)?, c, d),
            SYS_mkdirat => Self::Make { at: at(a, b)?, what: New::Dir(mode(c)) },
            SYS_mknodat => Self::Make { at: at(a, b)?, what: New::Node(c as u32, d) },
            SYS_symlinkat => Self::Make { at: at(b, c)?, what: New::Link(caller.text(a)?) },
            SYS_linkat => Self::Link { from: at_with(a, b, e)?, to: at(c, d)?, follow: has(e, AT_SYMLINK_FOLLOW) },
            SYS_RENAMEAT => rename(at(a, b)?, at(c, d)?, 0),
            SYS_renameat2 => rename(at(a, b)?, at(c, d)?, e),
            SYS_unlinkat => remove(at(a, b)?, c),
            SYS_truncate => Self::Change { at: at(here, a)?, how: Change::Truncate(b) },
            SYS_fchmodat => chmod(at(a, b)?, c, 0),
            SYS_FCHMODAT2 => chmod(at_with(a, b, d)?, c, d),
            SYS_execve => Self::Execute { at: at(here, a)? },
            SYS_execveat => Self::Execute { at: at_with(a, b, e)? },
            SYS_bind => Self::Bind { socket: a as i32, address: caller.address(b, c)? },
            SYS_connect => Self::Connect { socket: a as i32, address: caller.address(b, c)? },
            // Their path may be null, and nothing depends on it.
            SYS_newfstatat | SYS_statx | SYS_faccessat | SYS_faccessat2 => {
                Self::Look { at: At { dir: a as i32, path: caller.text(b).unwrap_or_default(), may_be_empty: true } }
            }
            SYS_chdir => Self::Look { at: at(here, a)? },
            #[cfg(target_arch = "x86_64")]
            number => match number {
                SYS_open => open(at(here, a)?, b, c),
                SYS_creat => open(at(here, a)?, (O_CREAT | O_WRONLY | O_TRUNC) as u64, b),
                SYS_mkdir => Self::Make { at: at(here, a)?, what: New::Dir(mode(b)) },
                SYS_mknod => Self::Make { at: at(here, a)?, what: New::Node(b as u32, c) },
                SYS_symlink => Self::Make { at: at(here, b)?, what: New::Link(caller.text(a)?) },
                SYS_link => Self::Link { from: at(here, a)?, to: at(here, b)?, follow: false },
                SYS_rename => rename(at(here, a)?, at(here, b)?, 0),
                SYS_unlink => remove(at(here, a)?, 0),
                SYS_rmdir => remove(at(here, a)?, AT_REMOVEDIR as u64),
                SYS_chmod => chmod(at(here, a)?, b, 0),
                SYS_stat | SYS_lstat | SYS_access => Self::Look { at: at(here, a)? },
                _ => return Err(Errno::NOSYS),
            },
            #[cfg(not(target_arch = "x86_64"))]
            _ => return Err(Errno::NOSYS),
        })
    }
}
