//! What the guard's threads share. It lasts as long as the init.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use rustix::fs::{self, AtFlags, Mode, OFlags, Stat};
use rustix::io::{Errno, Result};
use rustix::thread::UnshareFlags;

use super::discarded::Discarded;
use super::git::denied_files::DeniedFiles;
use super::git::draft::Drafts;
use super::git::history::FileVersion;
use super::git::plain_dirs::PlainDirs;
use super::git::records::Records;
use super::reporter::Reporter;
use super::util::{FileId, file_id};
use crate::rules::Rules;
use crate::rules::git::{Programs, Repository};
use crate::sandbox::spec::GuardSpec;
use crate::sys::process::{self, spawn_thread};
use crate::sys::seccomp::Listener;
use crate::util::sync::lock;

pub(super) const STACK_SIZE: usize = 512 << 10;

pub(super) struct GuardState {
    pub spec: Arc<GuardSpec>,
    /// They change only under the exclusive lock.
    rules: Mutex<Arc<Rules>>,
    /// Where the supervisor has said that the jail may connect.
    pub allowed_addresses: Mutex<HashSet<SocketAddr>>,
    pub listener: OnceLock<Listener>,
    /// A `/proc` of the jail's processes, and our own `fd` in it.
    pub proc: OwnedFd,
    own_fds: OwnedFd,
    /// Each call holds this. One that changes what other names mean, such as a rename, holds it for writing.
    pub names: RwLock<()>,
    /// The open `/proc/N/status` of recent callers. Opening it costs more than reading it.
    pub statuses: Mutex<HashMap<i32, Arc<OwnedFd>>>,
    /// The sockets that the jail has bound. Each is held open, so that its inode number is not used again.
    pub sockets: Mutex<HashMap<FileId, OwnedFd>>,
    pub programs: Programs,
    pub plain_dirs: PlainDirs,
    pub drafts: Drafts,
    pub records: Records,
    pub checkouts: Mutex<Checkouts>,
    pub denied_files: DeniedFiles,
    pub discarded: Discarded,
    pub reporter: Reporter,
}

#[derive(Default)]
pub(super) struct Checkouts {
    /// What git has removed. It does that before it writes a file anew.
    pub removed: HashMap<PathBuf, (FileVersion, Mode)>,
    /// By index, the files that do not have the content that git wrote.
    pub withheld: HashMap<PathBuf, (Repository, BTreeSet<PathBuf>)>,
}

impl GuardState {
    pub fn new(spec: &Arc<GuardSpec>, proc: OwnedFd, reporter: Reporter) -> Result<Self> {
        Ok(Self {
            spec: spec.clone(),
            rules: Mutex::new(spec.initial_rules.clone()),
            allowed_addresses: Mutex::default(),
            listener: OnceLock::new(),
            own_fds: fs::openat(&proc, c"self/fd", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?,
            proc,
            names: RwLock::default(),
            statuses: Mutex::default(),
            sockets: Mutex::default(),
            programs: Programs::default(),
            plain_dirs: PlainDirs::default(),
            drafts: Drafts::default(),
            records: Records::default(),
            checkouts: Mutex::default(),
            denied_files: DeniedFiles::default(),
            discarded: Discarded::default(),
            reporter,
        })
    }

    pub fn listener(&self) -> &Listener {
        self.listener.wait()
    }

    pub fn rules(&self) -> Arc<Rules> {
        lock(&self.rules).clone()
    }

    /// Returns those that it had.
    pub fn replace_rules(&self, rules: Arc<Rules>) -> Arc<Rules> {
        std::mem::replace(&mut lock(&self.rules), rules)
    }

    pub fn lock_shared(&self) -> RwLockReadGuard<'_, ()> {
        self.names.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for the calls in progress, and keeps others from starting.
    pub fn lock_exclusive(&self) -> RwLockWriteGuard<'_, ()> {
        self.names.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// The path of our descriptor's file in the jail.
    pub fn path_of(&self, fd: impl AsFd) -> Result<PathBuf> {
        let read = |fd: BorrowedFd| fs::readlinkat(&self.own_fds, fd.as_raw_fd().to_string(), Vec::new());
        let (mut name, mut above, mut rest) = (read(fd.as_fd()), None::<OwnedFd>, Vec::new());
        // The kernel tells no name of more than 4,095 bytes, so climb to a directory that has a shorter one.
        while name == Err(Errno::NAMETOOLONG) {
            let dir = above.as_ref().map_or(fd.as_fd(), AsFd::as_fd);
            let parent = fs::openat(dir, c"..", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
            let parent = parent.map_err(|_| Errno::NAMETOOLONG)?;
            rest.push(entry_for(&parent, &fs::fstat(dir)?)?);
            (name, above) = (read(parent.as_fd()), Some(parent));
        }
        let mut path = PathBuf::from(OsString::from_vec(name?.into_bytes()));
        path.extend(rest.iter().rev());
        Ok(path)
    }

    pub fn reopen(&self, fd: impl AsFd, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
        let flags = (flags | OFlags::CLOEXEC) - OFlags::NOFOLLOW;
        fs::openat(&self.own_fds, fd.as_fd().as_raw_fd().to_string(), flags, mode)
    }

    /// If the thread cannot be prepared, `work` is dropped.
    pub fn spawn(&'static self, work: impl FnOnce() + Send + 'static) -> Result<()> {
        spawn_thread(STACK_SIZE, || {
            if self.prepare_thread().is_ok() {
                work();
            }
        })
    }

    /// Each thread takes on its caller's umask. Its working directory is our `/proc`, which the jail may lack.
    pub fn prepare_thread(&self) -> Result<()> {
        process::unshare(UnshareFlags::FS)?;
        rustix::process::fchdir(&self.proc)
    }
}

/// The name that `dir` has for its subdirectory `child`.
fn entry_for(dir: &OwnedFd, child: &Stat) -> Result<OsString> {
    for entry in fs::Dir::read_from(dir)? {
        let entry = entry?;
        let is_child = |stat: Stat| file_id(&stat) == file_id(child);
        if fs::statat(dir, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW).is_ok_and(is_child) {
            return Ok(OsStr::from_bytes(entry.file_name().to_bytes()).to_owned());
        }
    }
    Err(Errno::NOENT)
}
