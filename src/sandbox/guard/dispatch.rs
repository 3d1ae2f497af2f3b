//! Passes each call to its handler, and reports those that the policy made fail.

use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use rustix::fs::OFlags;
use rustix::io::{Errno, Result};

use super::asking::Asking;
use super::calling_thread::{CallingThread, NEEDS_EXCLUSIVE};
use super::git::drafts;
use super::syscall::{AttrChange, CallReply, FileArg, NewFile, OpenArgs, PathArg, Syscall};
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

/// Makes the call, after any approval that it waits for.
pub(super) fn emulate(caller: &CallingThread, syscall: &Syscall) -> Result<CallReply> {
    let Some(mut asking) = Asking::for_call(caller, syscall) else { return carry_out(caller, syscall) };
    if asking.advance(caller)? {
        return carry_out_approved(caller, syscall, asking.made);
    }
    let syscall = syscall.clone();
    Ok(CallReply::Deferred(Box::new(move |caller| {
        asking.wait(caller)?;
        match carry_out_approved(caller, &syscall, asking.made)? {
            CallReply::Deferred(work) => work(caller),
            reply => Ok(reply),
        }
    })))
}

/// `made` is the entry that the call was to make. It had to exist in order to be mounted.
fn carry_out_approved(caller: &CallingThread, syscall: &Syscall, made: Option<PathBuf>) -> Result<CallReply> {
    let (path, reply, mode) = match (made, syscall) {
        (Some(path), Syscall::Make { what: NewFile::Dir(mode), .. }) => (path, CallReply::Done, *mode),
        (Some(path), Syscall::Open(open)) => {
            let reopen = Syscall::Open(OpenArgs { flags: open.flags - OFlags::EXCL, ..open.clone() });
            (path, carry_out(caller, &reopen)?, open.mode)
        }
        _ => return carry_out(caller, syscall),
    };
    let at = PathArg { dir: libc::AT_FDCWD, path: path.into_os_string().into_vec(), may_be_empty: false };
    let how = AttrChange::Mode(mode - caller.umask()?);
    carry_out(caller, &Syscall::Change { subject: FileArg::Path { at, follow: true }, how })?;
    Ok(reply)
}

/// In parallel with other calls, unless it turns out to need the exclusive lock.
fn carry_out(caller: &CallingThread, syscall: &Syscall) -> Result<CallReply> {
    drafts::check_closed(caller.guard);
    let shared = caller.guard.lock_shared();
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
        Syscall::Probe { at, follow } => opening::probe(caller, at, *follow),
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
