//! Small helpers that need none of the guard's state.

use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};

use rustix::fs::Stat;
use rustix::io::Result;

use crate::sys::result::from_io;

/// A file's device and inode.
pub(super) type FileId = (u64, u64);

pub(super) fn file_id(stat: &Stat) -> FileId {
    (stat.st_dev, stat.st_ino)
}

/// A path to our own descriptor, for the calls that take no other. It is relative to `/proc`, where our threads work.
pub(super) fn own_fd_path(fd: impl AsFd) -> PathBuf {
    format!("self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

/// Visits everything beneath `dir`, and follows no link.
pub(super) fn for_each_beneath(
    dir: &Path,
    mut visit: impl FnMut(&Path, &std::fs::DirEntry) -> Result<()>,
) -> Result<()> {
    let mut ahead = vec![dir.to_owned()];
    while let Some(next) = ahead.pop() {
        // `visit` may change the directory.
        let entries = next.read_dir().and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
        for entry in entries.map_err(from_io)? {
            let path = entry.path();
            visit(&path, &entry)?;
            if entry.file_type().map_err(from_io)?.is_dir() {
                ahead.push(path);
            }
        }
    }
    Ok(())
}
