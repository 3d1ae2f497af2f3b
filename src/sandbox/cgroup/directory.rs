//! One jail's directory in one hierarchy.
//!
//! Its supervisor holds a lock on it. One that nobody has locked was left by SIGKILL.

use std::fmt::Display;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{self, FlockOperation, Mode, OFlags};
use rustix::io::{Errno, Result};

const PREFIX: &str = "jail-";
/// The length of a jail's id, in hexadecimal digits.
const ID_DIGITS: usize = 12;

pub(super) struct Directory {
    pub path: PathBuf,
    locked: OwnedFd,
}

impl Directory {
    pub fn create(parent: &Path, id: &str) -> Result<Self> {
        let path = parent.join(format!("{PREFIX}{id}"));
        loop {
            fs::mkdir(&path, Mode::from_raw_mode(0o755))?;
            // Until it is locked, another start may sweep it away.
            match lock(&path, FlockOperation::LockExclusive) {
                Ok(locked) if fs::statat(&locked, "cgroup.procs", fs::AtFlags::empty()).is_ok() => {
                    return Ok(Self { path, locked });
                }
                Ok(_) | Err(Errno::NOENT | Errno::NODEV) => {}
                Err(errno) => return fs::rmdir(&path).and(Err(errno)),
            }
        }
    }

    pub fn open(&self, file: &str, access: OFlags) -> Result<OwnedFd> {
        fs::openat(&self.locked, file, access | OFlags::CLOEXEC, Mode::empty())
    }

    pub fn write(&self, file: &str, value: impl Display) -> Result<()> {
        rustix::io::write(self.open(file, OFlags::WRONLY)?, value.to_string().as_bytes()).map(drop)
    }

    /// Makes the cgroup `name` beneath this one, for `owner` to divide and to move processes in.
    pub fn delegate(&self, name: &str, (uid, gid): (u32, u32)) -> Result<()> {
        fs::mkdirat(&self.locked, name, Mode::from_raw_mode(0o755))?;
        for file in [".", "cgroup.procs", "cgroup.threads", "cgroup.subtree_control", "tasks"] {
            let (uid, gid) = (Some(fs::Uid::from_raw(uid)), Some(fs::Gid::from_raw(gid)));
            match fs::chownat(&self.locked, format!("{name}/{file}"), uid, gid, fs::AtFlags::empty()) {
                // It is a file of the other version.
                Ok(()) | Err(Errno::NOENT) => {}
                Err(errno) => return Err(errno),
            }
        }
        Ok(())
    }

    /// The number after `key` on a line of `file`. With an empty key, the file's only number.
    pub fn number(&self, file: &str, key: &str) -> Option<u64> {
        let mut text = [0; 1024];
        let length = rustix::io::read(self.open(file, OFlags::RDONLY).ok()?, &mut text).ok()?;
        let mut lines = std::str::from_utf8(text.get(..length)?).ok()?.lines();
        lines.find_map(|line| line.strip_prefix(key)?.trim().parse().ok())
    }

    /// Removes the abandoned ones beside this one.
    pub fn sweep(&self) {
        let beside = self.path.parent().and_then(|parent| parent.read_dir().ok()).into_iter().flatten().flatten();
        let is_id = |id: &str| id.len() == ID_DIGITS && id.bytes().all(|digit| digit.is_ascii_hexdigit());
        let jails = beside
            .filter(|entry| entry.file_name().to_str().and_then(|name| name.strip_prefix(PREFIX)).is_some_and(is_id));
        for path in jails.map(|entry| entry.path()).filter(|path| *path != self.path) {
            if let Ok(_held) = lock(&path, FlockOperation::NonBlockingLockExclusive) {
                remove(&path);
            }
        }
    }
}

impl AsFd for Directory {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.locked.as_fd()
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        remove(&self.path);
    }
}

fn lock(path: &Path, operation: FlockOperation) -> Result<OwnedFd> {
    let dir = fs::open(path, OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    rustix::io::retry_on_intr(|| fs::flock(&dir, operation)).map(|()| dir)
}

/// With the cgroups of inner jails. One that still has a process stays for the next sweep.
fn remove(path: &Path) {
    if fs::rmdir(path) == Err(Errno::BUSY) {
        let inner = path.read_dir().into_iter().flatten().flatten();
        inner.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).for_each(|entry| remove(&entry.path()));
        let _ = fs::rmdir(path);
    }
}
