//! Opens drafts, and checks and installs them once they are closed.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering;
use std::sync::mpsc;
use std::time::Duration;

use rustix::fs::{self, FlockOperation, MemfdFlags, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::draft::{Draft, MAX_LEN, Purpose};
use super::{checkout, control};
use crate::rules::Restriction;
use crate::sandbox::guard::answer::{Answer, Effect};
use crate::sandbox::guard::caller::Caller;
use crate::sandbox::guard::calls::Open;
use crate::sandbox::guard::lookup::Found;
use crate::sandbox::guard::state::GuardState;
use crate::sandbox::guard::util::{errno, identity, lock};
use crate::util::atomic_file;

const MAX_DRAFTS: usize = 128;
/// How long the end of a jail waits for its last drafts.
const TIMEOUT: Duration = Duration::from_secs(10);

/// Opens a draft in place of `found`, which is a regular file or is missing.
pub(crate) fn open(caller: &Caller, request: &Open, found: &Found, purpose: Purpose) -> Result<Answer> {
    let guard = caller.guard;
    let drafts = &guard.drafts;
    let mut list = lock(if purpose == Purpose::Lock { &drafts.locks } else { &drafts.open });
    if purpose == Purpose::Lock {
        list.retain(Draft::is_current);
    }
    if list.len() == MAX_DRAFTS {
        return Err(Errno::NFILE);
    }
    let (dir, name) = found.entry()?;
    let dir = dir.try_clone_to_owned().map_err(errno)?;
    let mut content = unnamed_file(&dir, request.mode)?;
    let mut mode = fs::fstat(&content)?.st_mode;
    let mut former = found.stat;
    if let Some(stat) = former {
        // It must be writable as any file must.
        let mut existing = File::from(found.open(caller, OFlags::RDWR | OFlags::NONBLOCK, Mode::empty())?);
        if !request.flags.contains(OFlags::TRUNC) {
            std::io::copy(&mut (&mut existing).take(MAX_LEN), &mut content).map_err(errno)?;
        }
        mode = stat.st_mode;
    }
    fs::fchmod(&content, Mode::RUSR | Mode::WUSR)?;
    let writer = guard.reopen(&content, request.flags - OFlags::CREATE - OFlags::EXCL, Mode::empty())?;
    let file = File::from(guard.reopen(&content, OFlags::RDONLY, Mode::empty())?);
    fs::fchmod(&content, Mode::from_raw_mode(mode & 0o777))?;
    // The lock goes with the writer's last descriptor.
    fs::flock(&writer, FlockOperation::NonBlockingLockExclusive)?;
    let has_placeholder = former.is_none() && purpose != Purpose::Tracked;
    if has_placeholder {
        former = Some(fs::fstat(found.open(caller, OFlags::CREATE | OFlags::EXCL, request.mode)?)?);
    }
    if purpose != Purpose::Lock {
        let waiting = file.try_clone().map_err(errno)?;
        // With no thread to spare, it is judged at the jail's next call.
        let _ = guard.spawn(move || {
            let _ = fs::flock(waiting, FlockOperation::LockShared);
            settle(guard);
        });
        drafts.has_open.store(true, Ordering::SeqCst);
    }
    list.push(Draft { purpose, file, dir, name, former: former.as_ref().map(identity), has_placeholder });
    Ok(Answer::opened(writer, request.flags, Effect::Draft))
}

/// In `dir` if its filesystem has such files, so that it counts as disk use and gets the usual mode.
fn unnamed_file(dir: &OwnedFd, mode: Mode) -> Result<File> {
    match atomic_file::create(dir, mode) {
        Err(Errno::OPNOTSUPP) => {
            let umask = rustix::process::umask(Mode::empty());
            rustix::process::umask(umask);
            let file = fs::memfd_create(c"draft", MemfdFlags::CLOEXEC)?;
            fs::fchmod(&file, mode - umask).map(|()| file.into())
        }
        created => created,
    }
}

/// Judges the drafts that have been closed.
pub(crate) fn settle(guard: &GuardState) {
    let drafts = &guard.drafts;
    if !drafts.has_open.load(Ordering::SeqCst) {
        return;
    }
    let _exclusive = guard.lock_exclusive();
    let mut open = lock(&drafts.open);
    for draft in open.extract_if(.., |draft| fs::flock(&draft.file, FlockOperation::NonBlockingLockShared).is_ok()) {
        // Its writer can no longer be told, but the user has been.
        let _ = judge(guard, &draft);
    }
    drafts.has_open.store(!open.is_empty(), Ordering::SeqCst);
}

/// Judges a draft as it is now, since its writer may read the file next.
pub(crate) fn before_closing(caller: &Caller, number: i32) -> Result<Answer> {
    let is_due = |draft: &Draft| draft.purpose == Purpose::Control || caller.is_git();
    let Some(draft) = take(caller, number, is_due)? else { return Ok(Answer::Proceed) };
    if draft.purpose == Purpose::Tracked {
        // The rest of the checkout goes on without it.
        let _ = judge(caller.guard, &draft);
    } else if judge(caller.guard, &draft)? {
        // If other descriptors keep it open, it is judged again after the last.
        lock(&caller.guard.drafts.open).push(Draft { former: draft.current(), ..draft });
    }
    Ok(Answer::Proceed)
}

/// git copies a file's inode number and times to its index between the last write and the `close`. If
/// they were the draft's, it would take the installed file for a changed one. So that takes the draft's place.
pub(crate) fn before_stat(caller: &Caller, number: i32) -> Result<Answer> {
    if let Some(draft) = take(caller, number, |draft| draft.purpose == Purpose::Tracked && caller.is_git())?
        && judge(caller.guard, &draft) == Ok(true)
    {
        let how = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let installed = fs::openat(&draft.dir, &draft.name, how, Mode::empty())?;
        caller.guard.listener().give(&caller.call, installed.as_fd(), true, Some(number))?;
    }
    Ok(Answer::Proceed)
}

/// Removes from the open drafts the one that is the caller's descriptor `number`, if it `is_due`.
fn take(caller: &Caller, number: i32, is_due: impl Fn(&Draft) -> bool) -> Result<Option<Draft>> {
    let drafts = &caller.guard.drafts;
    if !drafts.has_open.load(Ordering::SeqCst) {
        return Ok(None);
    }
    let Ok(file) = caller.file(number).and_then(fs::fstat) else { return Ok(None) };
    caller.require_alone()?;
    Ok(lock(&drafts.open).extract_if(.., |draft| draft.is(&file) && is_due(draft)).next())
}

/// Installs the draft, or says why not. Returns false if it is out of date.
fn judge(guard: &GuardState, draft: &Draft) -> Result<bool> {
    let path = guard.name_of(&draft.dir).map(|dir| dir.join(&draft.name));
    // Whoever has replaced or removed the file meanwhile has the last word.
    let Some(path) = path.ok().filter(|_| draft.is_current()) else { return Ok(false) };
    let judged = match guard.restriction(&path) {
        Some(Restriction::Tracked(protection)) => checkout::settle(guard, draft, &path, &protection),
        Some(Restriction::Control(control)) => control::settle(guard, draft, &path, &control),
        _ => Err(Errno::STALE),
    };
    if let Err(errno) = judged {
        draft.remove_placeholder();
        if errno != Errno::ROFS {
            let why = crate::error::reason(&errno.into());
            guard.reporter.notice(format!("cannot write {}: {why}", guard.plan.for_user(&path).display()));
        }
    }
    judged.map(|()| true)
}

/// A jail can make judging wait for ever, with a FIFO for an object, and must not put off its end that way.
pub(crate) fn settle_with_timeout(guard: &'static GuardState) {
    if guard.drafts.has_open.load(Ordering::SeqCst) {
        let (done, ended) = mpsc::channel::<()>();
        let _ = guard.spawn(move || {
            settle(guard);
            drop(done);
        });
        let _ = ended.recv_timeout(TIMEOUT);
    }
}

/// Drops the draft that `writer` is for, which its caller never got.
pub(crate) fn discard(guard: &GuardState, writer: &OwnedFd) {
    let _exclusive = guard.lock_exclusive();
    let Ok(written) = fs::fstat(writer) else { return };
    for list in [&guard.drafts.open, &guard.drafts.locks] {
        lock(list).extract_if(.., |draft| draft.is(&written)).for_each(|draft| draft.remove_placeholder());
    }
}
