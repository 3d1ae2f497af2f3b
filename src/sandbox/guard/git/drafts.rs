//! Opens drafts, and checks and installs them once they are closed.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering;
use std::sync::mpsc;
use std::time::Duration;

use rustix::fs::{self, FlockOperation, MemfdFlags, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::draft::{Draft, DraftKind, MAX_LEN};
use super::{checkout, control};
use crate::rules::Restriction;
use crate::sandbox::guard::calling_thread::CallingThread;
use crate::sandbox::guard::lookup::FoundPath;
use crate::sandbox::guard::state::GuardState;
use crate::sandbox::guard::syscall::{CallReply, OpenArgs, OpenEffect};
use crate::sandbox::guard::util::file_id;
use crate::sys::result::from_io;
use crate::util::atomic_file;
use crate::util::sync::lock;

const MAX_DRAFTS: usize = 128;
/// How long the end of a command or a jail waits for its last drafts.
const TIMEOUT: Duration = Duration::from_secs(10);

/// Opens a draft in place of `found`, which is a regular file or is missing.
pub(crate) fn open(caller: &CallingThread, args: &OpenArgs, found: &FoundPath, kind: DraftKind) -> Result<CallReply> {
    let guard = caller.guard;
    let drafts = &guard.drafts;
    let mut list = lock(if kind == DraftKind::Lock { &drafts.locks } else { &drafts.open });
    if kind == DraftKind::Lock {
        list.retain(Draft::is_current);
    }
    if list.len() == MAX_DRAFTS {
        return Err(Errno::NFILE);
    }
    let (dir, name) = found.entry()?;
    let dir = dir.try_clone_to_owned().map_err(from_io)?;
    let mut content = unnamed_file(&dir, args.mode)?;
    let mut mode = fs::fstat(&content)?.st_mode;
    let mut former = found.stat;
    if let Some(stat) = former {
        // It must be writable as any file must.
        let mut existing = File::from(found.open(caller, OFlags::RDWR | OFlags::NONBLOCK, Mode::empty())?);
        if !args.flags.contains(OFlags::TRUNC) {
            std::io::copy(&mut (&mut existing).take(MAX_LEN), &mut content).map_err(from_io)?;
        }
        mode = stat.st_mode;
    }
    fs::fchmod(&content, Mode::RUSR | Mode::WUSR)?;
    let writer = guard.reopen(&content, args.flags - OFlags::CREATE - OFlags::EXCL, Mode::empty())?;
    let file = File::from(guard.reopen(&content, OFlags::RDONLY, Mode::empty())?);
    fs::fchmod(&content, Mode::from_raw_mode(mode & 0o777))?;
    // The lock goes with the writer's last descriptor.
    fs::flock(&writer, FlockOperation::NonBlockingLockExclusive)?;
    let has_placeholder = former.is_none() && kind != DraftKind::Tracked;
    if has_placeholder {
        former = Some(fs::fstat(found.open(caller, OFlags::CREATE | OFlags::EXCL, args.mode)?)?);
    }
    if kind != DraftKind::Lock {
        let waiting = file.try_clone().map_err(from_io)?;
        // With no thread to spare, it is checked at the jail's next call.
        let _ = guard.spawn(move || {
            let _ = fs::flock(waiting, FlockOperation::LockShared);
            check_closed(guard);
        });
        drafts.has_open.store(true, Ordering::SeqCst);
    }
    list.push(Draft { kind, file, dir, name, former: former.as_ref().map(file_id), has_placeholder });
    Ok(CallReply::opened(writer, args.flags, OpenEffect::Draft))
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

/// Checks the drafts that have been closed.
pub(crate) fn check_closed(guard: &GuardState) {
    let drafts = &guard.drafts;
    if !drafts.has_open.load(Ordering::SeqCst) {
        return;
    }
    let _exclusive = guard.lock_exclusive();
    let mut open = lock(&drafts.open);
    for draft in open.extract_if(.., |draft| fs::flock(&draft.file, FlockOperation::NonBlockingLockShared).is_ok()) {
        // Its writer can no longer be told, but the user has been.
        let _ = check_and_install(guard, &draft);
    }
    drafts.has_open.store(!open.is_empty(), Ordering::SeqCst);
}

/// Checks a draft as it is now, since its writer may read the file next.
pub(crate) fn before_closing(caller: &CallingThread, number: i32) -> Result<CallReply> {
    let is_due = |draft: &Draft| draft.kind == DraftKind::Control || caller.is_git();
    let Some(draft) = take(caller, number, is_due)? else { return Ok(CallReply::Continue) };
    if draft.kind == DraftKind::Tracked {
        // The rest of the checkout goes on without it.
        let _ = check_and_install(caller.guard, &draft);
    } else if check_and_install(caller.guard, &draft)? {
        // If other descriptors keep it open, it is checked again after the last.
        lock(&caller.guard.drafts.open).push(Draft { former: draft.current(), ..draft });
    }
    Ok(CallReply::Continue)
}

/// git copies a file's inode number and times to its index between the last write and the `close`. If
/// they were the draft's, it would take the installed file for a changed one. So that takes the draft's place.
pub(crate) fn before_stat(caller: &CallingThread, number: i32) -> Result<CallReply> {
    if let Some(draft) = take(caller, number, |draft| draft.kind == DraftKind::Tracked && caller.is_git())?
        && check_and_install(caller.guard, &draft) == Ok(true)
    {
        let how = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let installed = fs::openat(&draft.dir, &draft.name, how, Mode::empty())?;
        caller.guard.listener().give(&caller.call, installed.as_fd(), true, Some(number))?;
    }
    Ok(CallReply::Continue)
}

/// Removes from the open drafts the one that is the caller's descriptor `number`, if it `is_due`.
fn take(caller: &CallingThread, number: i32, is_due: impl Fn(&Draft) -> bool) -> Result<Option<Draft>> {
    let drafts = &caller.guard.drafts;
    if !drafts.has_open.load(Ordering::SeqCst) {
        return Ok(None);
    }
    let Ok(file) = caller.get_fd(number).and_then(fs::fstat) else { return Ok(None) };
    caller.require_exclusive()?;
    Ok(lock(&drafts.open).extract_if(.., |draft| draft.is(&file) && is_due(draft)).next())
}

/// Installs the draft, or says why not. Returns false if it is out of date.
fn check_and_install(guard: &GuardState, draft: &Draft) -> Result<bool> {
    let path = guard.path_of(&draft.dir).map(|dir| dir.join(&draft.name));
    // Whoever has replaced or removed the file meanwhile wins.
    let Some(path) = path.ok().filter(|_| draft.is_current()) else { return Ok(false) };
    let checked = match guard.restriction(&path) {
        Some(Restriction::Tracked(protection)) => checkout::install_draft(guard, draft, &path, &protection),
        Some(Restriction::Control(control)) => control::install_draft(guard, draft, &path, &control),
        _ => Err(Errno::STALE),
    };
    if let Err(errno) = checked {
        draft.remove_placeholder();
        if errno != Errno::ROFS {
            let why = crate::error::reason(&errno.into());
            guard.reporter.notice(format!("cannot write {}: {why}", guard.spec.for_user(&path).display()));
        }
    }
    checked.map(|()| true)
}

/// A jail can make a check block for ever, with a FIFO for an object, and must not put off its end that way,
/// nor hold up the init after each command.
pub(crate) fn check_closed_with_timeout(guard: &'static GuardState) {
    let drafts = &guard.drafts;
    if drafts.has_open.load(Ordering::SeqCst) && !drafts.is_checking.swap(true, Ordering::SeqCst) {
        let (done, ended) = mpsc::channel::<()>();
        let _ = guard.spawn(move || {
            check_closed(guard);
            drafts.is_checking.store(false, Ordering::SeqCst);
            drop(done);
        });
        // The thread may never have started.
        if ended.recv_timeout(TIMEOUT) != Err(mpsc::RecvTimeoutError::Timeout) {
            drafts.is_checking.store(false, Ordering::SeqCst);
        }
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
