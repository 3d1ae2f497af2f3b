//! The results of `libc` and `nix`, in the form that `rustix` gives.

use std::os::fd::{FromRawFd, OwnedFd};

use rustix::io::{Errno, Result};

/// The result of a libc call that returns -1 and sets `errno`.
pub(super) fn check(result: impl Into<i64>) -> Result<i64> {
    nix::Error::result(result.into()).map_err(from_nix)
}

/// The result of a libc call that returns a new descriptor.
///
/// # Safety
/// Nothing else may own the descriptor.
pub(super) unsafe fn check_fd(result: impl Into<i64>) -> Result<OwnedFd> {
    // SAFETY: the caller's promise.
    check(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

pub fn from_nix(errno: nix::Error) -> Errno {
    from_io(errno.into())
}

pub fn from_io(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}
