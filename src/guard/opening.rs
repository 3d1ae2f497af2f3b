//! Opening and running files.

use std::os::fd::OwnedFd;
use std::sync::PoisonError;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{self, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::pipe::{self, PipeFlags, SpliceFlags};

use super::caller::Caller;
use super::calls::At;
use super::{Answer, shortcut};
use crate::policy::Operation;

/// How often to start over when a link takes a file's place just before we open it.
const TRIES: usize = 100;
/// How often to look for the other end of a FIFO.
const FIFO_TICK: Duration = Duration::from_millis(2);

pub(super) fn operation(flags: OFlags) -> Operation {
    if flags.intersects(OFlags::ACCMODE | OFlags::TRUNC) { Operation::Write } else { Operation::Read }
}

pub(super) fn open(caller: &Caller, at: &At, flags: OFlags, mode: Mode) -> Result<Answer> {
    let _names = caller.guard.names.read().unwrap_or_else(PoisonError::into_inner);
    if let Some(file) = shortcut::open(caller, at, flags).transpose()? {
        match FileType::from_raw_mode(fs::fstat(&file)?.st_mode) {
            FileType::CharacterDevice | FileType::BlockDevice => {}
            _ if flags.contains(OFlags::NONBLOCK) => return Ok(Answer::Opened(file, flags)),
            FileType::Fifo => return Ok(Answer::Later(Box::new(move |caller| await_writer(caller, file, flags)))),
            _ => return make_blocking(file, flags),
        }
    }
    let (creates, exclusive) = (flags.contains(OFlags::CREATE), flags.contains(OFlags::CREATE | OFlags::EXCL));
    let follow = !exclusive && (!flags.contains(OFlags::NOFOLLOW) || at.path.ends_with(b"/"));
    if creates || flags.contains(OFlags::TMPFILE) {
        caller.adopt_umask()?;
    }
    for _ in 0..TRIES {
        let found = caller.find(at, follow)?;
        let operation = match found.kind() {
            _ if creates && found.must_be_dir => return Err(Errno::ISDIR),
            None if !creates => return Err(Errno::NOENT),
            None => Operation::Write,
            Some(_) if exclusive => return Err(Errno::EXIST),
            Some(_) => operation(flags),
        };
        caller.guard.permit(operation, &found.path)?;
        // What was there may go before we open it, and then must not be created unchecked.
        let how =
            if caller.guard.permit(Operation::Write, &found.path).is_ok() { flags } else { flags - OFlags::CREATE };
        let opened = match (found.kind(), found.stat.map(|stat| stat.st_rdev)) {
            // `/dev/tty` would be our own terminal.
            (Some(FileType::CharacterDevice), Some(device)) if device == fs::makedev(5, 0) => {
                fs::open(format!("/dev/pts/{}", caller.terminal()?), how | OFlags::NOCTTY | OFlags::CLOEXEC, mode)
            }
            (Some(FileType::Fifo), _)
                if found.path.is_absolute()
                    && !flags.intersects(OFlags::NONBLOCK | OFlags::RDWR | OFlags::DIRECTORY) =>
            {
                let fifo = found.open(caller, OFlags::PATH, mode)?;
                return Ok(Answer::Later(Box::new(move |caller| open_fifo(caller, &fifo, flags))));
            }
            _ => found.open(caller, how, mode),
        };
        match opened {
            Err(Errno::LOOP) if follow => {}
            opened => return opened.map(|file| Answer::Opened(file, flags)),
        }
    }
    Err(Errno::LOOP)
}

/// Waits for the other end without blocking in the kernel, where the caller's signals could not reach us.
fn open_fifo(caller: &Caller, fifo: &OwnedFd, flags: OFlags) -> Result<Answer> {
    let open = || caller.reopen(fifo, (flags - OFlags::CREATE) | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty());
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
    fs::fcntl_setfl(&file, flags).map(|()| Answer::Opened(file, flags))
}

/// We cannot run a program for the caller, so this check can be raced. What that gains is a native
/// program that is executable already: a script's interpreter must open it, and `chmod` is ours.
pub(super) fn execute(caller: &Caller, at: &At) -> Result<Answer> {
    // The command itself starts in the init's memory, with a directory that we cannot look at.
    let found = caller.find(at, true).map_err(|_| Errno::NOENT)?;
    found.stat.ok_or(Errno::NOENT)?;
    caller.guard.permit(Operation::Read, &found.path).map(|()| Answer::Proceed)
}

/// Only tells whether it is there.
pub(super) fn look(caller: &Caller, at: &At) -> Result<Answer> {
    if at.path.is_empty() {
        Ok(Answer::Proceed)
    } else {
        caller.find(at, true)?.stat.map(|_| Answer::Proceed).ok_or(Errno::NOENT)
    }
}
