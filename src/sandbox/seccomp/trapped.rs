//! The system calls that the jail's seccomp filter passes to the guard.

use libc::*;

pub(crate) const SYS_FCHMODAT2: c_long = 452;

/// The calls that open, each with the argument that holds its flags. The mode comes next.
pub(crate) const OPENING: &[(c_long, u32)] = &[
    (SYS_openat, 2),
    #[cfg(target_arch = "x86_64")]
    (SYS_open, 1),
];

/// The calls that make, change or remove something. The flags of `openat2` are in memory, where no filter can read them.
#[rustfmt::skip]
pub(crate) const CHANGING: &[&[c_long]] = &[
    &[SYS_mkdirat, SYS_mknodat, SYS_symlinkat, SYS_linkat, SYS_RENAMEAT, SYS_renameat2, SYS_unlinkat, SYS_openat2],
    &[SYS_truncate, SYS_fchmod, SYS_fchmodat, SYS_FCHMODAT2, SYS_fchown, SYS_fchownat],
    &[SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr],
    #[cfg(target_arch = "x86_64")]
    &[SYS_creat, SYS_mkdir, SYS_mknod, SYS_symlink, SYS_link, SYS_rename, SYS_unlink, SYS_rmdir, SYS_chmod, SYS_chown, SYS_lchown],
];

pub(crate) const SYS_RENAMEAT: c_long = if cfg!(target_arch = "x86_64") { 264 } else { 38 };

pub(crate) const EXECUTING: &[c_long] = &[SYS_execve, SYS_execveat];

/// The calls that ask whether a path is there. Only `jail learn` and a jail that asks for paths watch them.
pub(crate) const LOOKING: &[&[c_long]] = &[
    &[SYS_newfstatat, SYS_statx, SYS_faccessat, SYS_faccessat2, SYS_chdir],
    #[cfg(target_arch = "x86_64")]
    &[SYS_stat, SYS_lstat, SYS_access],
];

/// A jail that asks for paths watches these too. `realpath` starts with them.
pub(crate) const READING_LINKS: &[c_long] = &[
    SYS_readlinkat,
    #[cfg(target_arch = "x86_64")]
    SYS_readlink,
];

/// The descriptors whose `close` and `fstat` the guard sees. Few programs have that many open, so drafts go there.
/// They differ only in their lowest bits.
pub(crate) const DRAFT_DESCRIPTORS: std::ops::Range<i32> = 1008..1016;
