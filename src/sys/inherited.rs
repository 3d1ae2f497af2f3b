//! The descriptors that this program was started with.
//!
//! All that we open ourselves is close-on-exec, so one that is not has no owner in this program.

use std::os::fd::{OwnedFd, RawFd};

use rustix::io::{Errno, Result};

use super::result::{check, check_fd};

fn is_inherited(fd: RawFd) -> bool {
    // SAFETY: no pointers, and it changes nothing.
    check(unsafe { libc::fcntl(fd, libc::F_GETFD) }) == Ok(0)
}

/// Closes `fd`, unless it is a standard stream or one of our own.
fn close(fd: RawFd) {
    if fd > 2 && is_inherited(fd) {
        // SAFETY: nothing in this program owns it.
        unsafe { libc::close(fd) };
    }
}

/// Makes `fd` ours, so that no program that we start gets it. A standard stream stays open too.
pub fn take(fd: RawFd) -> Result<OwnedFd> {
    if !is_inherited(fd) {
        return Err(Errno::BADF);
    }
    // SAFETY: no pointers, and the copy is new.
    unsafe { check_fd(libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 3)) }.inspect(|_| close(fd))
}

/// Closes all that are left, but the standard streams.
pub fn close_all() {
    let open = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    open.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).for_each(close);
}
