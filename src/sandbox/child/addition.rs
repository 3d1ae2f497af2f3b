//! Adds a mount and links to the root of a jail that runs, from within its mount namespace.
//!
//! The jail may have put anything in its private directories, so no link is followed.

use std::ffi::{CStr, CString};
use std::os::fd::OwnedFd;

use rustix::fs::{self, CWD, Mode};
use rustix::io::{Errno, Result};
use rustix::mount::UnmountFlags;

use super::mount_point::{ensure, existing};
use crate::sys::mount::{attach, copy, locate, unseal};

/// Its paths are relative to the root, with no link in them.
#[derive(Default)]
pub(crate) struct Addition {
    /// A detached tree, with its path.
    pub tree: Option<(OwnedFd, CString)>,
    /// Each with its target.
    pub links: Vec<(CString, CString)>,
    /// Files that were mounted earlier and that the tree has too. A mount point could not be replaced by a rename.
    pub unmounted: Vec<CString>,
}

impl Addition {
    /// After an error, the tree is not mounted.
    pub(crate) fn carry_out(&self) -> Result<()> {
        rustix::process::umask(Mode::empty());
        let root = locate(CWD, c"/")?;
        for (link, target) in &self.links {
            let (dir, name) = make_parent(&root, link)?;
            if locate(&dir, &name).is_err() {
                fs::symlinkat(target, writable(&root, &dir)?, name)?;
            }
        }
        let Some((tree, path)) = &self.tree else { return Ok(()) };
        let (dir, name) = make_parent(&root, path)?;
        let point = find_or_make(&root, &dir, &name, fs::FileType::from_raw_mode(fs::fstat(tree)?.st_mode).is_dir())?;
        for file in &self.unmounted {
            // It has gone already if the host has replaced the file.
            while rustix::mount::unmount(file, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW).is_ok() {}
        }
        attach(tree, point, c"")
    }
}

/// The directory that is to hold `path`, and the name in it.
fn make_parent(root: &OwnedFd, path: &CStr) -> Result<(OwnedFd, CString)> {
    let mut names = path.to_bytes().split(|byte| *byte == b'/').map(|name| CString::new(name).or(Err(Errno::INVAL)));
    let last = names.next_back().ok_or(Errno::INVAL)??;
    let mut dir = locate(root, c".")?;
    for name in names {
        dir = find_or_make(root, &dir, &name?, true)?;
    }
    Ok((dir, last))
}

fn find_or_make(root: &OwnedFd, dir: &OwnedFd, name: &CStr, is_dir: bool) -> Result<OwnedFd> {
    if existing(dir, name).err() == Some(Errno::NOENT) {
        ensure(&writable(root, dir)?, name, is_dir, if is_dir { 0o755 } else { 0o644 })?;
    }
    existing(dir, name).map(|(found, _)| found)
}

/// A way to write `dir`, which may lie on the read-only root. It must be the jail's own, never the host's.
fn writable(root: &OwnedFd, dir: &OwnedFd) -> Result<OwnedFd> {
    if fs::fstat(dir)?.st_dev != fs::fstat(root)?.st_dev {
        return Err(Errno::NOENT);
    }
    let copied = copy(dir, c"")?;
    unseal(&copied).map(|()| copied)
}
