//! Watches the protected paths that no guard holds.
//!
//! One that was missing and appears is renamed aside. One that the host replaces has lost its
//! read-only mount, and gets a new one. Both are found by looking often, since closing an inotify
//! descriptor would add milliseconds to every command.

use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, RenameFlags};
use rustix::io::{Errno, Result};
use rustix::mount::MountAttrFlags;
use rustix::process::Pid;
use rustix::thread::LinkNameSpaceType;

use super::audit::{Audit, new_id};
use crate::error::reason;
use crate::policy::Rules;
use crate::sys::{mount, process};

#[derive(Default)]
pub(super) struct Watch {
    /// With whether each has appeared before.
    missing: Vec<(PathBuf, bool)>,
    /// With what each is on the host.
    present: Vec<(PathBuf, Option<Identity>)>,
    /// The jail's mount namespace.
    namespace: Option<OwnedFd>,
}

/// An inode, and when it last changed.
type Identity = (u64, i64, i64);

fn identity(path: &Path) -> Option<Identity> {
    // An inode's number is soon used again. A directory's time changes with its entries.
    path.symlink_metadata().ok().map(|found| {
        if found.is_dir() { (found.ino(), 0, 0) } else { (found.ino(), found.ctime(), found.ctime_nsec()) }
    })
}

impl Watch {
    /// It must come before the jail's init closes itself off.
    pub fn new(rules: &Rules, init: Pid) -> std::io::Result<Self> {
        let mut watch = Self::default();
        for (path, exists) in rules.protected() {
            if exists { watch.present.push((path.clone(), identity(&path))) } else { watch.missing.push((path, false)) }
        }
        if !watch.present.is_empty() {
            watch.namespace = Some(File::open(format!("/proc/{init}/ns/mnt"))?.into());
        }
        Ok(watch)
    }

    /// Returns false if the jail must end.
    pub fn look(&mut self, audit: &Audit, running: bool) -> bool {
        let mut may_go_on = true;
        // One look may catch an editor between two renames. After two, the host has removed it.
        let removed = self.present.extract_if(.., |(path, known)| known.is_none() && is_missing(path));
        self.missing.extend(removed.map(|(path, _)| (path, false)));
        for (path, known) in self.present.iter_mut().filter(|_| running) {
            let now = identity(path);
            if std::mem::replace(known, now) != now
                && now.is_some()
                && self.namespace.as_ref().is_none_or(|inside| protect_again(inside, path).is_err())
            {
                audit.notice(format_args!(
                    "the jail is ended: {} was replaced, and cannot be protected again",
                    path.display()
                ));
                may_go_on = false;
            }
        }
        for (path, before) in &mut self.missing {
            let (shown, ended) = (path.display(), if running { ", so the jail is ended" } else { "" });
            match set_aside(path) {
                Ok(None) => continue,
                Ok(Some(aside)) if *before => audit.notice(format_args!("the protected {shown} appeared again{ended}; it is now {}", aside.display())),
                Ok(Some(aside)) => audit.notice(format_args!(
                    "the protected {shown} appeared, and is now {}; to let a jail write it, create it and add --write for it",
                    aside.display()
                )),
                Err(errno) => {
                    audit.notice(format_args!("the protected {shown} appeared and cannot be moved ({}){ended}; remove it", reason(&errno.into())));
                    *before = true;
                }
            }
            may_go_on &= !std::mem::replace(before, true);
        }
        may_go_on
    }
}

fn is_missing(path: &Path) -> bool {
    matches!(fs::lstat(path), Err(Errno::NOENT | Errno::NOTDIR))
}

/// Renames `path`, or a link on the way to it. Returns the new name, if anything was there.
fn set_aside(path: &Path) -> Result<Option<PathBuf>> {
    // The usual case, in one call. A link on the way counts only once it leads somewhere.
    if is_missing(path) {
        return Ok(None);
    }
    let (mut dir, mut at) = (mount::locate(CWD, c"/")?, PathBuf::from("/"));
    for name in path.iter().skip(1) {
        let next = match with_access(&dir, || mount::open_name(&dir, name.as_bytes(), fs::OFlags::PATH, Mode::empty()))
        {
            Err(Errno::NOENT | Errno::NOTDIR) => return Ok(None),
            next => next?,
        };
        if at.join(name) == path || FileType::from_raw_mode(fs::fstat(&next)?.st_mode) == FileType::Symlink {
            return with_access(&dir, || rename_aside(&dir, name)).map(|aside| Some(at.join(aside)));
        }
        (dir, at) = (next, at.join(name));
    }
    Ok(None)
}

/// Never over anything, and to a name that the jail cannot have taken beforehand.
fn rename_aside(dir: &OwnedFd, name: &OsStr) -> Result<OsString> {
    let aside = [name, format!("refused-{}", new_id().map_err(|_| Errno::AGAIN)?).as_ref()].join(OsStr::new("."));
    fs::renameat_with(dir, name, dir, &aside, RenameFlags::NOREPLACE).map(|()| aside)
}

/// The jail may have closed `dir` to its own user, who is also ours.
fn with_access<T>(dir: &OwnedFd, action: impl Fn() -> Result<T>) -> Result<T> {
    match action() {
        Err(Errno::ACCESS) => {
            let set = |mode| fs::chmodat(CWD, format!("/proc/self/fd/{}", dir.as_raw_fd()), mode, AtFlags::empty());
            let mode = Mode::from_raw_mode(fs::fstat(dir)?.st_mode);
            let done = set(mode | Mode::RWXU).and_then(|()| action());
            set(mode).and(done)
        }
        done => done,
    }
}

/// Mounts `path` read-only in the jail, unless it is so already.
fn protect_again(namespace: &OwnedFd, path: &Path) -> Result<()> {
    let path = CString::new(path.as_os_str().as_bytes()).map_err(|_| Errno::INVAL)?;
    let protect = || {
        process::join(namespace, LinkNameSpaceType::Mount)?;
        let place = mount::locate(CWD, &path)?;
        if fs::fstatvfs(&place)?.f_flag.contains(fs::StatVfsMountFlags::RDONLY) {
            return Ok(());
        }
        let copy = mount::copy(&place, c"")?;
        mount::restrict(&copy, MountAttrFlags::MOUNT_ATTR_RDONLY, None).and_then(|()| mount::attach(copy, place, c""))
    };
    // If it is replaced once more meanwhile, the next look sees that.
    let mut helper = process::copy_into(rustix::thread::UnshareFlags::empty(), None, |_| {
        matches!(protect(), Err(errno) if errno != Errno::NOENT).into()
    })?;
    if helper.wait()?.succeeded { Ok(()) } else { Err(Errno::PERM) }
}
