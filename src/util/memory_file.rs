//! A file that exists only in memory, for passing bytes to another process.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;

use rustix::fs::{MemfdFlags, memfd_create};

pub(crate) fn create(content: &[u8]) -> io::Result<OwnedFd> {
    let mut file = File::from(memfd_create(c"message", MemfdFlags::CLOEXEC)?);
    file.write_all(content).map(|()| file.into())
}

/// Fills `buffer` from the file's start, and leaves its offset alone. Returns what it has filled.
pub(crate) fn read<'a>(file: &OwnedFd, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
    let length = rustix::io::pread(file, &mut *buffer, 0)?;
    Ok(buffer.get(..length).unwrap_or_default())
}
