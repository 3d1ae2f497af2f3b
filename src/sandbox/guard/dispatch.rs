//! Passes each call to its handler, and reports those that the policy made fail.

use std::sync::PoisonError;

use rustix::io::{Errno, Result};

use super::calling_thread::{CallingThread, NEEDS_EXCLUSIVE};
use super::git::drafts;
use super::syscall::{CallReply, Syscall};
use super::{attributes, entries, opening, refusals, renaming, sockets};

/// Copies the call's arguments, unless it is one that the seccomp filter passes on only to have it reported.
pub(super) fn read(caller: &CallingThread) -> Result<Syscall> {
    let guard = caller.guard;
    if let Some((name, errno)) = guard.spec.refusals.judge(caller.call.number, &caller.call.arguments) {
        refusals::report_call(caller, name);
        return Err(errno);
    }
    caller.if_still_waiting(Syscall::read(caller))
}

/// Makes the call, in parallel with others unless it turns out to need the exclusive lock.
pub(super) fn emulate(caller: &CallingThread, syscall: &Syscall) -> Result<CallReply> {
    drafts::check_closed(caller.guard);
    let shared = caller.guard.names.read().unwrap_or_else(PoisonError::into_inner);
    let mut reply = dispatch(caller, syscall);
    drop(shared);
    if matches!(reply, Err(NEEDS_EXCLUSIVE)) {
        let _exclusive = caller.guard.lock_exclusive();
        reply = dispatch(&CallingThread { is_exclusive: true, ..*caller }, syscall);
    }
    if let Err(errno @ (Errno::NOENT | Errno::ACCESS | Errno::ROFS | Errno::BUSY)) = reply {
        refusals::report_paths(caller, syscall, errno);
    }
    match (syscall, reply) {
        // The kernel decides these. Of an `execve`, only a denial is ours.
        (Syscall::Probe { .. }, _) | (Syscall::Execute { .. }, Err(Errno::NOENT)) => Ok(CallReply::Continue),
        (_, reply) => reply,
    }
}

fn dispatch(caller: &CallingThread, syscall: &Syscall) -> Result<CallReply> {
    match syscall {
        Syscall::Open(open) => opening::open(caller, open),
        Syscall::Execute { at } => opening::execute(caller, at),
        Syscall::Probe { at } => opening::probe(caller, at),
        Syscall::Make { at, what } => entries::make(caller, at, what),
        Syscall::Link { from, to, follow } => entries::link(caller, from, to, *follow),
        Syscall::Remove { at, flags } => entries::remove(caller, at, *flags),
        Syscall::Rename { from, to, flags } => renaming::rename(caller, from, to, *flags),
        Syscall::Change { subject, how } => attributes::change(caller, subject, how),
        Syscall::Close { number } => drafts::before_closing(caller, *number),
        Syscall::Stat { number } => drafts::before_stat(caller, *number),
        Syscall::Bind { socket, address } => sockets::bind(caller, *socket, address),
        Syscall::Connect { socket, address } => sockets::connect(caller, *socket, address),
    }
}
