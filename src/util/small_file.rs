//! Reads a file that a jail may have made. By any name it may be a FIFO, a link to a device, or huge.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

pub(crate) const MAX_LEN: u64 = 1 << 20;

/// Whether `error` says that nothing is at a path.
pub(crate) fn is_missing(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

/// Opens `path` if it is a regular file.
pub(crate) fn open_if_present(path: &Path) -> io::Result<Option<File>> {
    match path.metadata() {
        Ok(found) if found.is_file() => {}
        Ok(_) => return Ok(None),
        Err(error) if is_missing(&error) => return Ok(None),
        Err(error) => return Err(error),
    }
    File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path).map(Some)
}

/// The start of `path`, if it is a regular file.
pub(crate) fn read_if_present(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let Some(file) = open_if_present(path)? else { return Ok(None) };
    let mut bytes = Vec::with_capacity(1024);
    file.take(MAX_LEN).read_to_end(&mut bytes)?;
    Ok(Some(bytes))
}

/// As `read_if_present`, for a text that we can do without.
pub(crate) fn read_text(path: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&read_if_present(path).ok()??).into_owned())
}
