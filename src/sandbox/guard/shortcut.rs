//! The usual path, in half of the calls: one with no link and no `..` in it.
//!
//! Such a path is its own resolved name, and the kernel can be told to open it only if that is so.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, CWD, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};

use super::caller::Caller;
use super::calls::Open;
use crate::rules::{git, is_within};

/// What `path` is called in full, if it holds no link.
fn name(caller: &Caller, dir: i32, path: &[u8]) -> Option<PathBuf> {
    let mut name =
        if path.starts_with(b"/") { Vec::new() } else { caller.name_of_place(dir)?.into_os_string().into_vec() };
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
    // What lies there depends on who opens it.
    (name.is_absolute() && !is_within(&name, Path::new("/proc"))).then_some(name)
}

fn open(name: &Path, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
    fs::openat2(CWD, name, flags | OFlags::CLOEXEC, mode, ResolveFlags::NO_SYMLINKS)
}

/// The directory that `way` leads to, with its name. Nothing if it must be looked up in full.
pub(super) fn directory(caller: &Caller, dir: i32, way: &[u8]) -> Option<(OwnedFd, PathBuf)> {
    let name = name(caller, dir, way)?;
    Some((open(&name, OFlags::PATH | OFlags::DIRECTORY, Mode::empty()).ok()?, name))
}

/// The name of the file to open, if its path ends in an ordinary name.
fn file_name(caller: &Caller, request: &Open) -> Option<PathBuf> {
    let last = request.at.path.rsplit(|byte| *byte == b'/').next()?;
    if last.is_empty() || last == b"." || !request.resolve.is_empty() {
        return None;
    }
    name(caller, request.at.dir, &request.at.path).filter(|name| !is_within(name, Path::new("/dev")))
}

/// The file, opened for reading without blocking, or ENOENT. Nothing if it must be looked up in full.
pub(super) fn read(caller: &Caller, request: &Open) -> Option<Result<OwnedFd>> {
    let name = file_name(caller, request)?;
    caller.may_read(&name).ok()?;
    let opened = open(&name, request.flags | OFlags::NONBLOCK | OFlags::NOCTTY, Mode::empty());
    matches!(opened, Ok(_) | Err(Errno::NOENT)).then_some(opened)
}

/// A new file. Nothing if there is one already, or if it must be looked up in full.
pub(super) fn create(caller: &Caller, request: &Open) -> Option<OwnedFd> {
    let name = file_name(caller, request).filter(|name| !git::depends_on_layout(name))?;
    caller.is_unrestricted(&name).then(|| open(&name, request.flags | OFlags::EXCL, request.mode).ok())?
}
