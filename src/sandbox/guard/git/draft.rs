//! A program that writes a checked file gets a draft: a file with no name. That is checked once it is
//! closed, or for a lock file once that is renamed. So no content has the name before it is checked.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::{Mutex, atomic::AtomicBool};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, RenameFlags, Stat};
use rustix::io::{Errno, Result};

use crate::sandbox::guard::util::{FileId, file_id};
use crate::sys::result::from_io;
use crate::util::atomic_file;
use crate::util::sync::lock;

/// The prefix of the name that checked content has until it is renamed into place. No jail can write such a file.
const TEMPORARY_PREFIX: &str = ".jail-checked-";
/// Of a draft, in bytes.
pub(super) const MAX_LEN: u64 = 64 << 20;

#[derive(Default)]
pub(crate) struct Drafts {
    /// Those that are checked when they are closed, and whether there is any.
    pub open: Mutex<Vec<Draft>>,
    pub has_open: AtomicBool,
    /// A check that the init has asked for is under way.
    pub is_checking: AtomicBool,
    pub locks: Mutex<Vec<Draft>>,
}

pub(crate) struct Draft {
    pub kind: DraftKind,
    /// For reading.
    pub file: File,
    pub dir: OwnedFd,
    pub name: OsString,
    /// What had the name when the draft was made.
    pub former: Option<FileId>,
    /// The name is there only for this draft.
    pub has_placeholder: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DraftKind {
    /// A new file shows at once, empty.
    Control,
    /// The same, and it is never installed under this name.
    Lock,
    /// A new file shows only once it is accepted.
    Tracked,
}

pub(crate) fn is_temporary(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(TEMPORARY_PREFIX.as_bytes()))
}

impl Drafts {
    /// What was written to the lock file `stat`, if this jail made it.
    pub fn content_of_lock(&self, stat: &Stat) -> Option<Result<Vec<u8>>> {
        lock(&self.locks).iter().find(|draft| draft.former == Some(file_id(stat))).map(Draft::content)
    }

    /// Its inode's number may be used again at once.
    pub fn forget_lock(&self, stat: &Stat) {
        lock(&self.locks).retain(|draft| draft.former != Some(file_id(stat)));
    }
}

impl Draft {
    pub fn is(&self, file: &Stat) -> bool {
        fs::fstat(&self.file).is_ok_and(|own| file_id(&own) == file_id(file))
    }

    /// What has its name now.
    pub fn current(&self) -> Option<FileId> {
        fs::statat(&self.dir, &self.name, AtFlags::SYMLINK_NOFOLLOW).ok().as_ref().map(file_id)
    }

    pub fn is_current(&self) -> bool {
        self.current() == self.former
    }

    pub fn remove_placeholder(&self) {
        if self.has_placeholder && self.is_current() {
            let _ = fs::unlinkat(&self.dir, &self.name, AtFlags::empty());
        }
    }

    pub fn content(&self) -> Result<Vec<u8>> {
        read(&self.file)
    }

    pub fn mode(&self) -> Result<Mode> {
        Ok(Mode::from_raw_mode(fs::fstat(&self.file)?.st_mode & 0o777))
    }
}

/// All of a regular file, from its start.
pub(super) fn read(mut file: &File) -> Result<Vec<u8>> {
    let stat = fs::fstat(file)?;
    if FileType::from_raw_mode(stat.st_mode) != FileType::RegularFile {
        return Err(Errno::INVAL);
    }
    fs::seek(file, fs::SeekFrom::Start(0))?;
    let mut content = Vec::new();
    (&mut file).take(MAX_LEN + 1).read_to_end(&mut content).map_err(from_io)?;
    if content.len() as u64 > MAX_LEN { Err(Errno::FBIG) } else { Ok(content) }
}

/// Puts `content` at `name` in a new inode, which no program has open.
pub(super) fn install(dir: BorrowedFd, name: &OsStr, content: &[u8], mode: Mode, flags: RenameFlags) -> Result<()> {
    let temporary = atomic_file::random_name(TEMPORARY_PREFIX)?;
    let how = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(fs::openat(dir, &temporary, how, Mode::RUSR | Mode::WUSR)?);
    let written = file.write_all(content).map_err(from_io).and_then(|()| fs::fchmod(&file, mode));
    // A program that is open for writing cannot be run.
    drop(file);
    let installed = written.and_then(|()| fs::renameat_with(dir, &temporary, dir, name, flags));
    if installed.is_err() {
        let _ = fs::unlinkat(dir, &temporary, AtFlags::empty());
    }
    installed
}
