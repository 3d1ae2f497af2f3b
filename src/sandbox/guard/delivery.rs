//! Makes each call exactly once, and delivers its result to its caller.
//!
//! A signal can interrupt a call that we are at work on, and the call then comes again. So the calls
//! of one thread are handled one at a time, and their results are kept for a restart.

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::sync::Mutex;

use rustix::fs;
use rustix::io::{Errno, Result};

use super::calling_thread::CallingThread;
use super::git::drafts;
use super::restarts::{Interruptions, Restarts};
use super::state::GuardState;
use super::syscall::{CallReply, OpenEffect, OpenedFile, Syscall};
use super::{dispatch, opening};
use crate::sandbox::seccomp::trapped::DRAFT_DESCRIPTORS;
use crate::sys::seccomp::Call;
use crate::util::sync::lock;

/// Beyond this many threads, the results of those that have ended are dropped.
const MAX_THREADS: usize = 100;

pub(super) struct Deliveries {
    guard: &'static GuardState,
    threads: Mutex<HashMap<i32, ThreadState>>,
    interruptions: Interruptions,
}

enum ThreadState {
    /// With the call that it has made since.
    Busy(Option<Call>),
    Idle(Restarts),
}

impl Deliveries {
    pub fn new(guard: &'static GuardState) -> Self {
        Self { guard, threads: Mutex::default(), interruptions: Interruptions::default() }
    }

    pub fn handle(&'static self, call: Call) {
        self.interruptions.note_received(&call);
        let mut threads = lock(&self.threads);
        let restarts = match threads.insert(call.thread, ThreadState::Busy(None)) {
            Some(ThreadState::Busy(_)) => return drop(threads.insert(call.thread, ThreadState::Busy(Some(call)))),
            Some(ThreadState::Idle(restarts)) => restarts,
            None => Restarts::default(),
        };
        drop(threads);
        self.handle_in_turn(Some((call, restarts)));
    }

    /// Handles `next`, and each call that its thread makes meanwhile.
    fn handle_in_turn(&'static self, mut next: Option<(Call, Restarts)>) {
        while let Some((call, mut restarts)) = next {
            let caller = CallingThread { guard: self.guard, call, is_exclusive: false };
            let syscall = match dispatch::read(&caller) {
                Ok(syscall) => syscall,
                Err(errno) => {
                    self.answer(&call, Some(Err(errno)));
                    next = self.next_of(call.thread, restarts);
                    continue;
                }
            };
            let may_restart = self.guard.listener().may_restart();
            let kept = if may_restart { restarts.kept_reply(&caller, &syscall, &self.interruptions) } else { None };
            next = match kept.unwrap_or_else(|| dispatch::emulate(&caller, &syscall)) {
                Ok(CallReply::Deferred(work)) => {
                    let finish = move || {
                        self.deliver(&caller, syscall, work(&caller), &mut restarts);
                        self.handle_in_turn(self.next_of(call.thread, restarts));
                    };
                    let Err(errno) = self.guard.spawn(finish) else { return };
                    self.answer(&call, Some(Err(errno)));
                    self.next_of(call.thread, Restarts::default())
                }
                reply => {
                    self.deliver(&caller, syscall, reply, &mut restarts);
                    self.next_of(call.thread, restarts)
                }
            };
        }
    }

    /// The thread's next call. With none, it is no longer busy.
    fn next_of(&self, id: i32, restarts: Restarts) -> Option<(Call, Restarts)> {
        let mut threads = lock(&self.threads);
        if let Some(ThreadState::Busy(next)) = threads.get_mut(&id)
            && let Some(call) = next.take()
        {
            return Some((call, restarts));
        }
        threads.insert(id, ThreadState::Idle(restarts));
        if threads.len() > MAX_THREADS && threads.len().is_power_of_two() {
            let is_alive = |id: &i32| fs::statat(&self.guard.proc, id.to_string(), fs::AtFlags::empty()).is_ok();
            threads.retain(|id, thread| matches!(thread, ThreadState::Busy(_)) || is_alive(id));
        }
        None
    }

    /// Returns whether the caller still waited.
    fn answer(&self, call: &Call, result: Option<Result<i64>>) -> bool {
        self.guard.listener().answer(call, result).inspect_err(|_| self.interruptions.note()).is_ok()
    }

    fn deliver(
        &'static self,
        caller: &CallingThread,
        syscall: Syscall,
        reply: Result<CallReply>,
        restarts: &mut Restarts,
    ) {
        let reply = match reply {
            Ok(CallReply::Opened(opened)) => self.add_fd(caller, opened),
            reply => reply,
        };
        let result = match &reply {
            Ok(CallReply::Done) => Some(Ok(0)),
            Ok(CallReply::FdAdded(number)) => Some(Ok((*number).into())),
            Ok(CallReply::Continue) => None,
            Ok(CallReply::Opened(_) | CallReply::Deferred(_)) => Some(Err(Errno::INTR)),
            Err(errno) => Some(Err(*errno)),
        };
        let is_delivered = self.answer(&caller.call, result);
        match reply {
            Ok(CallReply::Continue) | Err(Errno::INTR) => {}
            Ok(reply) if is_delivered => restarts.keep_delivered(caller.call, syscall, reply),
            // A file must not stay open for a caller that has been killed.
            reply if !is_delivered && caller.is_alive() => restarts.keep_undelivered(syscall, reply),
            _ => {}
        }
    }

    /// Our own copy is closed before the call ends. Otherwise a lock on the file would outlast the
    /// caller's `close`, and running the file could fail as busy.
    fn add_fd(&'static self, caller: &CallingThread, opened: OpenedFile) -> Result<CallReply> {
        let give = |number| self.guard.listener().give(&caller.call, opened.file.as_fd(), opened.close_on_exec, number);
        let number = if opened.effect == OpenEffect::Draft { free_draft_descriptor(caller) } else { None };
        let given = match give(number) {
            // It is beyond the caller's limit.
            Err(Errno::BADF) if number.is_some() => give(None),
            given => given,
        };
        match given {
            Ok(number) => {
                if opened.effect == OpenEffect::Truncates {
                    fs::ftruncate(&opened.file, 0)?;
                }
                Ok(CallReply::FdAdded(number))
            }
            // The caller has been interrupted.
            Err(Errno::NOENT | Errno::SRCH) => Ok(CallReply::Opened(opened)),
            Err(errno) => {
                match opened.effect {
                    OpenEffect::Created => opening::remove_created(self.guard, &opened.file),
                    OpenEffect::Draft => drafts::discard(self.guard, &opened.file),
                    OpenEffect::None | OpenEffect::Truncates => {}
                }
                Err(errno)
            }
        }
    }
}

/// None if the caller has so many open that another of its threads could take that number meanwhile.
fn free_draft_descriptor(caller: &CallingThread) -> Option<i32> {
    if caller.has_open(DRAFT_DESCRIPTORS.start - 1) {
        return None;
    }
    DRAFT_DESCRIPTORS.rev().find(|number| !caller.has_open(*number))
}
