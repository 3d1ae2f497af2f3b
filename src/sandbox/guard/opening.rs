//! Opening and running files.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{self, FileType, MemfdFlags, Mode, OFlags, SealFlags, Stat};
use rustix::io::{Errno, Result};
use rustix::pipe::{self, PipeFlags, SpliceFlags};

use super::calling_thread::CallingThread;
use super::fast_path;
use super::git::{checkout, control, denied, directories, drafts};
use super::lookup::FoundPath;
use super::permission::CheckedPath;
use super::state::GuardState;
use super::syscall::{CallReply, OpenArgs, OpenEffect, PathArg};
use super::util::file_id;
use crate::rules::Access;
use crate::sandbox::spec::Watching;
use crate::sys::result::from_io;

/// How often to start over when a name changes just before we open it.
const MAX_TRIES: usize = 100;
/// How often to look for the other end of a FIFO.
const FIFO_POLL_INTERVAL: Duration = Duration::from_millis(2);

impl OpenArgs {
    fn find(&self, caller: &CallingThread) -> Result<FoundPath> {
        caller.find_within(&self.at, self.follows(), self.resolve)
    }
}

pub(super) fn open(caller: &CallingThread, args: &OpenArgs) -> Result<CallReply> {
    let flags = args.flags;
    if flags.contains(OFlags::PATH) {
        return open_o_path(caller, args);
    }
    if args.creates() || flags.contains(OFlags::TMPFILE) {
        caller.adopt_umask()?;
    }
    if args.creates() {
        if let Some(file) = fast_path::create(caller, args) {
            return Ok(CallReply::opened(file, flags, OpenEffect::Created));
        }
    } else if !args.writes()
        && !denied::may_be_index(&args.at.path)
        && let Some(file) = fast_path::read(caller, args)?
    {
        match FileType::from_raw_mode(fs::fstat(&file)?.st_mode) {
            FileType::CharacterDevice | FileType::BlockDevice => {}
            _ if flags.contains(OFlags::NONBLOCK) => return Ok(CallReply::opened(file, flags, OpenEffect::None)),
            FileType::Fifo => {
                return Ok(CallReply::Deferred(Box::new(move |caller| await_writer(caller, file, flags))));
            }
            _ => return make_blocking(file, flags),
        }
    }
    for _ in 0..MAX_TRIES {
        let found = args.find(caller)?;
        let opened = match found.stat {
            _ if args.creates() && found.must_be_dir && !found.is_dot() => return Err(Errno::ISDIR),
            Some(_) if flags.contains(OFlags::CREATE | OFlags::EXCL) => return Err(Errno::EXIST),
            Some(stat) => open_existing(caller, args, &found, &stat),
            None if args.creates() => create(caller, args, &found),
            None => return Err(Errno::NOENT),
        };
        match opened {
            Err(Errno::LOOP) if found.kind() != Some(FileType::Symlink) => {}
            Err(Errno::EXIST) if !flags.contains(OFlags::EXCL) => {}
            Err(Errno::NOENT) if args.creates() && found.stat.is_some() => {}
            opened => return opened,
        }
    }
    Err(Errno::LOOP)
}

/// seccomp cannot hand an `O_PATH` descriptor over, so `openat2` gets one for reading in its place.
/// Where there can be none, the call seems absent, and programs fall back to `openat`.
fn open_o_path(caller: &CallingThread, args: &OpenArgs) -> Result<CallReply> {
    let found = args.find(caller)?;
    let kind = found.kind().ok_or(Errno::NOENT)?;
    if kind != FileType::Directory && (found.must_be_dir || args.flags.contains(OFlags::DIRECTORY)) {
        return Err(Errno::NOTDIR);
    }
    if !matches!(kind, FileType::Directory | FileType::RegularFile) || caller.may_read(&found.path).is_err() {
        return Err(Errno::NOSYS);
    }
    let file = found.open(caller, OFlags::RDONLY | OFlags::NONBLOCK, Mode::empty()).map_err(|_| Errno::NOSYS)?;
    Ok(CallReply::opened(file, args.flags, OpenEffect::None))
}

fn open_checked(
    caller: &CallingThread,
    args: &OpenArgs,
    found: &FoundPath,
    checked: &CheckedPath,
) -> Result<CallReply> {
    let kind = match checked {
        CheckedPath::Tracked(protection) => checkout::may_open(caller, found, protection)?,
        CheckedPath::Control(control) => control::may_open(caller, found, control)?,
    };
    drafts::open(caller, args, found, kind)
}

fn create(caller: &CallingThread, args: &OpenArgs, found: &FoundPath) -> Result<CallReply> {
    if let Some(checked) = caller.may_change(&found.path)? {
        return open_checked(caller, args, found, &checked);
    }
    directories::may_add(caller, found, FileType::RegularFile)?;
    let file = found.open(caller, args.flags | OFlags::EXCL, args.mode)?;
    directories::confirm(caller, &found.path, true).inspect_err(|_| found.remove())?;
    Ok(CallReply::opened(file, args.flags, OpenEffect::Created))
}

fn open_existing(caller: &CallingThread, args: &OpenArgs, found: &FoundPath, stat: &Stat) -> Result<CallReply> {
    let (flags, kind) = (args.flags, FileType::from_raw_mode(stat.st_mode));
    if args.creates() && kind == FileType::Directory {
        return Err(Errno::ISDIR);
    }
    if !args.writes()
        && kind == FileType::RegularFile
        && !found.must_be_dir
        && !flags.contains(OFlags::DIRECTORY)
        && let Some(content) = substitute(caller, found)
    {
        return Ok(CallReply::opened(read_only_file(&content, stat)?, flags, OpenEffect::None));
    }
    if !args.writes() || kind == FileType::Directory {
        // That includes `O_TMPFILE`, whose file is checked when it gets a name.
        caller.may_read(&found.path)?;
    } else if let Some(checked) = caller.may_change(&found.path)? {
        return open_checked(caller, args, found, &checked);
    }
    // What was there may go before we open it, and then must not be created unchecked.
    let how = flags - OFlags::CREATE;
    match kind {
        // `/dev/tty` would be our own terminal.
        FileType::CharacterDevice if stat.st_rdev == fs::makedev(5, 0) => {
            let terminal = format!("/dev/pts/{}", caller.terminal()?);
            let file = fs::open(terminal, how | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?;
            return Ok(CallReply::opened(file, flags, OpenEffect::None));
        }
        FileType::Fifo if found.path.is_absolute() && !found.must_be_dir && !flags.contains(OFlags::DIRECTORY) => {
            // A read-only mount does not stop this.
            let rules = caller.guard.rules();
            let around = rules.enclosing_grant(&found.path);
            if flags.intersects(OFlags::ACCMODE) && around.is_some_and(|(_, rule)| rule.access != Access::Write) {
                return Err(Errno::ROFS);
            }
            if !flags.intersects(OFlags::NONBLOCK | OFlags::RDWR) {
                let fifo = found.open(caller, OFlags::PATH, Mode::empty())?;
                return Ok(CallReply::Deferred(Box::new(move |caller| open_fifo(caller, &fifo, flags))));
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
            let effect = if flags.contains(OFlags::TRUNC) { OpenEffect::Truncates } else { OpenEffect::None };
            return Ok(CallReply::opened(file, flags, effect));
        }
        _ => {}
    }
    Ok(CallReply::opened(found.open(caller, how, args.mode)?, flags, OpenEffect::None))
}

/// What the caller reads in place of a regular file's content.
fn substitute(caller: &CallingThread, found: &FoundPath) -> Option<Vec<u8>> {
    match caller.may_read(&found.path) {
        Ok(()) => denied::index_for_jail(caller, found),
        // git would commit it as an empty file.
        Err(_) => (caller.guard.rules().reads_empty(&found.path) && !caller.is_git()).then(Vec::new),
    }
}

/// A file in memory, with the time of modification of `original`.
fn read_only_file(content: &[u8], original: &Stat) -> Result<OwnedFd> {
    let file = File::from(fs::memfd_create(c"jail", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
    file.write_all_at(content, 0).map_err(from_io)?;
    let time = Timespec { tv_sec: original.st_mtime, tv_nsec: original.st_mtime_nsec as _ };
    fs::futimens(&file, &fs::Timestamps { last_access: time, last_modification: time })?;
    fs::fcntl_add_seals(&file, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK | SealFlags::SEAL)?;
    Ok(file.into())
}

/// A `write` clears a file's setuid bit and capabilities, but a change through a mapping does not.
fn drop_privileges(file: &OwnedFd) -> Result<()> {
    let is_set_id = fs::fstat(file)?.st_mode & (libc::S_ISUID | libc::S_ISGID) != 0;
    if is_set_id || fs::fgetxattr(file, c"security.capability", &mut [0; 0][..]).is_ok() {
        fs::fchown(file, None, None)?;
    }
    Ok(())
}

/// Undoes the creation of a file that its caller had no descriptor for.
pub(super) fn remove_created(guard: &GuardState, file: &OwnedFd) {
    let _exclusive = guard.lock_exclusive();
    if let (Ok(path), Ok(created)) = (guard.path_of(file), fs::fstat(file))
        && created.st_size == 0
        && fs::lstat(&path).is_ok_and(|named| file_id(&named) == file_id(&created))
    {
        let _ = fs::unlink(path);
    }
}

/// Waits for the other end without blocking in the kernel, where the caller's signals could not reach us.
fn open_fifo(caller: &CallingThread, fifo: &OwnedFd, flags: OFlags) -> Result<CallReply> {
    let open = || caller.guard.reopen(fifo, (flags - OFlags::CREATE) | OFlags::NONBLOCK, Mode::empty());
    let file = loop {
        match open() {
            Err(Errno::NXIO) => wait(caller)?,
            file => break file?,
        }
    };
    if flags.contains(OFlags::WRONLY) { make_blocking(file, flags) } else { await_writer(caller, file, flags) }
}

fn await_writer(caller: &CallingThread, file: OwnedFd, flags: OFlags) -> Result<CallReply> {
    // Looking into a FIFO gives 0 only while it is empty and has no writer. One that came and went hangs up.
    let (_unread, spare) = pipe::pipe_with(PipeFlags::CLOEXEC)?;
    let hung_up =
        || rustix::event::poll(&mut [PollFd::new(&file, PollFlags::empty())], Some(&Timespec::default())) != Ok(0);
    while pipe::tee(&file, &spare, 1, SpliceFlags::NONBLOCK) == Ok(0) && !hung_up() {
        wait(caller)?;
    }
    make_blocking(file, flags)
}

fn wait(caller: &CallingThread) -> Result<()> {
    caller.check_signals().map(|()| std::thread::sleep(FIFO_POLL_INTERVAL))
}

fn make_blocking(file: OwnedFd, flags: OFlags) -> Result<CallReply> {
    fs::fcntl_setfl(&file, flags).map(|()| CallReply::opened(file, flags, OpenEffect::None))
}

/// We cannot run a program for the caller, so this check can be raced. What that gains is a native
/// program that is executable already: a script's interpreter must open it, and `chmod` is ours.
pub(super) fn execute(caller: &CallingThread, at: &PathArg) -> Result<CallReply> {
    // The command itself starts in the init's memory, with a directory that we cannot look at.
    let found = caller.find(at, true).map_err(|_| Errno::NOENT)?;
    found.stat.ok_or(Errno::NOENT)?;
    caller.may_read(&found.path).map(|()| CallReply::Continue)
}

/// Only tells whether it is there.
pub(super) fn probe(caller: &CallingThread, at: &PathArg, follow: bool) -> Result<CallReply> {
    let is_reported = caller.guard.spec.watching == Watching::Everything && !at.path.is_empty();
    if !is_reported || caller.find(at, follow)?.stat.is_some() { Ok(CallReply::Continue) } else { Err(Errno::NOENT) }
}
