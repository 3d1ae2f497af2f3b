//! Finds or makes a destination in the new root.
//!
//! A link on the way is followed as the command will follow it, so it never leads to the host.
//! `openat2` could do that, but an enclosing jail may hide it.

use std::ffi::{CStr, CString, OsStr, OsString};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::path::Arg;

use crate::rules::{Node, symlinks};
use crate::sys::mount::{locate, open_directly};

/// Finds the directory that holds `path`, and the name in it, which is not followed. With a `mode`,
/// it makes the directories that are missing. If it fails, `dir` is where it has come to.
pub(super) fn find_parent(root: &OwnedFd, dir: &mut OwnedFd, path: &CStr, mode: Option<u32>) -> Result<CString> {
    let path = Path::new("/").join(OsStr::from_bytes(path.to_bytes()));
    let (parent, name) = path.parent().zip(path.file_name()).unwrap_or((&path, ".".as_ref()));
    enter(root, dir, parent, mode)?;
    name.into_c_str().map(CString::from)
}

fn enter(root: &OwnedFd, dir: &mut OwnedFd, path: &Path, mode: Option<u32>) -> Result<()> {
    *dir = match (resolve(root, path), path.parent()) {
        (Err(Errno::NOENT), Some(parent)) => {
            enter(root, dir, parent, mode)?;
            if let Some((name, mode)) = path.file_name().zip(mode) {
                match fs::mkdirat(&*dir, name, Mode::from_raw_mode(mode)) {
                    Ok(()) | Err(Errno::EXIST) => {}
                    Err(errno) => return Err(errno),
                }
            }
            resolve(root, path)?
        }
        (found, _) => found?,
    };
    Ok(())
}

fn resolve(root: &OwnedFd, path: &Path) -> Result<OwnedFd> {
    let relative = |path: &Path| Path::new(".").join(path.strip_prefix("/").unwrap_or(path));
    let open = |path: &Path| {
        relative(path)
            .into_with_c_str(|path| open_directly(root.as_fd(), path, OFlags::PATH | OFlags::DIRECTORY, Mode::empty()))
    };
    // With no link and no `..` on the way, the kernel's answer is the command's.
    if path.iter().all(|name| name != "..") {
        match open(path) {
            Err(Errno::LOOP | Errno::NOTDIR) => {}
            opened => return opened,
        }
    }
    let mut failure = None;
    let resolved = symlinks::walk(path, |path, _| {
        let node =
            || match FileType::from_raw_mode(fs::statat(root, relative(path), AtFlags::SYMLINK_NOFOLLOW)?.st_mode) {
                FileType::Directory => Ok(Node::Dir),
                FileType::Symlink => {
                    Ok(Node::Link(OsString::from_vec(fs::readlinkat(root, relative(path), [])?.into_bytes()).into()))
                }
                _ => Err(Errno::NOTDIR),
            };
        node().unwrap_or_else(|errno| {
            failure.get_or_insert(errno);
            Node::Missing
        })
    });
    match failure {
        Some(errno) => Err(errno),
        None if resolved.node != Node::Dir => Err(Errno::LOOP),
        None => open(&resolved.path),
    }
}

/// Opens `name`, which must not be a link. Also returns whether it is a directory.
pub(super) fn existing(dir: &OwnedFd, name: &CStr) -> Result<(OwnedFd, bool)> {
    let found = locate(dir, name)?;
    match FileType::from_raw_mode(fs::fstat(&found)?.st_mode) {
        FileType::Symlink => Err(Errno::LOOP),
        kind => Ok((found, kind.is_dir())),
    }
}

/// Makes a directory or an empty file, unless one of that kind is there.
pub(super) fn ensure(dir: &OwnedFd, name: &CStr, is_dir: bool, mode: u32) -> Result<()> {
    let mode = Mode::from_raw_mode(mode);
    let made =
        if is_dir { fs::mkdirat(dir, name, mode) } else { fs::mknodat(dir, name, FileType::RegularFile, mode, 0) };
    let Err(errno) = made else { return Ok(()) };
    match existing(dir, name) {
        Ok((_, found)) if found == is_dir => Ok(()),
        Ok(_) => Err(if is_dir { Errno::NOTDIR } else { Errno::ISDIR }),
        Err(Errno::NOENT) => Err(errno),
        Err(other) => Err(other),
    }
}
