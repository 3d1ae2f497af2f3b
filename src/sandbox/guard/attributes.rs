//! Changing a file's length, mode, owner or extended attributes.

use std::os::fd::OwnedFd;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::calling_thread::CallingThread;
use super::git::control;
use super::lookup::FoundPath;
use super::permission::CheckedPath;
use super::syscall::{AttrChange, CallReply, FileArg};
use super::util::own_fd_path;
use crate::sys::result::from_io;

pub(super) fn change(caller: &CallingThread, subject: &FileArg, how: &AttrChange) -> Result<CallReply> {
    let file = match subject {
        FileArg::Path { at, follow } => {
            let found = caller.find(at, *follow || at.path.ends_with(b"/"))?;
            let file = found.open(caller, OFlags::PATH, Mode::empty())?;
            may_change(caller, &found, how)?;
            file
        }
        FileArg::Descriptor(number) => descriptor(caller, *number, how)?,
    };
    let kind = FileType::from_raw_mode(fs::fstat(&file)?.st_mode);
    match how {
        AttrChange::Length(length) => match kind {
            FileType::RegularFile => fs::ftruncate(caller.guard.reopen(&file, OFlags::WRONLY, Mode::empty())?, *length),
            FileType::Directory => Err(Errno::ISDIR),
            _ => Err(Errno::INVAL),
        },
        AttrChange::Mode(_) if kind == FileType::Symlink => Err(Errno::OPNOTSUPP),
        // Through an idmapped mount the file is root's. On a directory these bits give no privilege.
        AttrChange::Mode(mode)
            if caller.guard.spec.stands_in_for_root
                && kind != FileType::Directory
                && mode.intersects(Mode::SUID | Mode::SGID) =>
        {
            Err(Errno::PERM)
        }
        AttrChange::Mode(mode) => fs::chmod(own_fd_path(&file), *mode),
        AttrChange::Owner { uid, gid } => fs::chownat(&file, c"", *uid, *gid, AtFlags::EMPTY_PATH),
        AttrChange::SetAttribute { name, value, flags } => fs::setxattr(own_fd_path(&file), &name[..], value, *flags),
        AttrChange::RemoveAttribute { name } => fs::removexattr(own_fd_path(&file), &name[..]),
    }?;
    Ok(CallReply::Done)
}

fn descriptor(caller: &CallingThread, number: i32, how: &AttrChange) -> Result<OwnedFd> {
    let file = caller.get_fd(number)?;
    let flags = fs::fcntl_getfl(&file)?;
    if flags.contains(OFlags::PATH) {
        return Err(Errno::BADF);
    }
    // It was checked when it was opened for writing.
    if !matches!(flags & OFlags::ACCMODE, OFlags::WRONLY | OFlags::RDWR) {
        may_change(caller, &caller.by_descriptor(file.try_clone().map_err(from_io)?)?, how)?;
    }
    Ok(file)
}

fn may_change(caller: &CallingThread, found: &FoundPath, how: &AttrChange) -> Result<()> {
    let is_closed_dir = |stat: fs::Stat| found.kind() == Some(FileType::Directory) && stat.st_mode & 0o500 != 0o500;
    // Opening a directory up is how a repository's settings become readable again.
    if matches!(how, AttrChange::Mode(_)) && found.stat.is_some_and(is_closed_dir) && found.path.ends_with(".git") {
        return caller.may_read(&found.path);
    }
    match caller.may_change(&found.path)? {
        None => Ok(()),
        Some(CheckedPath::Control(control)) => control::may_change_attribute(caller, found, &control, how),
        Some(checked) => Err(caller.guard.refuse_checked(&found.path, &checked)),
    }
}
