//! The guard as the init sees it, and the threads that receive calls.
//!
//! There is one thread until calls queue up: every waiting thread wakes for every call, so a spare
//! one only slows a program that makes one call at a time.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rustix::io::{Errno, Result};

use super::delivery::Deliveries;
use super::git::drafts;
use super::reporter::Reporter;
use super::state::{GuardState, STACK_SIZE};
use crate::rules::Rules;
use crate::sandbox::seccomp::guard_filter;
use crate::sandbox::spec::GuardSpec;
use crate::sys::process::ForkedChild;
use crate::sys::seccomp::{self, Call, Instruction, Listener};
use crate::util::seqpacket::SeqPacket;

const MAX_ADDED: usize = 7;
/// An added thread ends once another was free for this many calls in a row.
const MAX_SPARE_CALLS: usize = 200;

pub(crate) struct Guard {
    state: &'static GuardState,
    deliveries: Deliveries,
    /// The threads beside the first.
    added: AtomicUsize,
    /// The threads that are not at work on a call.
    free: AtomicUsize,
    /// How many calls in a row came while another thread was free too.
    spare_calls: AtomicUsize,
}

impl Guard {
    /// It answers nothing until it is started.
    pub fn new(spec: &Arc<GuardSpec>, proc: OwnedFd, socket: SeqPacket) -> Result<&'static Self> {
        let state = Box::leak(Box::new(GuardState::new(spec, proc, Reporter::new(socket))?));
        let [added, free, spare_calls] = Default::default();
        Ok(Box::leak(Box::new(Self { state, deliveries: Deliveries::new(state), added, free, spare_calls })))
    }

    /// Starts the first thread, which keeps the capabilities that this one has now. Unless this one `is_confined`
    /// by the guard's own filter already, every thread of the init gets that at the first call.
    pub fn start(&'static self, child: &ForkedChild, is_confined: bool) -> Result<()> {
        child.spawn_vital(STACK_SIZE, move || {
            let _ = self.run_first_thread(is_confined);
        })
    }

    /// Readable while a call waits.
    pub fn calls(&self) -> Option<BorrowedFd<'_>> {
        self.state.listener.get().map(AsFd::as_fd)
    }

    /// Puts this thread and its future children under `filter`. It must share the init's descriptors.
    pub fn attach(&self, filter: &[Instruction]) -> Result<()> {
        self.state.listener.set(Listener::install(filter)?).map_err(|_| Errno::EXIST)
    }

    /// Has each refusal reported again, so that the next command's user hears of it too.
    pub fn forget_reports(&self) {
        self.state.reporter.forget();
    }

    /// Takes new rules from the supervisor, and holds all calls until that says whether the mounts have followed.
    pub fn change_rules(&'static self, supervisor: SeqPacket) {
        let state = self.state;
        // If there can be no thread, the supervisor sees the socket close.
        let _ = state.spawn(move || {
            let Some((rules, _)) = supervisor.receive::<Rules>() else { return };
            let rules = Arc::new(Rules { git: state.spec.initial_rules.git.clone(), ..rules });
            let _exclusive = state.lock_exclusive();
            let earlier = state.replace_rules(rules);
            state.programs.forget();
            state.plain_dirs.forget();
            state.denied_files.forget();
            let is_mounted = supervisor.send(&(), None).is_ok() && !matches!(supervisor.receive(), Some((false, _)));
            if !is_mounted {
                state.replace_rules(earlier);
            }
        });
    }

    /// Checks the drafts that have been closed. It blocks for ten seconds at most, and not at all without a draft.
    pub fn settle_closed_drafts(&self) {
        drafts::check_closed_with_timeout(self.state);
    }

    /// Tells the user of what the jail has written beside its workspace.
    pub fn name_discarded(&self) {
        if let Some(notice) = self.state.discarded.take_notice(&self.state.spec) {
            self.state.reporter.notice(notice);
        }
    }

    /// No process may be left in the jail, and none may start meanwhile. The next command then finds the
    /// repositories as a new jail would.
    pub fn close_records(&self) {
        if let Ok(mut checkouts) = self.state.checkouts.try_lock() {
            *checkouts = Default::default();
        }
        self.state.records.close(&self.state.reporter);
    }

    /// Returns only after an error, which ends the jail.
    fn run_first_thread(&'static self, is_confined: bool) -> Result<()> {
        let first = self.receive()?;
        // Until a call comes, the init reads nothing of the jail's. So a start does not wait for this filter.
        if !is_confined {
            seccomp::install_on_all_threads(&guard_filter())?;
        }
        self.state.prepare_thread()?;
        self.serve(Some(first), false)
    }

    fn serve(&'static self, mut first: Option<Call>, may_end: bool) -> Result<()> {
        let Self { free, spare_calls, .. } = self;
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
                if call.thread != last_caller && self.state.listener().has_calls() {
                    self.add_worker();
                }
            }
            last_caller = call.thread;
            self.deliveries.handle(call);
            if may_end && spare_calls.load(Relaxed) > MAX_SPARE_CALLS {
                spare_calls.store(0, Relaxed);
                return Ok(());
            }
        }
    }

    fn receive(&self) -> Result<Call> {
        loop {
            match self.state.listener().receive() {
                // The jail's last process has gone, and the init is about to.
                Err(Errno::NOENT) if self.state.listener().is_orphaned() => std::thread::park(),
                // A signal interrupted the call.
                Err(Errno::NOENT) => {}
                received => return received,
            }
        }
    }

    /// It counts towards the jail's task limit. Where that is reached, the others do the work.
    fn add_worker(&'static self) {
        let processors = rustix::thread::sched_getaffinity(None).map_or(1, |cpus| cpus.count() as usize);
        let added = &self.added;
        let serve = move || {
            let _ = self.serve(None, true);
            added.fetch_sub(1, Relaxed);
        };
        if added.fetch_add(1, Relaxed) >= (processors - 1).clamp(1, MAX_ADDED) || self.state.spawn(serve).is_err() {
            added.fetch_sub(1, Relaxed);
        }
    }
}
