//! Holds the rules on names while the host and the jail change the files.
//!
//! The guard is a few threads of the jail's init, with the jail's view, user and Landlock rules.
//! seccomp hands it the calls concerned. It copies a path once, resolves it, checks the resolved
//! name and makes the call itself, so nothing that the caller changes afterwards counts.
#![forbid(unsafe_code)]

mod caller;
pub(crate) mod calls;
mod lookup;
mod naming;
mod opening;
mod shortcut;
mod sockets;
mod witness;

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock, mpsc};

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::thread::UnshareFlags;

pub(crate) use witness::Seen;

use crate::line::Line;
use crate::plan::GuardPlan;
use crate::policy::{Access, Operation};
use crate::sys::process::{self, Copy};
use crate::sys::seccomp::{self, Call, Instruction, Listener};
use caller::Caller;
use calls::Request;

const STACK: usize = 256 << 10;

/// What the guard's threads share.
struct Guard {
    plan: Arc<GuardPlan>,
    listener: OnceLock<Listener>,
    /// The jail's `/proc`, and our own `fd` in it.
    proc: OwnedFd,
    own_files: OwnedFd,
    /// A rename changes what other names mean, so it happens alone.
    names: RwLock<()>,
    sockets: sockets::Made,
    witness: Option<witness::Witness>,
    /// By thread, a call that was done when a signal interrupted it. Before Linux 5.19 it then comes again.
    undelivered: Mutex<HashMap<i32, Call>>,
}

/// How a call ends.
enum Answer {
    Done,
    Opened(OwnedFd, OFlags),
    /// The kernel carries it out. Only for calls that the guard merely watches.
    Proceed,
    /// It may take long, so it gets a thread of its own.
    Later(Work),
}

type Work = Box<dyn FnOnce(&Caller) -> Result<Answer> + Send>;

/// Starts the threads, which keep the capabilities that this one has now, and then puts this
/// thread and its future children under `filter`.
pub(crate) fn start(copy: &Copy, plan: &Arc<GuardPlan>, line: Option<Line>, filter: &[Instruction]) -> Result<()> {
    let open = |path| rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    let guard = Arc::new(Guard {
        plan: plan.clone(),
        listener: OnceLock::new(),
        proc: open(c"/proc")?,
        own_files: open(c"/proc/self/fd")?,
        names: RwLock::default(),
        sockets: sockets::Made::default(),
        witness: line.map(witness::Witness::new),
        undelivered: Mutex::default(),
    });
    let (ready, prepared) = mpsc::channel();
    for _ in 0..plan.threads {
        let (guard, ready) = (guard.clone(), ready.clone());
        copy.spawn_vital(STACK, move || {
            // Each thread takes on its caller's umask and directory.
            let _ =
                ready.send(process::unshare(UnshareFlags::FS).and_then(|()| seccomp::install(&guard.plan.own_filter)));
            guard.serve();
        })?;
    }
    prepared.iter().take(plan.threads).collect::<Result<()>>()?;
    guard.listener.set(Listener::install(filter)?).map_err(|_| Errno::EXIST)
}

impl Guard {
    fn serve(self: &Arc<Self>) {
        loop {
            match self.listener.wait().receive() {
                Ok(call) => self.finish(call, self.handle(&Caller { guard: self, call })),
                Err(Errno::NOENT) => {}
                Err(_) => return,
            }
        }
    }

    fn handle(&self, caller: &Caller) -> Result<Answer> {
        let call = caller.call;
        if let Some((name, errno)) = self.plan.refusals.judge(call.number, &call.arguments) {
            self.witness.iter().for_each(|witness| witness.refused_call(name));
            return Err(errno);
        }
        let earlier = self.undelivered.lock().unwrap_or_else(PoisonError::into_inner).remove(&call.thread);
        if earlier.is_some_and(|earlier| (earlier.number, earlier.arguments) == (call.number, call.arguments)) {
            return Ok(Answer::Done);
        }
        let request = Request::read(caller)?;
        let answer = match &request {
            Request::Open { at, flags, mode } => opening::open(caller, at, *flags, *mode),
            Request::Execute { at } => opening::execute(caller, at),
            Request::Look { at } => opening::look(caller, at),
            Request::Make { at, what } => naming::make(caller, at, what),
            Request::Link { from, to, follow } => naming::link(caller, from, to, *follow),
            Request::Rename { from, to, flags } => naming::rename(caller, from, to, *flags),
            Request::Change { at, how } => naming::change(caller, at, how),
            Request::Bind { socket, address } => sockets::bind(caller, *socket, address),
            Request::Connect { socket, address } => sockets::connect(caller, *socket, address),
        };
        if let (Some(witness), Err(Errno::NOENT | Errno::ACCESS | Errno::ROFS | Errno::BUSY)) = (&self.witness, &answer)
        {
            witness.failed(caller, &request);
        }
        match (&request, answer) {
            // The kernel has the last word on these. Of an `execve`, only a denial is ours.
            (Request::Look { .. }, _) | (Request::Execute { .. }, Err(Errno::NOENT)) => Ok(Answer::Proceed),
            (_, answer) => answer,
        }
    }

    fn finish(self: &Arc<Self>, call: Call, answer: Result<Answer>) {
        let listener = self.listener.wait();
        let result = match answer {
            Ok(Answer::Later(work)) => {
                let guard = self.clone();
                let thread = std::thread::Builder::new().stack_size(STACK);
                match thread.spawn(move || guard.finish(call, work(&Caller { guard: &guard, call }))) {
                    Ok(_) => return,
                    Err(_) => Some(Err(Errno::AGAIN)),
                }
            }
            Ok(Answer::Opened(file, flags)) => {
                // Our copy of a written file must be closed first, or running it could fail as busy.
                let at_once = !flags.intersects(OFlags::ACCMODE);
                match listener.give(&call, file.as_fd(), flags.contains(OFlags::CLOEXEC), at_once) {
                    Ok(_) if at_once => return,
                    given => Some(given),
                }
            }
            Ok(Answer::Done) => Some(Ok(0)),
            Ok(Answer::Proceed) => None,
            Err(errno) => Some(Err(errno)),
        };
        if let (Err(Errno::NOENT), Some(Ok(0))) = (listener.answer(&call, result), result) {
            self.undelivered.lock().unwrap_or_else(PoisonError::into_inner).insert(call.thread, call);
        }
    }

    /// Fails as the mounts would have, had they been there.
    fn permit(&self, operation: Operation, path: &Path) -> Result<()> {
        match self.plan.rules.bars(operation, path) {
            None => Ok(()),
            Some(Access::Deny) => Err(Errno::ACCESS),
            Some(_) => Err(Errno::ROFS),
        }
    }
}
