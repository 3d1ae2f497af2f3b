//! Creating, linking and removing directory entries.

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::calling_thread::CallingThread;
use super::git::{checkout, control, directories};
use super::lookup::FoundPath;
use super::permission::CheckedPath;
use super::renaming;
use super::syscall::{CallReply, NewFile, PathArg};
use super::util::own_fd_path;

/// Where a new file would go.
pub(super) fn find_vacant(caller: &CallingThread, at: &PathArg) -> Result<FoundPath> {
    let found = caller.find(at, false)?;
    if found.stat.is_some() { Err(Errno::EXIST) } else { Ok(found) }
}

/// Whether something of this `kind` may get that name, with no check on what it holds.
pub(super) fn may_add(caller: &CallingThread, found: &FoundPath, kind: FileType) -> Result<()> {
    caller.may_change_freely(&found.path)?;
    if kind == FileType::Symlink {
        may_add_symlink(caller, found)?;
    }
    directories::may_add(caller, found, kind)
}

/// Only a directory may be a parent of a rule's path: a symbolic link would redirect the rule.
fn may_add_symlink(caller: &CallingThread, link: &FoundPath) -> Result<()> {
    if renaming::restricted_beneath(caller, &link.path).is_empty() { Ok(()) } else { Err(Errno::ACCESS) }
}

pub(super) fn make(caller: &CallingThread, at: &PathArg, what: &NewFile) -> Result<CallReply> {
    let kind = match what {
        NewFile::Dir(_) => FileType::Directory,
        NewFile::Node(mode, _) => match (mode & libc::S_IFMT, FileType::from_raw_mode(*mode)) {
            (0, _) => FileType::RegularFile,
            (_, FileType::Directory) => return Err(Errno::PERM),
            (_, FileType::Symlink | FileType::Unknown) => return Err(Errno::INVAL),
            (_, kind) => kind,
        },
        NewFile::Link(target) if target.is_empty() => return Err(Errno::NOENT),
        NewFile::Link(_) => FileType::Symlink,
    };
    if kind != FileType::Symlink {
        caller.adopt_umask()?;
    }
    let found = find_vacant(caller, at)?;
    let checked = caller.may_change(&found.path)?;
    match (&checked, what) {
        (Some(CheckedPath::Tracked(protection)), _) => checkout::may_make(caller, &found, what, protection)?,
        (Some(CheckedPath::Control(control)), NewFile::Dir(_)) => control::may_make_dir(caller, &found, control)?,
        (None, NewFile::Link(target)) if directories::is_symlink_probe(&found, target) => {
            may_add_symlink(caller, &found)?
        }
        (None, NewFile::Dir(_)) => directories::may_add(caller, &found, kind)?,
        _ => may_add(caller, &found, kind)?,
    }
    let (dir, name) = found.entry()?;
    match what {
        NewFile::Dir(mode) => fs::mkdirat(dir, name, *mode)?,
        NewFile::Node(mode, device) => {
            fs::mknodat(dir, name, kind, Mode::from_bits_retain(mode & 0o7777), *device)?;
        }
        NewFile::Link(target) => fs::symlinkat(&target[..], dir, name)?,
    }
    if checked.is_none() {
        directories::confirm(caller, &found.path, true).inspect_err(|_| found.remove())?;
    }
    if kind == FileType::Directory {
        caller.guard.records.note_created(&found.path);
    }
    Ok(CallReply::Done)
}

/// A second name for a protected file would make it writable, so the source must be writable too.
pub(super) fn link(caller: &CallingThread, from: &PathArg, to: &PathArg, follow: bool) -> Result<CallReply> {
    let source = caller.find(from, follow || from.path.ends_with(b"/"))?;
    let file = source.open(caller, OFlags::PATH, Mode::empty())?;
    let (stat, target) = (fs::fstat(&file)?, find_vacant(caller, to)?);
    caller.may_change_freely(&source.path)?;
    may_add(caller, &target, FileType::from_raw_mode(stat.st_mode))?;
    match directories::may_have_two_names(caller, &source.path) {
        // It was made there with no name, and this is its first.
        Err(_) if stat.st_nlink == 0 => {}
        allowed => allowed.and_then(|()| directories::may_have_two_names(caller, &target.path))?,
    }
    let (dir, name) = target.entry()?;
    fs::linkat(fs::CWD, own_fd_path(&file), dir, name, AtFlags::SYMLINK_FOLLOW)?;
    directories::confirm(caller, &target.path, true)
        .and_then(|()| directories::confirm(caller, &source.path, false))
        .inspect_err(|_| target.remove())?;
    Ok(CallReply::Done)
}

pub(super) fn remove(caller: &CallingThread, at: &PathArg, flags: AtFlags) -> Result<CallReply> {
    let found = caller.find(at, false)?;
    found.stat.ok_or(Errno::NOENT)?;
    if !found.is_dot() && !caller.is_unrestricted(&found.path) {
        may_remove(caller, &found, flags)?;
    }
    let (dir, name) = found.entry()?;
    fs::unlinkat(dir, name, flags).map(|()| CallReply::Done)
}

fn may_remove(caller: &CallingThread, found: &FoundPath, flags: AtFlags) -> Result<()> {
    caller.may_read(&found.path)?;
    // git tries this on any directory that it may have emptied, and the user need not hear of that.
    if flags.contains(AtFlags::REMOVEDIR) && found.path.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Errno::NOTEMPTY);
    }
    match caller.may_change(&found.path)? {
        Some(CheckedPath::Tracked(protection)) => checkout::before_removing(caller, found, &protection),
        Some(CheckedPath::Control(control)) => control::before_removing(caller, found, &control),
        None => Ok(()),
    }
}
