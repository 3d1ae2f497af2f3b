//! Changing a file's length, mode, owner or extended attributes.

use std::os::fd::OwnedFd;

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, Uid};
use rustix::io::{Errno, Result};

use super::answer::Answer;
use super::caller::Caller;
use super::calls::{Change, Subject};
use super::git::control;
use super::lookup::Found;
use super::permission::Checked;
use super::util::{errno, own_path};

pub(super) fn change(caller: &Caller, subject: &Subject, how: &Change) -> Result<Answer> {
    let file = match subject {
        Subject::Path { at, follow } => {
            let found = caller.find(at, *follow || at.path.ends_with(b"/"))?;
            let file = found.open(caller, OFlags::PATH, Mode::empty())?;
            may_change(caller, &found, how)?;
            file
        }
        Subject::Descriptor(number) => descriptor(caller, *number, how)?,
    };
    let kind = FileType::from_raw_mode(fs::fstat(&file)?.st_mode);
    match how {
        Change::Length(length) => match kind {
            FileType::RegularFile => fs::ftruncate(caller.guard.reopen(&file, OFlags::WRONLY, Mode::empty())?, *length),
            FileType::Directory => Err(Errno::ISDIR),
            _ => Err(Errno::INVAL),
        },
        Change::Mode(_) if kind == FileType::Symlink => Err(Errno::OPNOTSUPP),
        Change::Mode(mode) => fs::chmod(own_path(&file), *mode),
        Change::Owner { uid, gid } => {
            let (uid, gid) =
                ((*uid != u32::MAX).then(|| Uid::from_raw(*uid)), (*gid != u32::MAX).then(|| Gid::from_raw(*gid)));
            fs::chownat(&file, c"", uid, gid, AtFlags::EMPTY_PATH)
        }
        Change::SetAttribute { name, value, flags } => fs::setxattr(own_path(&file), &name[..], value, *flags),
        Change::RemoveAttribute { name } => fs::removexattr(own_path(&file), &name[..]),
    }?;
    Ok(Answer::Done)
}

fn descriptor(caller: &Caller, number: i32, how: &Change) -> Result<OwnedFd> {
    let file = caller.file(number)?;
    let flags = fs::fcntl_getfl(&file)?;
    if flags.contains(OFlags::PATH) {
        return Err(Errno::BADF);
    }
    // It was checked when it was opened for writing.
    if !matches!(flags & OFlags::ACCMODE, OFlags::WRONLY | OFlags::RDWR) {
        may_change(caller, &caller.by_descriptor(file.try_clone().map_err(errno)?)?, how)?;
    }
    Ok(file)
}

fn may_change(caller: &Caller, found: &Found, how: &Change) -> Result<()> {
    let is_closed_dir = |stat: fs::Stat| found.kind() == Some(FileType::Directory) && stat.st_mode & 0o500 != 0o500;
    // Opening a directory up is how a repository's settings become readable again.
    if matches!(how, Change::Mode(_)) && found.stat.is_some_and(is_closed_dir) && found.path.ends_with(".git") {
        return caller.may_read(&found.path);
    }
    match caller.may_change(&found.path)? {
        None => Ok(()),
        Some(Checked::Control(control)) => control::may_change_attribute(caller, found, &control, how),
        Some(checked) => Err(caller.guard.refuse_checked(&found.path, &checked)),
    }
}
