//! How a trapped call ends.

use std::os::fd::OwnedFd;

use rustix::fs::OFlags;
use rustix::io::Result;

use super::caller::Caller;

pub(super) enum Answer {
    Done,
    Opened(Opened),
    /// The caller has the file already, under this number.
    Given(i32),
    /// The kernel carries it out. Only for calls that the guard merely watches.
    Proceed,
    /// It may take long, so it gets a thread of its own.
    Later(Work),
}

type Work = Box<dyn FnOnce(&Caller) -> Result<Answer> + Send>;

/// A file for the caller. If that has no descriptor left, the open must have no effect.
pub(super) struct Opened {
    pub file: OwnedFd,
    pub close_on_exec: bool,
    pub effect: Effect,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    None,
    /// The file is yet to be truncated.
    Truncates,
    Created,
    /// The file stands in for one whose new content is checked.
    Draft,
}

impl Answer {
    pub fn opened(file: OwnedFd, flags: OFlags, effect: Effect) -> Self {
        Self::Opened(Opened { file, close_on_exec: flags.contains(OFlags::CLOEXEC), effect })
    }
}
