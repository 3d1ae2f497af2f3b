//! Passes each call to its handler, and reports those that the policy made fail.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::PoisonError;

use rustix::io::{Errno, Result};

use super::answer::Answer;
use super::caller::{Caller, NOT_ALONE};
use super::calls::{At, Request};
use super::reporter::Report;
use super::{attributes, git::drafts, naming, opening, renaming, sockets};
use crate::plan::Watching;
use crate::rules::{Access, Operation};

/// Copies the call's arguments, unless it is one that the seccomp filter passes on only to have it reported.
pub(super) fn read(caller: &Caller) -> Result<Request> {
    let guard = caller.guard;
    if let Some((name, errno)) = guard.plan.refusals.judge(caller.call.number, &caller.call.arguments) {
        if guard.plan.watching > Watching::Hosts && guard.reporter.is_new(None, name.into()) {
            guard.reporter.send(&Report::Call(name.to_owned()));
        }
        return Err(errno);
    }
    caller.if_still_waiting(Request::read(caller))
}

/// Makes the call, in parallel with others unless it turns out to need the exclusive lock.
pub(super) fn emulate(caller: &Caller, request: &Request) -> Result<Answer> {
    drafts::settle(caller.guard);
    let shared = caller.guard.names.read().unwrap_or_else(PoisonError::into_inner);
    let mut answer = dispatch(caller, request);
    drop(shared);
    if matches!(answer, Err(NOT_ALONE)) {
        let _exclusive = caller.guard.lock_exclusive();
        answer = dispatch(&Caller { is_alone: true, ..*caller }, request);
    }
    if let Err(Errno::NOENT | Errno::ACCESS | Errno::ROFS | Errno::BUSY) = answer {
        report_failure(caller, request);
    }
    match (request, answer) {
        // The kernel decides these. Of an `execve`, only a denial is ours.
        (Request::Look { .. }, _) | (Request::Execute { .. }, Err(Errno::NOENT)) => Ok(Answer::Proceed),
        (_, answer) => answer,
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
        Request::Close { number } => drafts::before_closing(caller, *number),
        Request::Stat { number } => drafts::before_stat(caller, *number),
        Request::Bind { socket, address } => sockets::bind(caller, *socket, address),
        Request::Connect { socket, address } => sockets::connect(caller, *socket, address),
    }
}

/// A call has failed, perhaps because of the policy.
fn report_failure(caller: &Caller, request: &Request) {
    if caller.guard.plan.watching == Watching::Hosts {
        return;
    }
    let (operation, only_looked) = match request {
        Request::Open(open) if !open.writes() && !open.creates() => (Operation::Read, false),
        Request::Execute { .. } => (Operation::Read, false),
        Request::Look { .. } => (Operation::Read, true),
        _ => (Operation::Write, false),
    };
    for at in request.paths() {
        let _ = report_path(caller, at, operation, only_looked);
    }
}

fn report_path(caller: &Caller, at: &At, operation: Operation, only_looked: bool) -> Result<()> {
    let base = if at.path.starts_with(b"/") { PathBuf::new() } else { caller.guard.name_of(caller.place(at.dir)?)? };
    let path = base.join(OsStr::from_bytes(&at.path));
    if !path.is_absolute() || !caller.guard.reporter.is_new(Some((operation, only_looked)), path.clone()) {
        return Ok(());
    }
    let decision = caller.guard.plan.rules.decide(operation, &path);
    let rule = decision.rule.as_ref().map(|(_, rule)| rule);
    // A deny or a protection is meant, and the system is not there to be written.
    let grantable =
        rule.is_none_or(|rule| rule.access == Access::Private || rule.access == Access::Read && !rule.is_public());
    let (rule, path) = (decision.to_string(), decision.path.into());
    if !decision.allowed {
        caller.guard.reporter.send(&Report::Path { path, operation, rule, grantable, only_looked });
    }
    Ok(())
}
