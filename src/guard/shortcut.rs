//! The usual open, in half of the calls: for reading, by a path with no link and no `..` in it.
//!
//! Such a path is its own resolved name, and the kernel can be told to open it only if that is so.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, CWD, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};

use super::caller::Caller;
use super::calls::At;
use crate::policy::Operation;

/// The file, opened without blocking, or ENOENT. Nothing if the path must be looked up in full.
pub(super) fn open(caller: &Caller, at: &At, flags: OFlags) -> Option<Result<OwnedFd>> {
    let is_plain = !at.path.is_empty() && at.path.split(|byte| *byte == b'/').all(|name| name != b"..");
    if !is_plain || flags.intersects(OFlags::ACCMODE | OFlags::TRUNC | OFlags::CREATE) {
        return None;
    }
    let path = Path::new(OsStr::from_bytes(&at.path));
    let path = match at.dir {
        _ if path.is_absolute() => path.to_owned(),
        libc::AT_FDCWD => caller.directory_name()?.join(path),
        _ => return None,
    };
    let name: PathBuf = path.components().collect();
    // What lies there depends on who opens it.
    if name.starts_with("/proc") || name.starts_with("/dev") {
        return None;
    }
    caller.guard.permit(Operation::Read, &name).ok()?;
    let flags = flags | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let opened = fs::openat2(CWD, &path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    matches!(opened, Ok(_) | Err(Errno::NOENT)).then_some(opened)
}
