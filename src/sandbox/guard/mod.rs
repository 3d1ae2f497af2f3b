//! Holds the rules on names while the host and the jail change the files.
//!
//! The guard is threads of the jail's init, with the jail's view, user and Landlock rules. seccomp
//! hands it the calls concerned. It copies a path once, resolves it, checks the resolved name and
//! makes the call itself, so nothing that the caller changes afterwards counts.
#![forbid(unsafe_code)]

mod attributes;
mod caller;
pub(crate) mod calls;
mod delivery;
mod git;
mod lookup;
mod naming;
mod opening;
mod permission;
mod renaming;
mod repeats;
mod reporter;
mod shortcut;
mod sockets;
mod workers;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, RwLock};

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};

pub(crate) use reporter::Report;

use crate::plan::GuardSpec;
use crate::rules::git::Programs;
use crate::sys::process::ForkedChild;
use crate::sys::seccomp::{Instruction, Listener};
use crate::util::seqpacket::SeqPacket;
use caller::Caller;
use calls::Request;
use delivery::Answer;

/// What the guard's threads share. It lasts as long as the init.
pub(crate) struct Guard {
    plan: Arc<GuardSpec>,
    listener: OnceLock<Listener>,
    /// A `/proc` of the jail's processes, and our own `fd` in it.
    proc: OwnedFd,
    own_files: OwnedFd,
    /// A call that changes what other names mean, such as a rename, happens alone.
    names: RwLock<()>,
    workers: workers::Workers,
    deliveries: delivery::Deliveries,
    statuses: caller::Statuses,
    programs: Programs,
    git: git::State,
    sockets: sockets::Made,
    reporter: reporter::Reporter,
}

impl Guard {
    /// It answers nothing until it is started.
    pub fn new(plan: &Arc<GuardSpec>, proc: OwnedFd, line: SeqPacket) -> Result<&'static Self> {
        Ok(Box::leak(Box::new(Self {
            plan: plan.clone(),
            listener: OnceLock::new(),
            own_files: rustix::fs::openat(&proc, c"self/fd", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?,
            proc,
            names: RwLock::default(),
            workers: workers::Workers::default(),
            deliveries: delivery::Deliveries::default(),
            statuses: caller::Statuses::default(),
            programs: Programs::default(),
            git: git::State::new(),
            sockets: sockets::Made::default(),
            reporter: reporter::Reporter::new(line),
        })))
    }

    /// Starts the first thread, which keeps the capabilities that this one has now.
    pub fn start(&'static self, copy: &ForkedChild) -> Result<()> {
        copy.spawn_vital(workers::STACK, || self.serve_from_the_start())
    }

    /// Readable while a call waits.
    pub fn calls(&self) -> Option<BorrowedFd<'_>> {
        self.listener.get().map(AsFd::as_fd)
    }

    /// Puts this thread and its future children under `filter`. It must share the init's descriptors.
    pub fn attach(&self, filter: &[Instruction]) -> Result<()> {
        self.listener.set(Listener::install(filter)?).map_err(|_| Errno::EXIST)
    }

    /// With every process of the jail gone.
    pub fn finish(&'static self) {
        git::settle_at_the_end(self);
    }

    fn listener(&self) -> &Listener {
        self.listener.wait()
    }

    /// Makes the call, beside others unless it turns out that it must happen alone.
    fn carry_out(&'static self, caller: &Caller, request: &Request) -> Result<Answer> {
        git::settle(self);
        let shared = self.names.read().unwrap_or_else(PoisonError::into_inner);
        let mut answer = dispatch(caller, request);
        drop(shared);
        if matches!(answer, Err(caller::NOT_ALONE)) {
            let _alone = self.names.write().unwrap_or_else(PoisonError::into_inner);
            answer = dispatch(&Caller { is_alone: true, ..*caller }, request);
        }
        if let Err(Errno::NOENT | Errno::ACCESS | Errno::ROFS | Errno::BUSY) = answer {
            self.reporter.failed(caller, request);
        }
        match (request, answer) {
            // The kernel has the last word on these. Of an `execve`, only a denial is ours.
            (Request::Look { .. }, _) | (Request::Execute { .. }, Err(Errno::NOENT)) => Ok(Answer::Proceed),
            (_, answer) => answer,
        }
    }
}

fn dispatch(caller: &Caller, request: &Request) -> Result<Answer> {
    match request {
        Request::Open(open) => opening::open(caller, open),
        Request::Execute { at } => opening::execute(caller, at),
        Request::Look { at } => opening::look(caller, at),
        Request::Make { at, what } => naming::make(caller, at, what),
        Request::Link { from, to, follow } => naming::link(caller, from, to, *follow),
        Request::Remove { at, flags } => naming::remove(caller, at, *flags),
        Request::Rename { from, to, flags } => renaming::rename(caller, from, to, *flags),
        Request::Change { subject, how } => attributes::change(caller, subject, how),
        Request::Close { number } => git::before_closing(caller, *number),
        Request::Stat { number } => git::before_stat(caller, *number),
        Request::Bind { socket, address } => sockets::bind(caller, *socket, address),
        Request::Connect { socket, address } => sockets::connect(caller, *socket, address),
    }
}

/// A panic ends the init, so no lock is ever found poisoned.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn errno(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}
