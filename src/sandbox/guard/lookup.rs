//! Resolves a path as its caller would, down to a directory that we hold and one name in it.
//!
//! The kernel does the work wherever that is the same for us as for the caller. It is not in
//! `/proc`, where `self` would be the guard, so there we go name by name.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::{Errno, Result};

use super::calling_thread::CallingThread;
use super::fast_path;
use super::syscall::PathArg;
use crate::rules::symlinks::{self, MAX_LINKS};

const DIRECTORY: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// An open directory and its path.
type NamedDir = (OwnedFd, PathBuf);

/// The result of resolving a path.
pub(super) struct FoundPath {
    /// The directory that holds `name`. With no name, the file itself, as a descriptor gave it.
    fd: OwnedFd,
    name: Option<OsString>,
    /// In full, with no link in it.
    pub path: PathBuf,
    /// What is there now.
    pub stat: Option<Stat>,
    /// It was written with a slash at its end.
    pub must_be_dir: bool,
}

impl FoundPath {
    pub fn kind(&self) -> Option<FileType> {
        self.stat.map(|stat| FileType::from_raw_mode(stat.st_mode))
    }

    /// Its name is `.` or `..`, which no call makes, moves or removes.
    pub fn is_dot(&self) -> bool {
        self.name.as_ref().is_some_and(|name| name == "." || name == "..")
    }

    /// The directory and the name, for a call that follows no link there.
    pub fn entry(&self) -> Result<(BorrowedFd<'_>, OsString)> {
        let mut name = self.name.clone().ok_or(Errno::NOENT)?;
        if self.must_be_dir {
            name.push("/");
        }
        Ok((self.fd.as_fd(), name))
    }

    /// Removes what we have just created there.
    pub fn remove(&self) {
        if let Some(name) = &self.name {
            let _ = fs::unlinkat(&self.fd, name, AtFlags::empty())
                .or_else(|_| fs::unlinkat(&self.fd, name, AtFlags::REMOVEDIR));
        }
    }

    /// Opens this very file. If a link has taken its place, that is ELOOP.
    pub fn open(&self, caller: &CallingThread, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
        let directory = if self.must_be_dir { OFlags::DIRECTORY } else { OFlags::empty() };
        let flags = flags | directory | OFlags::CLOEXEC | OFlags::NOCTTY;
        match &self.name {
            Some(name) => fs::openat(&self.fd, name, flags | OFlags::NOFOLLOW, mode),
            None => caller.guard.reopen(&self.fd, flags, mode),
        }
    }
}

impl CallingThread {
    /// `follow` is about a link at the very end.
    pub fn find(&self, at: &PathArg, follow: bool) -> Result<FoundPath> {
        if at.path.is_empty() {
            return if at.may_be_empty { self.by_descriptor(self.open_path(at.dir)?) } else { Err(Errno::NOENT) };
        }
        let ((parent, name), must_be_dir) = (split(&at.path), at.path.ends_with(b"/"));
        let dir = match fast_path::directory(self, at.dir, parent) {
            Some(dir) => dir,
            None if parent.starts_with(b"/") => self.directory(None, parent)?,
            None => self.directory(Some(self.open_path(at.dir)?), parent)?,
        };
        if follow { self.walk(dir, name, must_be_dir) } else { self.child(dir, name, must_be_dir) }
    }

    /// As `find`, within the limits that `openat2` takes. The kernel applies those.
    pub fn find_within(&self, at: &PathArg, follow: bool, limits: ResolveFlags) -> Result<FoundPath> {
        if limits.is_empty() {
            return self.find(at, follow);
        }
        let is_scoped = limits.intersects(ResolveFlags::BENEATH | ResolveFlags::IN_ROOT);
        let base = if is_scoped || !at.path.starts_with(b"/") { Some(self.open_path(at.dir)?) } else { None };
        let locate = |path: &Path, flags| {
            let base = base.as_ref().map_or(CWD, AsFd::as_fd);
            fs::openat2(base, path, flags | OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), limits)
        };
        let whole = if follow {
            locate(Path::new(OsStr::from_bytes(&at.path)), OFlags::empty())
        } else {
            // Without a slash at its end, which would have the kernel follow a link there.
            locate(&join(split(&at.path)), OFlags::NOFOLLOW)
        };
        match whole {
            Err(errno) if errno != Errno::NOENT => return Err(errno),
            // Only we can find `/proc/self` as the caller.
            _ if !is_scoped => return self.find(at, follow),
            _ => {}
        }
        let (mut parent, mut must_be_dir, mut last) = (PathBuf::new(), at.path.ends_with(b"/"), None);
        symlinks::follow(join(split(&at.path)).as_os_str(), Errno::LOOP, |name, is_last| {
            if !is_last {
                parent.push(name);
                return Ok(None);
            }
            if name == ".." {
                last = Some(self.by_descriptor(locate(&parent.join(name), OFlags::DIRECTORY)?)?);
                return Ok(None);
            }
            let dir = locate(if parent.as_os_str().is_empty() { Path::new(".") } else { &parent }, OFlags::DIRECTORY)?;
            let found = last.insert(self.child(self.named(dir)?, name.as_bytes(), must_be_dir)?);
            if found.kind() != Some(FileType::Symlink) || !follow {
                return Ok(None);
            }
            self.may_read(&found.path)?;
            let target = fs::readlinkat(&found.fd, name, Vec::new())?.into_bytes();
            must_be_dir |= target.ends_with(b"/");
            Ok(Some(join(split(&target))))
        })?;
        last.ok_or(Errno::NOENT)
    }

    pub fn by_descriptor(&self, fd: OwnedFd) -> Result<FoundPath> {
        let (path, stat) = (self.guard.path_of(&fd)?, fs::fstat(&fd)?);
        // The kernel adds this to the name of a removed file, and a name may also end in it.
        if let Some(former) = path.as_os_str().as_bytes().strip_suffix(b" (deleted)") {
            self.may_read(Path::new(OsStr::from_bytes(former)))?;
        }
        // It was moved out of the jail's view, and so has no name that we could check.
        if path == Path::new("/") && FileType::from_raw_mode(stat.st_mode) != FileType::Directory {
            return Err(Errno::ACCESS);
        }
        self.hide_own_proc_entry(&path)?;
        Ok(FoundPath { fd, name: None, path, stat: Some(stat), must_be_dir: false })
    }

    /// What `dir` has at `name`. It follows no link.
    fn child(&self, (fd, dir): NamedDir, name: &[u8], must_be_dir: bool) -> Result<FoundPath> {
        let name = OsStr::from_bytes(name);
        let path = match name.as_bytes() {
            b"." => dir,
            b".." => dir.parent().unwrap_or(&dir).to_owned(),
            _ => dir.join(name),
        };
        self.hide_own_proc_entry(&path)?;
        let stat = match fs::statat(&fd, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => None,
            stat => Some(stat?),
        };
        Ok(FoundPath { fd, name: Some(name.to_owned()), path, stat, must_be_dir })
    }

    /// Resolves a relative `path` name by name, and follows every link.
    fn walk(&self, start: NamedDir, path: &[u8], mut must_be_dir: bool) -> Result<FoundPath> {
        let (mut dir, mut last, mut links) = (Some(start), None, 0);
        symlinks::follow(OsStr::from_bytes(path), Errno::LOOP, |name, is_last| {
            let mut found = self.child(dir.take().ok_or(Errno::NOENT)?, name.as_bytes(), false)?;
            if found.kind() == Some(FileType::Symlink) {
                // As in the kernel, magic links count too, and ELOOP comes before any other error.
                links += 1;
                if links > MAX_LINKS {
                    return Err(Errno::LOOP);
                }
                if let Some(target) = self.read_link(&found, name)? {
                    must_be_dir |= is_last && target.ends_with(b"/");
                    let (parent, name) = split(&target);
                    let (next, rest) = self.begin_walk(Some(found.fd), parent)?;
                    dir = Some(next);
                    return Ok(Some(join((rest, name))));
                }
                let object = fs::openat(&found.fd, name, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
                found = self.by_descriptor(object)?;
            }
            if is_last {
                last = Some(FoundPath { must_be_dir, ..found });
            } else {
                dir = Some(self.named(found.open(self, DIRECTORY, Mode::empty())?)?);
            }
            Ok(None)
        })?;
        last.ok_or(Errno::NOENT)
    }

    /// The target as the caller would see it. None for a magic link such as `fd/3`, which only the kernel can follow.
    fn read_link(&self, link: &FoundPath, name: &OsStr) -> Result<Option<Vec<u8>>> {
        self.may_read(&link.path)?;
        Ok(Some(match link.path.strip_prefix("/proc").ok().and_then(Path::to_str) {
            Some("self") => self.process()?.to_string().into_bytes(),
            Some("thread-self") => format!("{}/task/{}", self.process()?, self.call.thread).into_bytes(),
            Some(rest) if rest.starts_with(|c: char| c.is_ascii_digit()) => return Ok(None),
            _ => match fs::readlinkat(&link.fd, name, Vec::new()) {
                // It is no link any more.
                Err(Errno::INVAL | Errno::NOENT) => name.as_bytes().to_vec(),
                target => target?.into_bytes(),
            },
        }))
    }

    /// Opens the directory that `parent` leads to from `base`.
    fn directory(&self, base: Option<OwnedFd>, parent: &[u8]) -> Result<NamedDir> {
        match self.begin_walk(base, parent)? {
            (dir, b"") => Ok(dir),
            (dir, rest) => self.named(self.walk(dir, rest, false)?.open(self, DIRECTORY, Mode::empty())?),
        }
    }

    /// A directory, and the part of `parent` that is left to walk from it: none if the kernel could resolve it for us.
    fn begin_walk<'a>(&self, base: Option<OwnedFd>, parent: &'a [u8]) -> Result<(NamedDir, &'a [u8])> {
        let may_lead_to_proc = |name: &[u8]| matches!(name, b"proc" | b"self" | b"thread-self" | b"fd");
        if !parent.is_empty() && !parent.split(|byte| *byte == b'/').any(may_lead_to_proc) {
            let from = base.as_ref().map_or(CWD, AsFd::as_fd);
            let dir = fs::openat2(from, parent, DIRECTORY, Mode::empty(), ResolveFlags::NO_MAGICLINKS);
            match dir.and_then(|dir| self.named(dir)) {
                Ok((_, name)) if name.starts_with("/proc") => {}
                Err(Errno::LOOP) => {}
                dir => return Ok((dir?, b"")),
            }
        }
        let slashes = parent.iter().take_while(|byte| **byte == b'/').count();
        let dir = match base {
            Some(base) if slashes == 0 => base,
            _ => fs::open(c"/", DIRECTORY, Mode::empty())?,
        };
        Ok((self.named(dir)?, &parent[slashes..]))
    }

    fn named(&self, dir: OwnedFd) -> Result<NamedDir> {
        self.guard.path_of(&dir).map(|name| (dir, name))
    }

    /// The guard may open its own entries in `/proc`, and the jail must not.
    fn hide_own_proc_entry(&self, path: &Path) -> Result<()> {
        let process =
            path.strip_prefix("/proc").ok().and_then(|rest| rest.iter().next()?.to_str()?.parse::<u32>().ok());
        match process.map(|id| fs::statat(&self.guard.proc, format!("self/task/{id}"), AtFlags::empty())) {
            None | Some(Err(Errno::NOENT)) => Ok(()),
            Some(_) => Err(Errno::NOENT),
        }
    }
}

/// The directories of a path that is not empty, and its last name.
fn split(path: &[u8]) -> (&[u8], &[u8]) {
    let trimmed = &path[..path.iter().rposition(|byte| *byte != b'/').map_or(0, |last| last + 1)];
    match trimmed.iter().rposition(|byte| *byte == b'/') {
        Some(slash) => trimmed.split_at(slash + 1),
        None if trimmed.is_empty() => (b"/", b"."),
        None => (b"", trimmed),
    }
}

/// Undoes `split`. The path ends in a name, never in a slash.
fn join((parent, name): (&[u8], &[u8])) -> PathBuf {
    OsStr::from_bytes(&[parent, name].concat()).into()
}
