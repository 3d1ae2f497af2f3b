//! Recognises a call that a signal has restarted after we carried it out.
//!
//! Before Linux 5.19 a signal interrupts a call that we are at work on. Our answer then fails, and we
//! keep it. Before Linux 6.17 the answer can also cross with the signal: it seems delivered, and the
//! call comes again. Only the signal's frame on the caller's stack tells that from a program that makes
//! the same call twice.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::io::Result;

use super::calling_thread::CallingThread;
use super::syscall::{CallReply, Syscall};
use crate::sys::seccomp::Call;

/// How many other calls a signal handler may make before the restart.
const MAX_CALLS_BETWEEN: u32 = 32;
/// The length of the instruction that makes a system call.
const INSTRUCTION_LEN: u64 = if cfg!(target_arch = "x86_64") { 2 } else { 4 };
const PAGE: u64 = 4096;
/// A frame holds the vector registers too, up to 11 KiB.
const FRAME_PAGES: u64 = 5;
/// The length of the registers that a frame has before the stack pointer.
const REGISTERS_LEN: usize = 8 * if cfg!(target_arch = "x86_64") { 15 } else { 31 };
/// A frame stays on the stack after its handler. For this many calls after an interruption, we note what is there.
const CALLS_TO_NOTE: u32 = 1000;

/// Counts the signals that are known to have interrupted a call.
#[derive(Default)]
pub(super) struct Interruptions {
    last_id: AtomicU64,
    count: AtomicU64,
}

impl Interruptions {
    /// Calls are numbered in order, so a gap is one that a signal interrupted before we received it.
    pub fn note_received(&self, call: &Call) {
        let last = self.last_id.swap(call.id, Relaxed);
        if last != 0 && last.wrapping_add(1) != call.id {
            self.note();
        }
    }

    pub fn note(&self) {
        self.count.fetch_add(1, Relaxed);
    }
}

/// What one thread may ask for again.
#[derive(Default)]
pub(super) struct Restarts {
    undelivered: Vec<Undelivered>,
    last_delivered: Option<(Call, Syscall, CallReply)>,
    /// The count of interruptions at its last call.
    interruptions: u64,
    calls_to_note: u32,
    stack_pointer: Option<u64>,
    /// The frame that was on the stack at its last call, and whether it was that call's own.
    last_frame: Option<(Vec<u8>, bool)>,
}

struct Undelivered {
    syscall: Syscall,
    reply: Result<CallReply>,
    calls_since: u32,
}

impl Restarts {
    pub fn keep_delivered(&mut self, call: Call, syscall: Syscall, reply: CallReply) {
        self.last_delivered = Some((call, syscall, reply));
    }

    /// An error is kept too, or a call that takes longer than the time between two signals would never end.
    pub fn keep_undelivered(&mut self, syscall: Syscall, reply: Result<CallReply>) {
        let calls_since = if reply.is_ok() { 0 } else { MAX_CALLS_BETWEEN };
        self.undelivered.push(Undelivered { syscall, reply, calls_since });
    }

    /// The answer, if `request` has been carried out already.
    pub fn kept_reply(
        &mut self,
        caller: &CallingThread,
        syscall: &Syscall,
        interruptions: &Interruptions,
    ) -> Option<Result<CallReply>> {
        let is_stale = |reply: &CallReply| matches!(reply, CallReply::FdAdded(number) if !caller.has_open(*number));
        let is_same =
            |earlier: &Call| (earlier.address, earlier.arguments) == (caller.call.address, caller.call.arguments);
        let last = self.last_delivered.take();
        let last = last.filter(|(call, earlier, reply)| is_same(call) && earlier == syscall && !is_stale(reply));
        if self.is_restarted_unseen(caller, interruptions, last.is_some()) {
            return last.map(|(.., reply)| Ok(reply));
        }
        if let Some(index) = self.undelivered.iter().position(|kept| kept.syscall == *syscall) {
            return Some(self.undelivered.remove(index).reply).filter(|reply| !reply.as_ref().is_ok_and(is_stale));
        }
        self.undelivered.retain_mut(|kept| {
            kept.calls_since += 1;
            kept.calls_since <= MAX_CALLS_BETWEEN && !kept.syscall.shares_a_path_with(syscall)
        });
        None
    }

    /// Whether a call that `is_like_the_last` has a new frame, which no known interruption explains.
    fn is_restarted_unseen(
        &mut self,
        caller: &CallingThread,
        interruptions: &Interruptions,
        is_like_the_last: bool,
    ) -> bool {
        let count = interruptions.count.load(Relaxed);
        let was_interrupted = std::mem::replace(&mut self.interruptions, count) != count;
        self.calls_to_note = if was_interrupted { CALLS_TO_NOTE } else { self.calls_to_note.saturating_sub(1) };
        self.stack_pointer = match self.stack_pointer {
            Some(known) if is_like_the_last => Some(known),
            _ if is_like_the_last || self.calls_to_note > 0 => caller.stack_pointer(),
            _ => None,
        };
        let frame = self.stack_pointer.and_then(|top| restart_frame(caller, top));
        let is_new = match (&frame, &self.last_frame) {
            (None, _) => false,
            (Some(_), None) => true,
            // Another frame for the last call would be the same as its first, so this one has only been overwritten.
            (Some(frame), Some((before, was_its_own))) => frame != before && !was_its_own,
        };
        let is_restarted = is_like_the_last && is_new && !was_interrupted;
        self.last_frame = frame.map(|frame| (frame, was_interrupted || is_restarted));
        is_restarted
    }
}

/// The registers that a signal has saved in order to restart a call at this very place. On both
/// architectures they end with the stack pointer and the instruction's address.
fn restart_frame(caller: &CallingThread, top: u64) -> Option<Vec<u8>> {
    let wanted = [top, caller.call.address.wrapping_sub(INSTRUCTION_LEN)].map(u64::to_ne_bytes);
    // The stack may end within a few pages.
    let stack = (0..FRAME_PAGES).rev().find_map(|pages| {
        let bottom = (top / PAGE).checked_sub(pages)? * PAGE;
        caller.read_bytes(bottom, (top - bottom) as usize).ok()
    });
    // Otherwise a signal may have made a frame while we read.
    let stack = caller.if_still_waiting(Ok(stack)).ok()??;
    let end = memchr::memmem::rfind(&stack, wanted.as_flattened())?;
    let registers = &stack[end.checked_sub(REGISTERS_LEN)?..end];
    let is_saved = |value: &u64| registers.as_chunks().0.contains(&value.to_ne_bytes());
    // A signal can also arrive just before the instruction, which on x86-64 copies its address to `rcx`.
    let was_executed = !cfg!(target_arch = "x86_64") || is_saved(&caller.call.address);
    (was_executed && caller.call.arguments.iter().all(is_saved)).then(|| registers.to_vec())
}
