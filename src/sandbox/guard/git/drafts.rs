//! A program that writes a checked file gets a draft: a file with no name. That is judged once it is
//! closed, or for a lock file once that is renamed. So no content has the name before it is checked.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError, mpsc};
use std::time::Duration;

use rustix::fs::{self, AtFlags, FileType, FlockOperation, MemfdFlags, Mode, OFlags, RenameFlags, Stat};
use rustix::io::{Errno, Result};

use super::{checkout, control};
use crate::rules::Restriction;
use crate::sandbox::guard::caller::Caller;
use crate::sandbox::guard::calls::Open;
use crate::sandbox::guard::delivery::{Answer, Effect};
use crate::sandbox::guard::lookup::{Found, Identity, identity};
use crate::sandbox::guard::{Guard, errno, lock};
use crate::util::atomic_file;

/// How the name starts that checked content has on the way to its own. No jail can write such a file.
const TEMPORARY: &str = ".jail-checked-";
const MAX_DRAFTS: usize = 128;
/// Of a draft, in bytes.
pub(super) const MAX_LEN: u64 = 64 << 20;
/// How long the end of a jail waits for its last drafts.
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Drafts {
    /// Those that are judged when they are closed, and whether there is any.
    open: Mutex<Vec<Draft>>,
    has_open: AtomicBool,
    locks: Mutex<Vec<Draft>>,
}

pub(super) struct Draft {
    purpose: Purpose,
    /// For reading.
    file: File,
    pub dir: OwnedFd,
    pub name: OsString,
    /// What had the name when the draft was made.
    former: Option<Identity>,
    /// The name is there only for this draft.
    has_placeholder: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// A new file shows at once, empty.
    Control,
    /// The same, and it is never installed under this name.
    Lock,
    /// A new file shows only once it is accepted.
    Tracked,
}

pub(crate) fn is_temporary(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(TEMPORARY.as_bytes()))
}

/// Opens a draft in place of `found`, which is a regular file or is missing.
pub(super) fn open(caller: &Caller, request: &Open, found: &Found, purpose: Purpose) -> Result<Answer> {
    let guard = caller.guard;
    let drafts = &guard.git.drafts;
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
pub(crate) fn settle(guard: &Guard) {
    let drafts = &guard.git.drafts;
    if !drafts.has_open.load(Ordering::SeqCst) {
        return;
    }
    let _alone = guard.names.write().unwrap_or_else(PoisonError::into_inner);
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
        lock(&caller.guard.git.drafts.open).push(Draft { former: draft.current(), ..draft });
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
    let drafts = &caller.guard.git.drafts;
    if !drafts.has_open.load(Ordering::SeqCst) {
        return Ok(None);
    }
    let Ok(file) = caller.file(number).and_then(fs::fstat) else { return Ok(None) };
    caller.require_alone()?;
    Ok(lock(&drafts.open).extract_if(.., |draft| draft.is(&file) && is_due(draft)).next())
}

/// Installs the draft, or says why not. Returns false if it is out of date.
fn judge(guard: &Guard, draft: &Draft) -> Result<bool> {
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
pub(crate) fn settle_at_the_end(guard: &'static Guard) {
    if guard.git.drafts.has_open.load(Ordering::SeqCst) {
        let (done, ended) = mpsc::channel::<()>();
        let _ = guard.spawn(move || {
            settle(guard);
            drop(done);
        });
        let _ = ended.recv_timeout(TIMEOUT);
    }
}

/// Drops the draft that `writer` is for, which its caller never got.
pub(crate) fn discard(guard: &Guard, writer: &OwnedFd) {
    let _alone = guard.names.write().unwrap_or_else(PoisonError::into_inner);
    let Ok(written) = fs::fstat(writer) else { return };
    for list in [&guard.git.drafts.open, &guard.git.drafts.locks] {
        lock(list).extract_if(.., |draft| draft.is(&written)).for_each(|draft| draft.remove_placeholder());
    }
}

impl Drafts {
    /// What was written to the lock file `stat`, if this jail made it.
    pub fn content_of_lock(&self, stat: &Stat) -> Option<Result<Vec<u8>>> {
        lock(&self.locks).iter().find(|draft| draft.former == Some(identity(stat))).map(Draft::content)
    }

    /// Its inode's number may be used again at once.
    pub fn forget_lock(&self, stat: &Stat) {
        lock(&self.locks).retain(|draft| draft.former != Some(identity(stat)));
    }
}

impl Draft {
    fn is(&self, file: &Stat) -> bool {
        fs::fstat(&self.file).is_ok_and(|own| identity(&own) == identity(file))
    }

    /// What has its name now.
    fn current(&self) -> Option<Identity> {
        fs::statat(&self.dir, &self.name, AtFlags::SYMLINK_NOFOLLOW).ok().as_ref().map(identity)
    }

    fn is_current(&self) -> bool {
        self.current() == self.former
    }

    fn remove_placeholder(&self) {
        if self.has_placeholder && self.is_current() {
            let _ = fs::unlinkat(&self.dir, &self.name, AtFlags::empty());
        }
    }

    pub fn content(&self) -> Result<Vec<u8>> {
        read(&self.file)
    }

    pub fn mode(&self) -> Result<Mode> {
        Ok(Mode::from_raw_mode(fs::fstat(&self.file)?.st_mode & 0o777))
    }
}

/// All of a regular file, from its start.
pub(super) fn read(mut file: &File) -> Result<Vec<u8>> {
    let stat = fs::fstat(file)?;
    if FileType::from_raw_mode(stat.st_mode) != FileType::RegularFile {
        return Err(Errno::INVAL);
    }
    fs::seek(file, fs::SeekFrom::Start(0))?;
    let mut content = Vec::new();
    (&mut file).take(MAX_LEN + 1).read_to_end(&mut content).map_err(errno)?;
    if content.len() as u64 > MAX_LEN { Err(Errno::FBIG) } else { Ok(content) }
}

/// Puts `content` at `name` in a new inode, which no program has open.
pub(super) fn install(dir: BorrowedFd, name: &OsStr, content: &[u8], mode: Mode, flags: RenameFlags) -> Result<()> {
    let temporary = atomic_file::random_name(TEMPORARY)?;
    let how = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(fs::openat(dir, &temporary, how, Mode::RUSR | Mode::WUSR)?);
    let written = file.write_all(content).map_err(errno).and_then(|()| fs::fchmod(&file, mode));
    // A program that is open for writing cannot be run.
    drop(file);
    let installed = written.and_then(|()| fs::renameat_with(dir, &temporary, dir, name, flags));
    if installed.is_err() {
        let _ = fs::unlinkat(dir, &temporary, AtFlags::empty());
    }
    installed
}
