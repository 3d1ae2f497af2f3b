//! Writes a file that gets its name only once it is whole.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

/// A whole file, on the disk. Dropping it leaves nothing.
pub(super) struct Staged<'a> {
    dir: &'a OwnedFd,
    file: File,
    /// With no name, it does not outlive even SIGKILL. Some filesystems have no such files.
    passing_name: Option<String>,
}

impl<'a> Staged<'a> {
    /// With no `mode`, it has that of any new file.
    pub fn write(dir: &'a OwnedFd, bytes: &[u8], mode: Option<Mode>) -> io::Result<Self> {
        let open = |name: &str, flags| {
            let first = mode.unwrap_or(Mode::from_raw_mode(0o666));
            rustix::fs::openat(dir, name, flags | OFlags::WRONLY | OFlags::CLOEXEC, first).map(File::from)
        };
        let mut staged = match open(".", OFlags::TMPFILE) {
            Err(Errno::OPNOTSUPP) => {
                let name = passing_name()?;
                Self { dir, file: open(&name, OFlags::CREATE | OFlags::EXCL)?, passing_name: Some(name) }
            }
            file => Self { dir, file: file?, passing_name: None },
        };
        mode.map(|mode| rustix::fs::fchmod(&staged.file, mode)).transpose()?;
        staged.file.write_all(bytes)?;
        staged.file.sync_data()?;
        Ok(staged)
    }

    /// Fails if anything has that name.
    pub fn add(self, name: &OsStr) -> io::Result<()> {
        let rename = |old| rustix::fs::renameat_with(self.dir, old, self.dir, name, RenameFlags::NOREPLACE);
        match self.passing_name.as_ref().map(rename) {
            // NFS can link, but cannot rename with care.
            None | Some(Err(Errno::INVAL)) => self.link(name),
            Some(renamed) => Ok(renamed?),
        }
    }

    pub fn replace(mut self, name: &OsStr) -> io::Result<()> {
        let old = match self.passing_name.take() {
            Some(old) => old,
            None => passing_name().and_then(|old| self.link(old.as_ref()).map(|()| old))?,
        };
        Ok(rustix::fs::renameat(self.dir, &*self.passing_name.insert(old), self.dir, name)?)
    }

    fn link(&self, name: &OsStr) -> io::Result<()> {
        let own = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        Ok(rustix::fs::linkat(CWD, own, self.dir, name, AtFlags::SYMLINK_FOLLOW)?)
    }
}

impl Drop for Staged<'_> {
    fn drop(&mut self) {
        if let Some(name) = &self.passing_name {
            let _ = rustix::fs::unlinkat(self.dir, name, AtFlags::empty());
        }
    }
}

fn passing_name() -> io::Result<String> {
    let mut random = [0; 8];
    rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
    Ok(format!(".converting-{:016x}", u64::from_ne_bytes(random)))
}
