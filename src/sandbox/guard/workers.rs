//! The threads that receive calls. There is one until calls queue up: every waiting thread wakes
//! for every call, so a spare one only slows a program that makes one call at a time.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::io::{Errno, Result};
use rustix::thread::UnshareFlags;

use super::Guard;
use crate::plan::guard_filter;
use crate::sys::process;
use crate::sys::seccomp::{self, Call};

pub(super) const STACK: usize = 512 << 10;
const MAX_ADDED: usize = 7;
/// An added thread ends once another was free for this many calls in a row.
const MAX_SPARE_CALLS: usize = 200;

#[derive(Default)]
pub(super) struct Workers {
    added: AtomicUsize,
    /// The threads that are not at work on a call.
    free: AtomicUsize,
    /// How many calls in a row came while another thread was free too.
    spare_calls: AtomicUsize,
}

impl Guard {
    /// Returns only after an error, which ends the jail.
    pub(super) fn serve_from_the_start(&'static self) {
        // Until a call comes, the init reads nothing of the jail's. So a start does not wait for this filter.
        let first = self.receive().and_then(|call| seccomp::install_on_all_threads(&guard_filter()).map(|()| call));
        let _ = first.and_then(|call| self.prepare_thread().and_then(|()| self.serve(Some(call), false)));
    }

    fn serve(&'static self, mut first: Option<Call>, may_end: bool) -> Result<()> {
        let Workers { free, spare_calls, .. } = &self.workers;
        let mut last_caller = 0;
        loop {
            free.fetch_add(1, Relaxed);
            let call = first.take().map_or_else(|| self.receive(), Ok);
            let others_free = free.fetch_sub(1, Relaxed) - 1;
            let call = call?;
            if others_free > 0 {
                spare_calls.fetch_add(1, Relaxed);
            } else {
                spare_calls.store(0, Relaxed);
                if call.thread != last_caller && self.listener().has_calls() {
                    self.add_worker();
                }
            }
            last_caller = call.thread;
            self.handle(call);
            if may_end && spare_calls.load(Relaxed) > MAX_SPARE_CALLS {
                spare_calls.store(0, Relaxed);
                return Ok(());
            }
        }
    }

    fn receive(&self) -> Result<Call> {
        loop {
            match self.listener().receive() {
                // The jail's last process has gone, and the init is about to.
                Err(Errno::NOENT) if self.listener().is_orphaned() => std::thread::park(),
                // A signal took the call back.
                Err(Errno::NOENT) => {}
                received => return received,
            }
        }
    }

    /// It counts towards the jail's task limit. Where that is reached, the others do the work.
    fn add_worker(&'static self) {
        let processors = rustix::thread::sched_getaffinity(None).map_or(1, |cpus| cpus.count() as usize);
        let added = &self.workers.added;
        let serve = move || {
            let _ = self.serve(None, true);
            added.fetch_sub(1, Relaxed);
        };
        if added.fetch_add(1, Relaxed) >= (processors - 1).clamp(1, MAX_ADDED) || self.spawn(serve).is_err() {
            added.fetch_sub(1, Relaxed);
        }
    }

    /// If the thread cannot be prepared, `work` is dropped.
    pub(super) fn spawn(&'static self, work: impl FnOnce() + Send + 'static) -> Result<()> {
        let thread = std::thread::Builder::new().stack_size(STACK);
        thread.spawn(|| self.prepare_thread().map(|()| work())).map(drop).map_err(|_| Errno::AGAIN)
    }

    /// Each thread takes on its caller's umask, and stands in our `/proc`, which the jail may lack.
    fn prepare_thread(&self) -> Result<()> {
        process::unshare(UnshareFlags::FS)?;
        rustix::process::fchdir(&self.proc)
    }
}
