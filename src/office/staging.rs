//! Writes an output that gets its name only once it is whole, on any filesystem.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;

use rustix::fs::{AtFlags, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use crate::util::atomic_file;

/// A whole file, on the disk. Dropping it leaves nothing.
pub(super) struct Staged<'a> {
    dir: &'a OwnedFd,
    file: File,
    /// Only on a filesystem that lacks `O_TMPFILE`.
    temp_name: Option<String>,
}

impl<'a> Staged<'a> {
    /// With no `mode`, it has that of any new file.
    pub fn write(dir: &'a OwnedFd, bytes: &[u8], mode: Option<Mode>) -> io::Result<Self> {
        let first = mode.unwrap_or(Mode::from_raw_mode(0o666));
        let mut staged = match atomic_file::create(dir, first) {
            Err(Errno::OPNOTSUPP) => {
                let (name, flags) = (atomic_file::temp_name()?, OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY);
                let file = rustix::fs::openat(dir, &name, flags | OFlags::CLOEXEC, first)?.into();
                Self { dir, file, temp_name: Some(name) }
            }
            file => Self { dir, file: file?, temp_name: None },
        };
        if let Some(mode) = mode {
            rustix::fs::fchmod(&staged.file, mode)?;
        }
        staged.file.write_all(bytes)?;
        staged.file.sync_data()?;
        Ok(staged)
    }

    /// Fails if anything has that name.
    pub fn add(self, name: &OsStr) -> io::Result<()> {
        let rename = |old| rustix::fs::renameat_with(self.dir, old, self.dir, name, RenameFlags::NOREPLACE);
        match self.temp_name.as_ref().map(rename) {
            // NFS can link, but has no `RENAME_NOREPLACE`.
            None | Some(Err(Errno::INVAL)) => Ok(atomic_file::add(&self.file, self.dir, name)?),
            Some(renamed) => Ok(renamed?),
        }
    }

    pub fn replace(self, name: &OsStr) -> io::Result<()> {
        Ok(match &self.temp_name {
            Some(old) => rustix::fs::renameat(self.dir, old, self.dir, name),
            None => atomic_file::replace(&self.file, self.dir, name),
        }?)
    }
}

impl Drop for Staged<'_> {
    fn drop(&mut self) {
        if let Some(name) = &self.temp_name {
            let _ = rustix::fs::unlinkat(self.dir, name, AtFlags::empty());
        }
    }
}
