//! Opening and running files.

use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{self, FileType, Mode, OFlags, Stat};
use rustix::io::{Errno, Result};
use rustix::pipe::{self, PipeFlags, SpliceFlags};

use super::answer::{Answer, Effect};
use super::caller::Caller;
use super::calls::{At, Open};
use super::git::{checkout, control, directories, drafts};
use super::lookup::Found;
use super::permission::Checked;
use super::{shortcut, state::GuardState, util::identity};
use crate::rules::Access;

/// How often to start over when a name changes just before we open it.
const TRIES: usize = 100;
/// How often to look for the other end of a FIFO.
const FIFO_TICK: Duration = Duration::from_millis(2);

impl Open {
    fn find(&self, caller: &Caller) -> Result<Found> {
        let has_slash = self.at.path.ends_with(b"/");
        let follow = match self.creates() {
            true => !has_slash && !self.flags.intersects(OFlags::EXCL | OFlags::NOFOLLOW),
            false => has_slash || !self.flags.contains(OFlags::NOFOLLOW),
        };
        match self.resolve.is_empty() {
            true => caller.find(&self.at, follow),
            false => caller.find_within(&self.at, follow, self.resolve),
        }
    }
}

pub(super) fn open(caller: &Caller, request: &Open) -> Result<Answer> {
    let flags = request.flags;
    if flags.contains(OFlags::PATH) {
        return open_place(caller, request);
    }
    if request.creates() || flags.contains(OFlags::TMPFILE) {
        caller.adopt_umask()?;
    }
    if request.creates() {
        if let Some(file) = shortcut::create(caller, request) {
            return Ok(Answer::opened(file, flags, Effect::Created));
        }
    } else if !request.writes()
        && let Some(file) = shortcut::read(caller, request).transpose()?
    {
        match FileType::from_raw_mode(fs::fstat(&file)?.st_mode) {
            FileType::CharacterDevice | FileType::BlockDevice => {}
            _ if flags.contains(OFlags::NONBLOCK) => return Ok(Answer::opened(file, flags, Effect::None)),
            FileType::Fifo => return Ok(Answer::Later(Box::new(move |caller| await_writer(caller, file, flags)))),
            _ => return make_blocking(file, flags),
        }
    }
    for _ in 0..TRIES {
        let found = request.find(caller)?;
        let opened = match found.stat {
            _ if request.creates() && found.must_be_dir && !found.is_dot() => return Err(Errno::ISDIR),
            Some(_) if flags.contains(OFlags::CREATE | OFlags::EXCL) => return Err(Errno::EXIST),
            Some(stat) => open_existing(caller, request, &found, &stat),
            None if request.creates() => create(caller, request, &found),
            None => return Err(Errno::NOENT),
        };
        match opened {
            Err(Errno::LOOP) if found.kind() != Some(FileType::Symlink) => {}
            Err(Errno::EXIST) if !flags.contains(OFlags::EXCL) => {}
            Err(Errno::NOENT) if request.creates() && found.stat.is_some() => {}
            opened => return opened,
        }
    }
    Err(Errno::LOOP)
}

/// seccomp cannot hand an `O_PATH` descriptor over, so `openat2` gets one for reading in its place.
/// Where there can be none, the call seems absent, and programs fall back to `openat`.
fn open_place(caller: &Caller, request: &Open) -> Result<Answer> {
    let found = request.find(caller)?;
    let kind = found.kind().ok_or(Errno::NOENT)?;
    if kind != FileType::Directory && (found.must_be_dir || request.flags.contains(OFlags::DIRECTORY)) {
        return Err(Errno::NOTDIR);
    }
    if !matches!(kind, FileType::Directory | FileType::RegularFile) || caller.may_read(&found.path).is_err() {
        return Err(Errno::NOSYS);
    }
    let file = found.open(caller, OFlags::RDONLY | OFlags::NONBLOCK, Mode::empty()).map_err(|_| Errno::NOSYS)?;
    Ok(Answer::opened(file, request.flags, Effect::None))
}

fn open_checked(caller: &Caller, request: &Open, found: &Found, checked: &Checked) -> Result<Answer> {
    let purpose = match checked {
        Checked::Tracked(protection) => checkout::may_open(caller, found, protection)?,
        Checked::Control(control) => control::may_open(caller, found, control)?,
    };
    drafts::open(caller, request, found, purpose)
}

fn create(caller: &Caller, request: &Open, found: &Found) -> Result<Answer> {
    if let Some(checked) = caller.may_change(&found.path)? {
        return open_checked(caller, request, found, &checked);
    }
    directories::may_add(caller, found, FileType::RegularFile)?;
    let file = found.open(caller, request.flags | OFlags::EXCL, request.mode)?;
    directories::confirm(caller, &found.path, true).inspect_err(|_| found.remove())?;
    Ok(Answer::opened(file, request.flags, Effect::Created))
}

fn open_existing(caller: &Caller, request: &Open, found: &Found, stat: &Stat) -> Result<Answer> {
    let (flags, kind) = (request.flags, FileType::from_raw_mode(stat.st_mode));
    if request.creates() && kind == FileType::Directory {
        return Err(Errno::ISDIR);
    }
    if !request.writes() || kind == FileType::Directory {
        // That includes `O_TMPFILE`, whose file is checked when it gets a name.
        caller.may_read(&found.path)?;
    } else if let Some(checked) = caller.may_change(&found.path)? {
        return open_checked(caller, request, found, &checked);
    }
    // What was there may go before we open it, and then must not be created unchecked.
    let how = flags - OFlags::CREATE;
    match kind {
        // `/dev/tty` would be our own terminal.
        FileType::CharacterDevice if stat.st_rdev == fs::makedev(5, 0) => {
            let terminal = format!("/dev/pts/{}", caller.terminal()?);
            let file = fs::open(terminal, how | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?;
            return Ok(Answer::opened(file, flags, Effect::None));
        }
        FileType::Fifo if found.path.is_absolute() && !found.must_be_dir && !flags.contains(OFlags::DIRECTORY) => {
            // A read-only mount does not stop this.
            let around = caller.guard.plan.rules.shown_around(&found.path);
            if flags.intersects(OFlags::ACCMODE) && around.is_some_and(|(_, rule)| rule.access != Access::Write) {
                return Err(Errno::ROFS);
            }
            if !flags.intersects(OFlags::NONBLOCK | OFlags::RDWR) {
                let fifo = found.open(caller, OFlags::PATH, Mode::empty())?;
                return Ok(Answer::Later(Box::new(move |caller| open_fifo(caller, &fifo, flags))));
            }
        }
        FileType::RegularFile if matches!(flags & OFlags::ACCMODE, OFlags::WRONLY | OFlags::RDWR) => {
            let file = found.open(caller, how - OFlags::TRUNC, Mode::empty());
            // The flag decides which of two errors the kernel gives.
            let file = file.or_else(|_| found.open(caller, how, Mode::empty()))?;
            directories::confirm(caller, &found.path, false)?;
            if flags.contains(OFlags::RDWR) {
                drop_privileges(&file)?;
            }
            let effect = if flags.contains(OFlags::TRUNC) { Effect::Truncates } else { Effect::None };
            return Ok(Answer::opened(file, flags, effect));
        }
        _ => {}
    }
    Ok(Answer::opened(found.open(caller, how, request.mode)?, flags, Effect::None))
}

/// A `write` clears a file's setuid bit and capabilities, but a change through a mapping does not.
fn drop_privileges(file: &OwnedFd) -> Result<()> {
    let is_set_id = fs::fstat(file)?.st_mode & (libc::S_ISUID | libc::S_ISGID) != 0;
    if is_set_id || fs::fgetxattr(file, c"security.capability", &mut [0; 0][..]).is_ok() {
        fs::fchown(file, None, None)?;
    }
    Ok(())
}

/// Takes back the creation of a file that its caller had no descriptor for.
pub(super) fn remove_created(guard: &GuardState, file: &OwnedFd) {
    let _exclusive = guard.lock_exclusive();
    if let (Ok(path), Ok(created)) = (guard.name_of(file), fs::fstat(file))
        && created.st_size == 0
        && fs::lstat(&path).is_ok_and(|named| identity(&named) == identity(&created))
    {
        let _ = fs::unlink(path);
    }
}

/// Waits for the other end without blocking in the kernel, where the caller's signals could not reach us.
fn open_fifo(caller: &Caller, fifo: &OwnedFd, flags: OFlags) -> Result<Answer> {
    let open = || caller.guard.reopen(fifo, (flags - OFlags::CREATE) | OFlags::NONBLOCK, Mode::empty());
    let file = loop {
        match open() {
            Err(Errno::NXIO) => wait(caller)?,
            file => break file?,
        }
    };
    if flags.contains(OFlags::WRONLY) { make_blocking(file, flags) } else { await_writer(caller, file, flags) }
}

fn await_writer(caller: &Caller, file: OwnedFd, flags: OFlags) -> Result<Answer> {
    // Looking into a FIFO gives 0 only while it is empty and has no writer. One that came and went hangs up.
    let (_unread, spare) = pipe::pipe_with(PipeFlags::CLOEXEC)?;
    let hung_up =
        || rustix::event::poll(&mut [PollFd::new(&file, PollFlags::empty())], Some(&Timespec::default())) != Ok(0);
    while pipe::tee(&file, &spare, 1, SpliceFlags::NONBLOCK) == Ok(0) && !hung_up() {
        wait(caller)?;
    }
    make_blocking(file, flags)
}

fn wait(caller: &Caller) -> Result<()> {
    caller.go_on_waiting().map(|()| std::thread::sleep(FIFO_TICK))
}

fn make_blocking(file: OwnedFd, flags: OFlags) -> Result<Answer> {
    fs::fcntl_setfl(&file, flags).map(|()| Answer::opened(file, flags, Effect::None))
}

/// We cannot run a program for the caller, so this check can be raced. What that gains is a native
/// program that is executable already: a script's interpreter must open it, and `chmod` is ours.
pub(super) fn execute(caller: &Caller, at: &At) -> Result<Answer> {
    // The command itself starts in the init's memory, with a directory that we cannot look at.
    let found = caller.find(at, true).map_err(|_| Errno::NOENT)?;
    found.stat.ok_or(Errno::NOENT)?;
    caller.may_read(&found.path).map(|()| Answer::Proceed)
}

/// Only tells whether it is there.
pub(super) fn look(caller: &Caller, at: &At) -> Result<Answer> {
    if at.path.is_empty() {
        Ok(Answer::Proceed)
    } else {
        caller.find(at, true)?.stat.map(|_| Answer::Proceed).ok_or(Errno::NOENT)
    }
}
