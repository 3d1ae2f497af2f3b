//! Passes each call to its handler, and reports those that the policy made fail.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::PoisonError;

use rustix::io::{Errno, Result};

use super::calling_thread::{CallingThread, NEEDS_EXCLUSIVE};
use super::git::drafts;
use super::reporter::GuardMessage;
use super::syscall::{CallReply, PathArg, Syscall};
use super::{attributes, entries, opening, renaming, sockets};
use crate::rules::{Access, Operation};
use crate::sandbox::spec::Watching;

/// Copies the call's arguments, unless it is one that the seccomp filter passes on only to have it reported.
pub(super) fn read(caller: &CallingThread) -> Result<Syscall> {
    let guard = caller.guard;
    if let Some((name, errno)) = guard.spec.refusals.judge(caller.call.number, &caller.call.arguments) {
        if guard.spec.watching > Watching::Hosts && guard.reporter.is_new(None, name.into()) {
            guard.reporter.send(&GuardMessage::Call(name.to_owned()));
        }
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
    if let Err(Errno::NOENT | Errno::ACCESS | Errno::ROFS | Errno::BUSY) = reply {
        report_failure(caller, syscall);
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

/// A call has failed, perhaps because of the policy.
fn report_failure(caller: &CallingThread, syscall: &Syscall) {
    if caller.guard.spec.watching == Watching::Hosts {
        return;
    }
    let (operation, only_looked) = match syscall {
        Syscall::Open(open) if !open.writes() && !open.creates() => (Operation::Read, false),
        Syscall::Execute { .. } => (Operation::Read, false),
        Syscall::Probe { .. } => (Operation::Read, true),
        _ => (Operation::Write, false),
    };
    for at in syscall.paths() {
        let _ = report_path(caller, at, operation, only_looked);
    }
}

fn report_path(caller: &CallingThread, at: &PathArg, operation: Operation, only_looked: bool) -> Result<()> {
    let base =
        if at.path.starts_with(b"/") { PathBuf::new() } else { caller.guard.path_of(caller.open_path(at.dir)?)? };
    let path = base.join(OsStr::from_bytes(&at.path));
    if !path.is_absolute() || !caller.guard.reporter.is_new(Some((operation, only_looked)), path.clone()) {
        return Ok(());
    }
    let decision = caller.guard.spec.rules.decide(operation, &path);
    let rule = decision.rule.as_ref().map(|(_, rule)| rule);
    // A deny or a protection is deliberate, and system directories are not meant to be written.
    let grantable =
        rule.is_none_or(|rule| rule.access == Access::Private || rule.access == Access::Read && !rule.is_public());
    let (rule, path) = (decision.to_string(), decision.path.into());
    if !decision.allowed {
        caller.guard.reporter.send(&GuardMessage::Path { path, operation, rule, grantable, only_looked });
    }
    Ok(())
}
