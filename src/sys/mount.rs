//! Mounting by descriptor, so that what was checked is what is mounted.

use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags};

/// Opens `path` as a place. It follows no link, and a link at the end is itself the place.
pub fn locate(dir: impl AsFd, path: &CStr) -> Result<OwnedFd> {
    open_directly(dir.as_fd(), path, OFlags::PATH, Mode::empty())
}

/// Opens `path` without following any link.
pub fn open_directly(dir: BorrowedFd, path: &CStr, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    match rustix::fs::openat2(dir, path, flags, mode, ResolveFlags::NO_SYMLINKS) {
        // An enclosing jail may hide this call, so go name by name.
        Err(Errno::NOSYS) => {}
        opened => return opened,
    }
    let mut at = rustix::fs::openat(
        dir,
        if path.to_bytes().starts_with(b"/") { c"/" } else { c"." },
        OFlags::PATH | OFlags::CLOEXEC,
        mode,
    )?;
    let mut names = path.to_bytes().split(|byte| *byte == b'/').filter(|name| !name.is_empty());
    let last = names.next_back().unwrap_or(b".");
    for name in names {
        at = open_name(&at, name, OFlags::PATH, mode)?;
        if FileType::from_raw_mode(rustix::fs::fstat(&at)?.st_mode) == FileType::Symlink {
            return Err(Errno::LOOP);
        }
    }
    open_name(&at, last, flags, mode)
}

/// Opens one name in `dir`, and does not follow it.
pub fn open_name(dir: &OwnedFd, name: &[u8], flags: OFlags, mode: Mode) -> Result<OwnedFd> {
    rustix::fs::openat(dir, name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, mode)
}

/// A detached copy of `path` in `dir`, or of `dir` if that is empty, with the mounts beneath it.
pub fn copy(dir: impl AsFd, path: &CStr) -> Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    mount::open_tree(dir, path, flags | OpenTreeFlags::AT_EMPTY_PATH | OpenTreeFlags::AT_SYMLINK_NOFOLLOW)
}

/// A new, detached filesystem. An option with no value is a flag.
pub fn create<'a>(
    kind: &CStr,
    options: impl IntoIterator<Item = (&'a CStr, &'a CStr)>,
    flags: MountAttrFlags,
) -> Result<OwnedFd> {
    let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (key, value) in options {
        if value.is_empty() {
            mount::fsconfig_set_flag(&context, key)
        } else {
            mount::fsconfig_set_string(&context, key, value)
        }?;
    }
    mount::fsconfig_create(&context)?;
    mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, flags)
}

/// Attaches `tree` at `path` in `dir`, or on `dir` if that is empty.
pub fn attach(tree: impl AsFd, dir: impl AsFd, path: &CStr) -> Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    mount::move_mount(tree, c"", dir, path, flags)
}

/// Sets `flags` on the whole of `tree`, and cuts it off from the mounts that it was copied from.
/// With `idmap`, a user namespace, its owners show as that maps them.
pub fn restrict(tree: impl AsFd, flags: MountAttrFlags, idmap: Option<BorrowedFd>) -> Result<()> {
    let flags = if idmap.is_some() { flags | MountAttrFlags::MOUNT_ATTR_IDMAP } else { flags };
    set(tree.as_fd(), libc::AT_RECURSIVE, flags, MountAttrFlags::empty(), idmap.map_or(0, |fd| fd.as_raw_fd()))
}

/// Makes one mount read-only, and not those beneath it.
pub fn seal(mount: impl AsFd) -> Result<()> {
    set(mount.as_fd(), 0, MountAttrFlags::MOUNT_ATTR_RDONLY, MountAttrFlags::empty(), 0)
}

/// Undoes `seal`.
pub fn unseal(mount: impl AsFd) -> Result<()> {
    set(mount.as_fd(), 0, MountAttrFlags::empty(), MountAttrFlags::MOUNT_ATTR_RDONLY, 0)
}

/// Lets paths lead through the links on the whole of `tree`.
pub fn follow_links(tree: impl AsFd) -> Result<()> {
    set(tree.as_fd(), libc::AT_RECURSIVE, MountAttrFlags::empty(), MountAttrFlags::MOUNT_ATTR_NOSYMFOLLOW, 0)
}

fn set(tree: BorrowedFd, at: i32, flags: MountAttrFlags, cleared: MountAttrFlags, userns: i32) -> Result<()> {
    let attributes: [u64; 4] = [flags.bits().into(), cleared.bits().into(), libc::MS_PRIVATE, userns as u64];
    let (fd, at, size) = (tree.as_raw_fd(), at | libc::AT_EMPTY_PATH, size_of_val(&attributes));
    // SAFETY: the array has the layout of `mount_attr`, and the path is a C string.
    super::result::check(unsafe {
        libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), at, &raw const attributes, size)
    })
    .map(drop)
}
