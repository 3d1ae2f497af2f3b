//! Landlock's three calls, and its rights.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::io::Result;

use super::{check, check_fd};

pub const EXECUTE: u64 = 1 << 0;
pub const WRITE_FILE: u64 = 1 << 1;
pub const READ_FILE: u64 = 1 << 2;
pub const READ_DIR: u64 = 1 << 3;
pub const MAKE_CHAR: u64 = 1 << 6;
pub const MAKE_BLOCK: u64 = 1 << 11;
pub const TRUNCATE: u64 = 1 << 14;
pub const IOCTL_DEV: u64 = 1 << 15;
pub const RESOLVE_UNIX: u64 = 1 << 16;

pub const SCOPE_ABSTRACT_UNIX_SOCKET: u64 = 1 << 0;
pub const SCOPE_SIGNAL: u64 = 1 << 1;

/// The kernel's ABI version, if it has Landlock turned on.
pub fn abi() -> Option<u32> {
    const VERSION: u32 = 1;
    // SAFETY: with this flag the kernel reads no attributes.
    check(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, VERSION) })
        .ok()
        .map(|abi| abi as u32)
}

/// The file rights that `abi` knows.
pub fn file_rights(abi: u32) -> u64 {
    let count = match abi {
        0..=1 => 13,
        2 => 14,
        3..=4 => 15,
        5..=8 => 16,
        _ => 17,
    };
    (1 << count) - 1
}

/// Rules that are not yet in force.
#[derive(Debug)]
pub struct Ruleset {
    fd: OwnedFd,
    handled: u64,
}

impl Ruleset {
    /// A ruleset that refuses the `handled` file rights wherever it does not allow them.
    pub fn new(handled: u64, scoped: u64) -> Result<Self> {
        let attributes: [u64; 3] = [handled, 0, scoped];
        // SAFETY: the array has the layout of `landlock_ruleset_attr`, and the descriptor is new.
        let fd = unsafe {
            check_fd(libc::syscall(
                libc::SYS_landlock_create_ruleset,
                &raw const attributes,
                size_of_val(&attributes),
                0,
            ))
        };
        Ok(Self { fd: fd?, handled })
    }

    /// Allows those of `rights` that it handles on `file` and beneath it.
    pub fn allow(&self, file: impl AsFd, rights: u64) -> Result<()> {
        const PATH_BENEATH: u32 = 1;
        #[repr(C, packed)]
        struct PathBeneath(u64, i32);

        let rule = PathBeneath(rights & self.handled, file.as_fd().as_raw_fd());
        // SAFETY: `rule` has the layout of `landlock_path_beneath_attr`.
        check(unsafe {
            libc::syscall(libc::SYS_landlock_add_rule, self.fd.as_raw_fd(), PATH_BENEATH, &raw const rule, 0)
        })
        .map(drop)
    }

    /// Puts it in force on this thread and its future children.
    pub fn restrict(&self) -> Result<()> {
        // SAFETY: no pointers.
        check(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, self.fd.as_raw_fd(), 0) }).map(drop)
    }

    pub fn handles(&self, rights: u64) -> bool {
        self.handled & rights == rights
    }
}

impl AsFd for Ruleset {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
