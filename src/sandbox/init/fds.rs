//! The descriptors that the caller gives to the jail's first process.

use std::os::fd::{BorrowedFd, OwnedFd, RawFd};

use crate::sandbox::stdio::Streams;

#[derive(Default)]
pub(crate) struct InitFds<'a> {
    /// The main command's, unless it inherits them.
    pub streams: Option<&'a Streams>,
    /// Its descriptors from 3 up.
    pub passed: &'a [OwnedFd],
    /// It stays open while the jail lives.
    pub sync: Option<BorrowedFd<'a>>,
    /// The command waits for a byte on it.
    pub block: Option<BorrowedFd<'a>>,
    /// Those of the caller's that a child which inherits descriptors must not hold open.
    pub withheld: Vec<RawFd>,
}
