//! Gets each call carried out once, and its result to its caller.
//!
//! Before Linux 5.19 a signal interrupts a call that we are at work on, and the call then comes again.
//! So the calls of one thread are handled one at a time, and a result that was not delivered is kept
//! for the repeat.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Mutex;

use rustix::fs::{self, OFlags};
use rustix::io::{Errno, Result};

use super::caller::Caller;
use super::calls::{DRAFT_DESCRIPTORS, Request};
use super::{Guard, git, lock, opening, workers};
use crate::sys::seccomp::Call;

/// How many other calls a signal handler may make before the repeat.
const MAX_CALLS_BETWEEN: u32 = 32;
/// Beyond this many threads, the results of those that have ended are dropped.
const MAX_THREADS: usize = 256;

/// How a call ends.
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

/// By thread.
#[derive(Default)]
pub(super) struct Deliveries(Mutex<HashMap<i32, Thread>>);

#[derive(Default)]
struct Thread {
    is_busy: bool,
    /// The call that came while it was busy.
    next: Option<Call>,
    kept: Vec<Kept>,
}

struct Kept {
    request: Request,
    answer: Answer,
    calls_since: u32,
}

impl Guard {
    pub(super) fn handle(&'static self, call: Call) {
        let mut threads = lock(&self.deliveries.0);
        let thread = threads.entry(call.thread).or_default();
        if std::mem::replace(&mut thread.is_busy, true) {
            thread.next = Some(call);
            return;
        }
        drop(threads);
        self.handle_in_turn(Some(call));
    }

    /// Handles `next`, and each call that its thread makes meanwhile.
    fn handle_in_turn(&'static self, mut next: Option<Call>) {
        while let Some(call) = next {
            let caller = Caller { guard: self, call, is_alone: false };
            match self.read(&caller) {
                Err(errno) => drop(self.listener().answer(&call, Some(Err(errno)))),
                Ok(request) => {
                    match self.kept_for(&caller, &request).map_or_else(|| self.carry_out(&caller, &request), Ok) {
                        Ok(Answer::Later(work)) => {
                            let finish = move || {
                                self.deliver(&caller, request, work(&caller));
                                self.handle_in_turn(self.next_of(call.thread));
                            };
                            match workers::spawn(finish) {
                                Ok(()) => return,
                                Err(errno) => drop(self.listener().answer(&call, Some(Err(errno)))),
                            }
                        }
                        answer => self.deliver(&caller, request, answer),
                    }
                }
            }
            next = self.next_of(call.thread);
        }
    }

    fn read(&self, caller: &Caller) -> Result<Request> {
        if let Some((name, errno)) = self.plan.refusals.judge(caller.call.number, &caller.call.arguments) {
            self.reporter.refused_call(self, name);
            return Err(errno);
        }
        caller.if_still_waiting(Request::read(caller))
    }

    /// The thread's next call. With none, it is no longer busy.
    fn next_of(&self, id: i32) -> Option<Call> {
        let mut threads = lock(&self.deliveries.0);
        let thread = threads.get_mut(&id)?;
        let next = thread.next.take();
        thread.is_busy = next.is_some();
        if !thread.is_busy && thread.kept.is_empty() {
            threads.remove(&id);
        }
        next
    }

    /// The result of this very request, if it was carried out and is still as we left it.
    fn kept_for(&self, caller: &Caller, request: &Request) -> Option<Answer> {
        let mut threads = lock(&self.deliveries.0);
        let kept = &mut threads.get_mut(&caller.call.thread)?.kept;
        if let Some(index) = kept.iter().position(|kept| kept.request == *request) {
            let answer = kept.remove(index).answer;
            return Some(answer).filter(|answer| !matches!(answer, Answer::Given(number) if !caller.has_open(*number)));
        }
        kept.retain_mut(|kept| {
            kept.calls_since += 1;
            kept.calls_since <= MAX_CALLS_BETWEEN && !kept.request.shares_a_path_with(request)
        });
        None
    }

    fn deliver(&'static self, caller: &Caller, request: Request, answer: Result<Answer>) {
        let answer = match answer {
            Ok(Answer::Opened(opened)) => self.give(caller, opened),
            answer => answer,
        };
        let result = match &answer {
            Ok(Answer::Done) => Some(Ok(0)),
            Ok(Answer::Given(number)) => Some(Ok((*number).into())),
            Ok(Answer::Proceed) => None,
            Ok(Answer::Opened(_) | Answer::Later(_)) => Some(Err(Errno::INTR)),
            Err(errno) => Some(Err(*errno)),
        };
        let is_delivered = self.listener().answer(&caller.call, result).is_ok();
        if let (false, Ok(answer @ (Answer::Done | Answer::Given(_) | Answer::Opened(_)))) = (is_delivered, answer) {
            self.keep(caller.call.thread, Kept { request, answer, calls_since: 0 });
        }
    }

    /// Our own copy is closed before the call ends. Otherwise a lock on the file would outlast the
    /// caller's `close`, and running the file could fail as busy.
    fn give(&'static self, caller: &Caller, opened: Opened) -> Result<Answer> {
        let give = |number| self.listener().give(&caller.call, opened.file.as_fd(), opened.close_on_exec, number);
        let number = if opened.effect == Effect::Draft { free_draft_descriptor(caller) } else { None };
        let given = match give(number) {
            // It lies beyond the caller's limit.
            Err(Errno::BADF) if number.is_some() => give(None),
            given => given,
        };
        match given {
            Ok(number) => {
                if opened.effect == Effect::Truncates {
                    fs::ftruncate(&opened.file, 0)?;
                }
                Ok(Answer::Given(number))
            }
            // The caller has been interrupted.
            Err(Errno::NOENT | Errno::SRCH) => Ok(Answer::Opened(opened)),
            Err(errno) => {
                match opened.effect {
                    Effect::Created => opening::remove_created(self, &opened.file),
                    Effect::Draft => git::discard(self, &opened.file),
                    Effect::None | Effect::Truncates => {}
                }
                Err(errno)
            }
        }
    }

    fn keep(&self, thread: i32, kept: Kept) {
        // Where only a fatal signal interrupts a call, none comes again.
        if !self.listener().is_interruptible() {
            return;
        }
        let mut threads = lock(&self.deliveries.0);
        if threads.len() > MAX_THREADS {
            let is_alive = |id: &i32| fs::statat(&self.proc, id.to_string(), fs::AtFlags::empty()).is_ok();
            threads.retain(|id, thread| thread.is_busy || is_alive(id));
        }
        threads.entry(thread).or_default().kept.push(kept);
    }
}

/// None if the caller has so many open that another of its threads could take that number meanwhile.
fn free_draft_descriptor(caller: &Caller) -> Option<i32> {
    if caller.has_open(DRAFT_DESCRIPTORS.start - 1) {
        return None;
    }
    DRAFT_DESCRIPTORS.rev().find(|number| !caller.has_open(*number))
}
