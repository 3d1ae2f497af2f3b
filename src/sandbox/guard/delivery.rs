//! Gets each call carried out once, and its result to its caller.
//!
//! A signal can interrupt a call that we are at work on, and the call then comes again. So the calls
//! of one thread are handled one at a time, and their results are kept for a repeat.

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::sync::Mutex;

use rustix::fs;
use rustix::io::{Errno, Result};

use super::answer::{Answer, Effect, Opened};
use super::caller::Caller;
use super::calls::Request;
use super::repeats::{Interruptions, Repeats};
use super::{dispatch, git::drafts, opening, state::GuardState, trapped::DRAFT_DESCRIPTORS, util::lock};
use crate::sys::seccomp::Call;

/// Beyond this many threads, the results of those that have ended are dropped.
const MAX_THREADS: usize = 100;

pub(super) struct Deliveries {
    guard: &'static GuardState,
    threads: Mutex<HashMap<i32, Thread>>,
    interruptions: Interruptions,
}

enum Thread {
    /// With the call that it has made since.
    Busy(Option<Call>),
    Idle(Repeats),
}

impl Deliveries {
    pub fn new(guard: &'static GuardState) -> Self {
        Self { guard, threads: Mutex::default(), interruptions: Interruptions::default() }
    }

    pub fn handle(&'static self, call: Call) {
        self.interruptions.note_received(&call);
        let mut threads = lock(&self.threads);
        let repeats = match threads.insert(call.thread, Thread::Busy(None)) {
            Some(Thread::Busy(_)) => return drop(threads.insert(call.thread, Thread::Busy(Some(call)))),
            Some(Thread::Idle(repeats)) => repeats,
            None => Repeats::default(),
        };
        drop(threads);
        self.handle_in_turn(Some((call, repeats)));
    }

    /// Handles `next`, and each call that its thread makes meanwhile.
    fn handle_in_turn(&'static self, mut next: Option<(Call, Repeats)>) {
        while let Some((call, mut repeats)) = next {
            let caller = Caller { guard: self.guard, call, is_alone: false };
            let request = match dispatch::read(&caller) {
                Ok(request) => request,
                Err(errno) => {
                    self.answer(&call, Some(Err(errno)));
                    next = self.next_of(call.thread, repeats);
                    continue;
                }
            };
            let may_repeat = self.guard.listener().may_restart();
            let kept = if may_repeat { repeats.answer_to(&caller, &request, &self.interruptions) } else { None };
            next = match kept.unwrap_or_else(|| dispatch::emulate(&caller, &request)) {
                Ok(Answer::Later(work)) => {
                    let finish = move || {
                        self.deliver(&caller, request, work(&caller), &mut repeats);
                        self.handle_in_turn(self.next_of(call.thread, repeats));
                    };
                    let Err(errno) = self.guard.spawn(finish) else { return };
                    self.answer(&call, Some(Err(errno)));
                    self.next_of(call.thread, Repeats::default())
                }
                answer => {
                    self.deliver(&caller, request, answer, &mut repeats);
                    self.next_of(call.thread, repeats)
                }
            };
        }
    }

    /// The thread's next call. With none, it is no longer busy.
    fn next_of(&self, id: i32, repeats: Repeats) -> Option<(Call, Repeats)> {
        let mut threads = lock(&self.threads);
        if let Some(Thread::Busy(next)) = threads.get_mut(&id)
            && let Some(call) = next.take()
        {
            return Some((call, repeats));
        }
        threads.insert(id, Thread::Idle(repeats));
        if threads.len() > MAX_THREADS && threads.len().is_power_of_two() {
            let is_alive = |id: &i32| fs::statat(&self.guard.proc, id.to_string(), fs::AtFlags::empty()).is_ok();
            threads.retain(|id, thread| matches!(thread, Thread::Busy(_)) || is_alive(id));
        }
        None
    }

    /// Returns whether the caller still waited.
    fn answer(&self, call: &Call, result: Option<Result<i64>>) -> bool {
        self.guard.listener().answer(call, result).inspect_err(|_| self.interruptions.note()).is_ok()
    }

    fn deliver(&'static self, caller: &Caller, request: Request, answer: Result<Answer>, repeats: &mut Repeats) {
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
        let is_delivered = self.answer(&caller.call, result);
        match answer {
            Ok(Answer::Proceed) | Err(Errno::INTR) => {}
            Ok(answer) if is_delivered => repeats.keep_delivered(caller.call, request, answer),
            // A file must not stay open for a caller that has been killed.
            answer if !is_delivered && caller.is_alive() => repeats.keep_undelivered(request, answer),
            _ => {}
        }
    }

    /// Our own copy is closed before the call ends. Otherwise a lock on the file would outlast the
    /// caller's `close`, and running the file could fail as busy.
    fn give(&'static self, caller: &Caller, opened: Opened) -> Result<Answer> {
        let give = |number| self.guard.listener().give(&caller.call, opened.file.as_fd(), opened.close_on_exec, number);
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
                    Effect::Created => opening::remove_created(self.guard, &opened.file),
                    Effect::Draft => drafts::discard(self.guard, &opened.file),
                    Effect::None | Effect::Truncates => {}
                }
                Err(errno)
            }
        }
    }
}

/// None if the caller has so many open that another of its threads could take that number meanwhile.
fn free_draft_descriptor(caller: &Caller) -> Option<i32> {
    if caller.has_open(DRAFT_DESCRIPTORS.start - 1) {
        return None;
    }
    DRAFT_DESCRIPTORS.rev().find(|number| !caller.has_open(*number))
}
