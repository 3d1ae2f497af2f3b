//! Mounting by descriptor, so that what was checked is what is mounted.

use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Result;
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags};

/// Opens `path` as a place. It follows no link, and a link at the end is itself the place.
pub fn locate(dir: impl AsFd, path: &CStr) -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::openat2(dir, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

/// A detached copy of `path` in `dir`, or of `dir` if that is empty, with the mounts beneath it.
pub fn copy(dir: impl AsFd, path: &CStr) -> Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    mount::open_tree(dir, path, flags | OpenTreeFlags::AT_EMPTY_PATH | OpenTreeFlags::AT_SYMLINK_NOFOLLOW)
}

/// A new, detached filesystem.
pub fn create(kind: &CStr, options: &[(&CStr, &CStr)], flags: MountAttrFlags) -> Result<OwnedFd> {
    let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (key, value) in options {
        mount::fsconfig_set_string(&context, *key, *value)?;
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
    set(tree.as_fd(), libc::AT_RECURSIVE, flags, idmap.map_or(0, |fd| fd.as_raw_fd()))
}

/// Makes one mount read-only, and not those beneath it.
pub fn seal(mount: impl AsFd) -> Result<()> {
    set(mount.as_fd(), 0, MountAttrFlags::MOUNT_ATTR_RDONLY, 0)
}

fn set(tree: BorrowedFd, at: i32, flags: MountAttrFlags, userns: i32) -> Result<()> {
    let attributes: [u64; 4] = [flags.bits().into(), 0, libc::MS_PRIVATE, userns as u64];
    let (fd, at, size) = (tree.as_raw_fd(), at | libc::AT_EMPTY_PATH, size_of_val(&attributes));
    // SAFETY: the array has the layout of `mount_attr`, and the path is a C string.
    super::check(unsafe { libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), at, &raw const attributes, size) })
        .map(drop)
}
