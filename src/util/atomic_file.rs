//! Files that get their name only once they are whole. Until then they do not outlive even SIGKILL.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::OwnedFd;

use rustix::fs::{self, AtFlags, CWD, Mode, OFlags};
use rustix::io::Result;
use rustix::rand::{GetRandomFlags, getrandom};

use crate::sys::descriptors::proc_path;

/// How a name starts that a file has only on the way to its own.
pub(crate) const PASSING: &str = ".jail-new-";

/// Fails with EOPNOTSUPP where the filesystem has no such files.
pub(crate) fn create(dir: &OwnedFd, mode: Mode) -> Result<File> {
    fs::openat(dir, ".", OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC, mode).map(File::from)
}

/// Fails if anything has that name.
pub(crate) fn add(file: &File, dir: &OwnedFd, name: &OsStr) -> Result<()> {
    fs::linkat(CWD, proc_path(file), dir, name, AtFlags::SYMLINK_FOLLOW)
}

pub(crate) fn replace(file: &File, dir: &OwnedFd, name: &OsStr) -> Result<()> {
    let passing = passing_name()?;
    add(file, dir, passing.as_ref())?;
    fs::renameat(dir, &passing, dir, name)
        .or_else(|errno| fs::unlinkat(dir, &passing, AtFlags::empty()).and(Err(errno)))
}

pub(crate) fn passing_name() -> Result<String> {
    random_name(PASSING)
}

pub(crate) fn random_name(start: &str) -> Result<String> {
    let mut random = [0; 16];
    getrandom(&mut random, GetRandomFlags::empty())?;
    Ok(format!("{start}{:032x}", u128::from_ne_bytes(random)))
}
