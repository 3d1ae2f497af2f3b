//! Starts the guard's thread when it is needed. A short command that writes nothing does without it.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::io::Result;
use rustix::thread::CapabilitySet;

use super::identity::keep_capabilities;
use crate::plan::GuardSpec;
use crate::sandbox::guard::Guard;
use crate::sys::process::ForkedChild;
use crate::util::seqpacket::SeqPacket;

/// It starts by then in any case, before the jail's own tasks can have used up the limit.
const DELAY: Duration = Duration::from_millis(4);

pub(super) struct Starter {
    pub guard: &'static Guard,
    /// None once it has started.
    pub due: Option<Instant>,
}

impl Starter {
    pub fn new(copy: &ForkedChild, plan: &Arc<GuardSpec>, proc: OwnedFd, reports: SeqPacket) -> Result<Self> {
        let mut starter = Self { guard: Guard::new(plan, proc, reports)?, due: Some(Instant::now() + DELAY) };
        if plan.starts_first {
            starter.start(copy)?;
        }
        Ok(starter)
    }

    /// Readable when a call waits for the thread to start.
    pub fn first_call(&self) -> Option<BorrowedFd<'static>> {
        self.due.and(self.guard.calls())
    }

    pub fn start(&mut self, copy: &ForkedChild) -> Result<()> {
        self.due = None;
        self.guard.start(copy)?;
        keep_capabilities(CapabilitySet::empty())
    }
}
