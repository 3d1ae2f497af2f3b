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

use super::caller::Caller;
use super::calls::At;
use super::shortcut;

const MAX_LINKS: usize = 40;
const DIRECTORY: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// Where a path leads.
pub(super) struct Found {
    /// The directory that holds `name`. With no name, the thing itself, as a descriptor gave it.
    place: OwnedFd,
    name: Option<OsString>,
    /// In full, with no link in it.
    pub path: PathBuf,
    /// What is there now.
    pub stat: Option<Stat>,
    /// It was written with a slash at its end.
    pub must_be_dir: bool,
}

impl Found {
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
        Ok((self.place.as_fd(), name))
    }

    /// Takes back what we have just made there.
    pub fn remove(&self) {
        if let Some(name) = &self.name {
            let _ = fs::unlinkat(&self.place, name, AtFlags::empty())
                .or_else(|_| fs::unlinkat(&self.place, name, AtFlags::REMOVEDIR));
        }
    }

    /// Opens this very thing. If a link has taken its place, that is ELOOP.
    pub fn open(&self, caller: &Caller, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
        let flags = flags
            | OFlags::CLOEXEC
            | OFlags::NOCTTY
            | if self.must_be_dir { OFlags::DIRECTORY } else { OFlags::empty() };
        match &self.name {
            Some(name) => fs::openat(&self.place, name, flags | OFlags::NOFOLLOW, mode),
            None => caller.guard.reopen(&self.place, flags, mode),
        }
    }
}

impl Caller {
    /// `follow` is about a link at the very end.
    pub fn find(&self, at: &At, follow: bool) -> Result<Found> {
        match at.path.first() {
            None if at.may_be_empty => self.by_descriptor(self.place(at.dir)?),
            None => Err(Errno::NOENT),
            Some(first) => {
                let (way, name) = split(&at.path);
                let dir = match shortcut::directory(self, at.dir, way) {
                    Some(dir) => dir,
                    None if *first == b'/' => self.directory(None, way, &mut 0)?,
                    None => self.directory(Some(self.place(at.dir)?), way, &mut 0)?,
                };
                self.last_name(dir, name, at.path.ends_with(b"/"), follow, &mut 0)
            }
        }
    }

    /// As `find`, within the limits that `openat2` takes. The kernel applies those.
    pub fn find_within(&self, at: &At, follow: bool, limits: ResolveFlags) -> Result<Found> {
        let is_scoped = limits.intersects(ResolveFlags::BENEATH | ResolveFlags::IN_ROOT);
        let base = if is_scoped || !at.path.starts_with(b"/") { Some(self.place(at.dir)?) } else { None };
        let locate = |path: &[u8], flags| {
            let base = base.as_ref().map_or(CWD, AsFd::as_fd);
            fs::openat2(base, path, flags | OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), limits)
        };
        let whole = match split(&at.path) {
            _ if follow => locate(&at.path, OFlags::empty()),
            // Without a slash at its end, which would have the kernel follow a link there.
            (way, name) => locate(&[way, name].concat(), OFlags::NOFOLLOW),
        };
        match whole {
            Err(errno) if errno != Errno::NOENT => return Err(errno),
            // Only we can find `/proc/self` as the caller.
            _ if !is_scoped => return self.find(at, follow),
            _ => {}
        }
        let mut path = at.path.clone();
        for _ in 0..=MAX_LINKS {
            let (way, name) = split(&path);
            if name == b".." {
                return self.by_descriptor(locate(&path, OFlags::DIRECTORY)?);
            }
            let dir = locate(if way.is_empty() { b"." } else { way }, OFlags::DIRECTORY)?;
            let dir_name = self.guard.name_of(&dir)?;
            let found = self.last_name((dir, dir_name), name, path.ends_with(b"/"), false, &mut 0)?;
            if found.kind() != Some(FileType::Symlink) || !follow {
                return Ok(found);
            }
            self.may_read(&found.path)?;
            let target = fs::readlinkat(&found.place, name, Vec::new())?.into_bytes();
            let (way, end) =
                (if target.starts_with(b"/") { b"" } else { way }, if found.must_be_dir { "/" } else { "" });
            path = [way, &target, end.as_bytes()].concat();
        }
        Err(Errno::LOOP)
    }

    pub fn by_descriptor(&self, place: OwnedFd) -> Result<Found> {
        let (path, stat) = (self.guard.name_of(&place)?, fs::fstat(&place)?);
        // The kernel adds this to the name of a removed file, and a name may also end in it.
        if let Some(former) = path.as_os_str().as_bytes().strip_suffix(b" (deleted)") {
            self.may_read(Path::new(OsStr::from_bytes(former)))?;
        }
        // It was moved out of the jail's view, and so has no name that we could check.
        if path.parent().is_none() && FileType::from_raw_mode(stat.st_mode) != FileType::Directory && path.is_absolute()
        {
            return Err(Errno::ACCESS);
        }
        self.refuse_own(&path)?;
        Ok(Found { place, name: None, path, stat: Some(stat), must_be_dir: false })
    }

    fn walk(&self, base: Option<OwnedFd>, path: &[u8], follow: bool, links: &mut usize) -> Result<Found> {
        let (way, name) = split(path);
        let dir = self.directory(base, way, links)?;
        self.last_name(dir, name, path.ends_with(b"/"), follow, links)
    }

    fn last_name(
        &self,
        dir: (OwnedFd, PathBuf),
        name: &[u8],
        must_be_dir: bool,
        follow: bool,
        links: &mut usize,
    ) -> Result<Found> {
        let ((place, dir), name) = (dir, OsStr::from_bytes(name));
        let path = match name.as_bytes() {
            b"." => dir.clone(),
            b".." => dir.parent().unwrap_or(&dir).to_owned(),
            _ => dir.join(name),
        };
        self.refuse_own(&path)?;
        let stat = match fs::statat(&place, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => None,
            stat => Some(stat?),
        };
        let found = Found { place, name: Some(name.to_owned()), path, stat, must_be_dir };
        if found.kind() != Some(FileType::Symlink) || !follow {
            return Ok(found);
        }
        *links += 1;
        if *links > MAX_LINKS {
            return Err(Errno::LOOP);
        }
        self.may_read(&found.path)?;
        let mut target = match found.path.strip_prefix("/proc").ok().and_then(Path::to_str) {
            Some("self") => self.process()?.to_string().into_bytes(),
            Some("thread-self") => format!("{}/task/{}", self.process()?, self.call.thread).into_bytes(),
            // Only the kernel can follow a process's links, such as `fd/3` and `cwd`.
            Some(rest) if rest.starts_with(|c: char| c.is_ascii_digit()) => {
                let place = fs::openat(&found.place, name, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
                return self.by_descriptor(place).map(|found| Found { must_be_dir, ..found });
            }
            _ => match fs::readlinkat(&found.place, name, Vec::new()) {
                // It is no link any more.
                Err(Errno::INVAL | Errno::NOENT) => name.as_bytes().to_vec(),
                target => target?.into_bytes(),
            },
        };
        target.extend(must_be_dir.then_some(b'/'));
        self.walk(Some(found.place), &target, true, links)
    }

    /// Opens the directory that `way` leads to from `base`, and returns it with its name.
    fn directory(&self, base: Option<OwnedFd>, way: &[u8], links: &mut usize) -> Result<(OwnedFd, PathBuf)> {
        let named = |dir: OwnedFd| self.guard.name_of(&dir).map(|name| (dir, name));
        let names = || way.split(|byte| *byte == b'/').filter(|name| !name.is_empty());
        if !way.is_empty() && !names().any(|name| matches!(name, b"proc" | b"self" | b"thread-self" | b"fd")) {
            let from = base.as_ref().map_or(CWD, AsFd::as_fd);
            match fs::openat2(from, way, DIRECTORY, Mode::empty(), ResolveFlags::NO_MAGICLINKS).and_then(named) {
                Ok((_, name)) if name.starts_with("/proc") => {}
                Err(Errno::LOOP) => {}
                found => return found,
            }
        }
        let mut dir =
            base.filter(|_| !way.starts_with(b"/")).map_or_else(|| fs::open(c"/", DIRECTORY, Mode::empty()), Ok)?;
        for name in names() {
            dir = self.walk(Some(dir), name, true, links)?.open(self, DIRECTORY, Mode::empty())?;
        }
        named(dir)
    }

    /// The guard may open its own entries in `/proc`, and the jail must not.
    fn refuse_own(&self, path: &Path) -> Result<()> {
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
