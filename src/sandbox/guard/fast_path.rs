//! The fast path, for the usual kind of path: one with no link and no `..` in it.
//!
//! Such a path is its own resolved name, and the kernel can be told to open it only if that is so.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, CWD, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};

use super::calling_thread::CallingThread;
use super::syscall::OpenArgs;
use crate::rules::{git, is_within};

/// What `path` is called in full, if it holds no link.
fn name(caller: &CallingThread, dir: i32, path: &[u8]) -> Option<PathBuf> {
    let mut name = if path.starts_with(b"/") { Vec::new() } else { caller.path_of(dir)?.into_os_string().into_vec() };
    for part in path.split(|byte| *byte == b'/') {
        match part {
            b"" | b"." => {}
            b".." => return None,
            _ => {
                name.push(b'/');
                name.extend_from_slice(part);
            }
        }
    }
    let name = PathBuf::from(OsString::from_vec(name));
    // What is there depends on who opens it.
    (name.is_absolute() && !is_within(&name, Path::new("/proc"))).then_some(name)
}

fn open(name: &Path, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
    fs::openat2(CWD, name, flags | OFlags::CLOEXEC, mode, ResolveFlags::NO_SYMLINKS)
}

/// The directory that `parent` leads to, with its name. None if it must be looked up in full.
pub(super) fn directory(caller: &CallingThread, dir: i32, parent: &[u8]) -> Option<(OwnedFd, PathBuf)> {
    let name = name(caller, dir, parent)?;
    Some((open(&name, OFlags::PATH | OFlags::DIRECTORY, Mode::empty()).ok()?, name))
}

/// The name of the file to open, if its path ends in an ordinary name.
fn file_name(caller: &CallingThread, args: &OpenArgs) -> Option<PathBuf> {
    let last = args.at.path.rsplit(|byte| *byte == b'/').next()?;
    if last.is_empty() || last == b"." || !args.resolve.is_empty() {
        return None;
    }
    name(caller, args.at.dir, &args.at.path).filter(|name| !is_within(name, Path::new("/dev")))
}

/// The file, opened for reading without blocking, or ENOENT. None if it must be looked up in full.
pub(super) fn read(caller: &CallingThread, args: &OpenArgs) -> Result<Option<OwnedFd>> {
    let Some(name) = file_name(caller, args).filter(|name| caller.may_read(name).is_ok()) else { return Ok(None) };
    match open(&name, args.flags | OFlags::NONBLOCK | OFlags::NOCTTY, Mode::empty()) {
        Err(Errno::NOENT) => Err(Errno::NOENT),
        opened => Ok(opened.ok()),
    }
}

/// A new file. None if there is one already, or if it must be looked up in full.
pub(super) fn create(caller: &CallingThread, args: &OpenArgs) -> Option<OwnedFd> {
    let name = file_name(caller, args).filter(|name| !git::depends_on_layout(name) && caller.is_unrestricted(name))?;
    open(&name, args.flags | OFlags::EXCL, args.mode).ok()
}
