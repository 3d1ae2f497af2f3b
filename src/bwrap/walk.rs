//! Finds a destination in the new root. Runs in the child.
//!
//! A link on the way is followed as the command will follow it, so it never leads to the host.
//! `openat2` could do that, but an enclosing jail may hide it.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, Mode, OFlags};
use rustix::io::{Errno, Result};

use crate::sys::mount::open_name;

/// As many links as the kernel follows in one path.
const MAX_LINKS: usize = 40;
const MAX_PATH_LEN: usize = 4096;

/// The stage's directory on which the new root, and whatever covers that, is mounted.
const ROOT: &[u8] = b"root";

pub(super) struct Walk<'a> {
    stage: &'a OwnedFd,
    /// Where it has come to.
    pub dir: OwnedFd,
    /// How far that is beneath the root.
    depth: usize,
    links: usize,
}

impl<'a> Walk<'a> {
    pub fn from_root(stage: &'a OwnedFd) -> Result<Self> {
        Ok(Self { stage, dir: directory(stage, ROOT)?, depth: 0, links: 0 })
    }

    /// Goes to the directory that holds `path`, and returns the name in it, which is not followed.
    /// With a `mode`, it makes the directories that are missing.
    pub fn up_to<'p>(&mut self, path: &'p Path, mode: Option<Mode>) -> Result<&'p [u8]> {
        match path.file_name().zip(path.parent()) {
            Some((name, parent)) => self.along(parent.as_os_str().as_bytes(), mode).map(|()| name.as_bytes()),
            None => self.along(path.as_os_str().as_bytes(), mode).map(|()| &b"."[..]),
        }
    }

    fn along(&mut self, path: &[u8], mode: Option<Mode>) -> Result<()> {
        for name in path.split(|byte| *byte == b'/') {
            match name {
                b"" | b"." => {}
                b".." if self.depth == 0 => {}
                b".." => (self.dir, self.depth) = (directory(&self.dir, name)?, self.depth - 1),
                _ => self.enter(name, mode)?,
            }
        }
        Ok(())
    }

    fn enter(&mut self, name: &[u8], mode: Option<Mode>) -> Result<()> {
        let next = match (directory(&self.dir, name), mode) {
            (Err(Errno::NOTDIR), _) => return self.follow(name),
            (Err(Errno::NOENT), Some(mode)) => match with_name(name, |name| fs::mkdirat(&self.dir, name, mode)) {
                Ok(()) | Err(Errno::EXIST) => directory(&self.dir, name)?,
                Err(errno) => return Err(errno),
            },
            (next, _) => next?,
        };
        (self.dir, self.depth) = (next, self.depth + 1);
        Ok(())
    }

    fn follow(&mut self, name: &[u8]) -> Result<()> {
        let mut buffer = [0; MAX_PATH_LEN];
        let target = read_link(&self.dir, name, &mut buffer).map_err(|_| Errno::NOTDIR)?;
        self.links += 1;
        if self.links > MAX_LINKS {
            return Err(Errno::LOOP);
        }
        if target.starts_with(b"/") {
            (self.dir, self.depth) = (directory(self.stage, ROOT)?, 0);
        }
        self.along(target, None)
    }
}

fn directory(dir: &OwnedFd, name: &[u8]) -> Result<OwnedFd> {
    open_name(dir, name, OFlags::PATH | OFlags::DIRECTORY, Mode::empty())
}

pub(super) fn read_link<'b>(dir: &OwnedFd, name: &[u8], buffer: &'b mut [u8; MAX_PATH_LEN]) -> Result<&'b [u8]> {
    let length = with_name(name, |name| fs::readlinkat_raw(dir, name, &mut buffer[..]))?;
    buffer.get(..length).ok_or(Errno::NAMETOOLONG)
}

/// `rustix` ends a name with its NUL on the stack, as long as it is no longer than a name can be.
pub(super) fn with_name<T>(name: &[u8], call: impl FnOnce(&OsStr) -> Result<T>) -> Result<T> {
    if name.len() > 255 { Err(Errno::NAMETOOLONG) } else { call(OsStr::from_bytes(name)) }
}
