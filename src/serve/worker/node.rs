//! Finds files by descriptor, one name at a time, so that no link and no race changes which.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use crate::serve::failure::{ApiResult, Code, Failure};
use crate::serve::path_filter::MAX_PATH_LEN;

/// Puts a failed system call in the API's words.
pub(super) trait OrFailure<T> {
    fn or_failure(self) -> ApiResult<T>;
}

impl<T, E: Into<io::Error>> OrFailure<T> for Result<T, E> {
    fn or_failure(self) -> ApiResult<T> {
        self.map_err(|error| {
            let error = error.into();
            let code = match Errno::from_io_error(&error) {
                Some(Errno::ACCESS | Errno::PERM | Errno::ROFS) => return Failure::denied(),
                Some(Errno::LOOP) => return link_refused(),
                Some(Errno::NOENT | Errno::STALE) => Code::NotFound,
                Some(Errno::EXIST) => Code::AlreadyExists,
                Some(Errno::NOTDIR | Errno::ISDIR | Errno::NXIO) => Code::WrongKind,
                Some(Errno::NOTEMPTY) => Code::NotEmpty,
                Some(Errno::BUSY | Errno::XDEV | Errno::INVAL | Errno::MLINK | Errno::AGAIN) => Code::Conflict,
                Some(Errno::NAMETOOLONG | Errno::ILSEQ) => Code::BadRequest,
                Some(Errno::NOSPC | Errno::DQUOT | Errno::FBIG) => Code::NoSpace,
                _ => Code::Internal,
            };
            code.because(crate::error::reason(&error))
        })
    }
}

pub(super) fn link_refused() -> Failure {
    Code::LinkRefused.because("the path leads through a link, which is not followed; see `followLinks`")
}

/// For a walk: what has gone, changed its kind or is closed to us is left out.
pub(super) fn unless_gone<T>(found: ApiResult<T>) -> ApiResult<Option<T>> {
    match found {
        Err(Failure { code: Code::NotFound | Code::PathDenied | Code::LinkRefused | Code::WrongKind, .. }) => Ok(None),
        found => found.map(Some),
    }
}

/// Where a file is or would be.
pub(super) struct FileLocation {
    /// With no link in it.
    pub path: PathBuf,
    /// The deepest directory above it that exists.
    pub dir: Rc<OwnedFd>,
    /// The directories between that and the file.
    pub missing: Vec<OsString>,
}

impl FileLocation {
    pub fn find(path: PathBuf) -> ApiResult<Self> {
        let mut dir = fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).or_failure()?;
        let mut missing = Vec::new();
        for name in path.parent().into_iter().flatten().skip(1) {
            if !missing.is_empty() {
                missing.push(name.to_owned());
                continue;
            }
            match descend(&dir, name) {
                Ok(next) => dir = next,
                Err(failure) if failure.code == Code::NotFound => missing.push(name.to_owned()),
                Err(failure) => return Err(failure),
            }
        }
        Ok(Self { path, dir: dir.into(), missing })
    }

    pub fn name(&self) -> &OsStr {
        name_of(&self.path)
    }

    /// What lies here now.
    pub fn node(&self) -> ApiResult<FileNode> {
        if !self.missing.is_empty() {
            return Err(Errno::NOENT).or_failure();
        }
        FileNode::new(self.dir.clone(), self.path.clone())
    }

    /// Makes the missing directories.
    pub fn make_parents(&mut self) -> ApiResult<()> {
        for name in std::mem::take(&mut self.missing) {
            match fs::mkdirat(&*self.dir, &name, Mode::from_raw_mode(0o777)) {
                Err(Errno::EXIST) => {}
                made => made.or_failure()?,
            }
            self.dir = descend(&self.dir, &name)?.into();
        }
        Ok(())
    }
}

fn name_of(path: &Path) -> &OsStr {
    path.file_name().unwrap_or(".".as_ref())
}

fn descend(dir: &OwnedFd, name: &OsStr) -> ApiResult<OwnedFd> {
    let next = fs::openat(dir, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty()).or_failure()?;
    match FileType::from_raw_mode(fs::fstat(&next).or_failure()?.st_mode) {
        FileType::Directory => Ok(next),
        FileType::Symlink => Err(link_refused()),
        _ => Err(Code::WrongKind.because("a name on the way is not a directory")),
    }
}

/// Something that exists, as it was when we looked.
pub(super) struct FileNode {
    pub dir: Rc<OwnedFd>,
    pub path: PathBuf,
    pub stat: Stat,
}

impl FileNode {
    fn new(dir: Rc<OwnedFd>, path: PathBuf) -> ApiResult<Self> {
        let stat = fs::statat(&*dir, name_of(&path), AtFlags::SYMLINK_NOFOLLOW).or_failure()?;
        Ok(Self { dir, path, stat })
    }

    /// The file at a `path` that has no link in it.
    pub fn at(path: PathBuf) -> ApiResult<Self> {
        FileLocation::find(path)?.node()
    }

    pub fn name(&self) -> &OsStr {
        name_of(&self.path)
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.stat.st_mode)
    }

    pub fn is_dir(&self) -> bool {
        self.kind() == FileType::Directory
    }

    /// The directory from which a walk that starts here names its results.
    pub fn base(&self) -> &Path {
        if self.is_dir() { &self.path } else { self.path.parent().unwrap_or(&self.path) }
    }

    pub fn target(&self) -> ApiResult<PathBuf> {
        Ok(OsStr::from_bytes(fs::readlinkat(&*self.dir, self.name(), Vec::new()).or_failure()?.as_bytes()).into())
    }

    /// Opens a regular file for reading. The status is that of what was opened.
    pub fn open_file(&self) -> ApiResult<(File, Stat)> {
        let regular = |stat: &Stat| match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile => Ok(()),
            FileType::Symlink => Err(link_refused()),
            FileType::Directory => Err(Code::WrongKind.because("this is a directory; `archive` fetches those")),
            _ => Err(Code::WrongKind.because("this is not a regular file")),
        };
        regular(&self.stat)?;
        // By now it may be a FIFO, which must not hold us up.
        let file = self.open(OFlags::NONBLOCK | OFlags::NOCTTY)?;
        let stat = fs::fstat(&file).or_failure()?;
        regular(&stat).map(|()| (file.into(), stat))
    }

    pub fn open(&self, flags: OFlags) -> ApiResult<OwnedFd> {
        fs::openat(&*self.dir, self.name(), flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty()).or_failure()
    }

    /// What a directory holds, in the order of the names as text.
    pub fn children(&self) -> ApiResult<impl Iterator<Item = ApiResult<Self>>> {
        // It bounds the depth of every walk.
        if self.path.as_os_str().len() >= MAX_PATH_LEN {
            return Err(Code::Conflict.because("the tree has a path that is longer than 4,095 bytes"));
        }
        let dir = Rc::new(self.open(OFlags::DIRECTORY)?);
        let mut names = Vec::new();
        for entry in fs::Dir::new(dir.try_clone()?).or_failure()? {
            let name = OsStr::from_bytes(entry.or_failure()?.file_name().to_bytes()).to_owned();
            if name != "." && name != ".." {
                names.push(name);
            }
        }
        names.sort_by_cached_key(|name| name.to_string_lossy().into_owned());
        Ok(names.into_iter().map(move |name| Self::new(dir.clone(), self.path.join(name))))
    }
}
