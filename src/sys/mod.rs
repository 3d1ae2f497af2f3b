//! Thin, safe wrappers for the calls that `rustix` lacks. The only `unsafe` code is here.
//!
//! Unless it says otherwise, a function here allocates nothing and takes no lock, so it may run
//! in the copy of a threaded program that becomes the jail's init.
#![allow(unsafe_code)]

pub mod descriptors;
pub mod exec;
pub mod inherited;
pub mod landlock;
pub mod mount;
pub mod mountinfo;
pub mod net;
pub mod netns;
pub mod process;
mod processor;
pub mod seccomp;
pub mod signal;
pub mod users;

use std::os::fd::{FromRawFd, OwnedFd};

use rustix::io::{Errno, Result};

/// The result of a libc call that returns -1 and sets `errno`.
fn check(result: impl Into<i64>) -> Result<i64> {
    match result.into() {
        -1 => Err(Errno::from_raw_os_error(std::io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO))),
        result => Ok(result),
    }
}

/// The result of a libc call that returns a new descriptor.
///
/// # Safety
/// Nothing else may own the descriptor.
unsafe fn check_fd(result: impl Into<i64>) -> Result<OwnedFd> {
    // SAFETY: the caller's promise.
    check(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd as i32) })
}
