//! Files that get their name only once they are whole. Until then they do not outlive even SIGKILL.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::OwnedFd;

use rustix::fs::{self, AtFlags, CWD, Mode, OFlags};
use rustix::io::Result;
use rustix::rand::{GetRandomFlags, getrandom};

use crate::sys::descriptors::proc_path;

/// The start of the temporary name from which a file is renamed.
pub(crate) const TEMP_PREFIX: &str = ".jail-new-";

/// Fails with EOPNOTSUPP where the filesystem lacks `O_TMPFILE`.
pub(crate) fn create(dir: &OwnedFd, mode: Mode) -> Result<File> {
    fs::openat(dir, ".", OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC, mode).map(File::from)
}

/// Fails if anything has that name.
pub(crate) fn add(file: &File, dir: &OwnedFd, name: &OsStr) -> Result<()> {
    fs::linkat(CWD, proc_path(file), dir, name, AtFlags::SYMLINK_FOLLOW)
}

pub(crate) fn replace(file: &File, dir: &OwnedFd, name: &OsStr) -> Result<()> {
    let temporary = temp_name()?;
    add(file, dir, temporary.as_ref())?;
    fs::renameat(dir, &temporary, dir, name)
        .or_else(|errno| fs::unlinkat(dir, &temporary, AtFlags::empty()).and(Err(errno)))
}

pub(crate) fn temp_name() -> Result<String> {
    random_name(TEMP_PREFIX)
}

pub(crate) fn random_name(prefix: &str) -> Result<String> {
    let mut random = [0; 16];
    getrandom(&mut random, GetRandomFlags::empty())?;
    Ok(format!("{prefix}{:032x}", u128::from_ne_bytes(random)))
}
