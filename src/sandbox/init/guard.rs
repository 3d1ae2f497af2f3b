//! Starts the guard's thread when it is needed. A short command that writes nothing does without it.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use rustix::io::Result;
use rustix::thread::CapabilitySet;

use crate::sandbox::capabilities;
use crate::sandbox::guard::Guard;
use crate::sys::process::ForkedChild;

/// It starts by then in any case, before the jail's own tasks can have used up the limit.
const DELAY: Duration = Duration::from_millis(4);

pub(super) struct GuardStarter {
    guard: &'static Guard,
    /// None once it has started.
    pub due: Option<Instant>,
}

impl GuardStarter {
    pub fn new(guard: &'static Guard) -> Self {
        Self { guard, due: Some(Instant::now() + DELAY) }
    }

    /// Readable when a call waits for the thread to start.
    pub fn first_call(&self) -> Option<BorrowedFd<'static>> {
        self.due.and(self.guard.calls())
    }

    /// With `is_confined`, this thread is under the guard's own filter already.
    pub fn start(&mut self, forked: &ForkedChild, is_confined: bool) -> Result<()> {
        if self.due.take().is_some() {
            self.guard.start(forked, is_confined)?;
        }
        capabilities::keep_only(CapabilitySet::empty())
    }
}
