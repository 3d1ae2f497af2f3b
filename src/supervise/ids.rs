//! Gives the jail its ids, and lends root's files to the user who stands in for root.

use std::fmt::Write;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::CWD;
use rustix::process::Pid;

use super::diagnose;
use crate::error::{Context, Result};
use crate::plan::{HostTree, Identity};
use crate::policy::RESERVED_ID;
use crate::sys::{mount, process, users};

/// Maps one uid and one gid, each to itself.
pub(super) fn map(init: Pid, identity: &Identity) -> Result<()> {
    let Identity { uid, gid, by_root } = identity;
    let mapped = || {
        if !by_root {
            write(init, "setgroups", "deny")?;
        }
        write(init, "uid_map", &format!("{uid} {uid} 1"))?;
        write(init, "gid_map", &format!("{gid} {gid} 1"))
    };
    mapped().map_err(|error| diagnose::mapping(&error, identity))
}

fn write(pid: Pid, file: &str, text: &str) -> std::io::Result<()> {
    std::fs::write(format!("/proc/{}/{file}", pid.as_raw_nonzero()), text)
}

/// Copies the parts of the host that only root can. The child inherits them.
pub(super) fn copy_trees(trees: &[HostTree]) -> Result<Vec<OwnedFd>> {
    let copy = |tree: &HostTree| mount::locate(CWD, &tree.path).and_then(|place| mount::copy(place, c""));
    trees.iter().map(|tree| copy(tree).cannot(format_args!("show {}", tree.path.to_string_lossy()))).collect()
}

/// Sets their flags and owners, before the child may attach them.
pub(super) fn restrict_trees(copies: &[OwnedFd], trees: &[HostTree]) -> Result<()> {
    let lender =
        trees.iter().any(|tree| tree.idmapped).then(lending_namespace).transpose().cannot("make an idmapping")?;
    for (copy, tree) in copies.iter().zip(trees) {
        let path = tree.path.to_string_lossy();
        match lender.as_ref().filter(|_| tree.idmapped) {
            None => mount::restrict(copy, tree.flags, None).cannot(format_args!("show {path}"))?,
            Some(lender) => mount::restrict(copy, tree.flags, Some(lender.as_fd()))
                .cannot(format_args!("idmap {path}, which root must do to lend it to an unprivileged user"))
                .map_err(|error| {
                    error.with_fix(
                        "name a user who can write it with --user, or use a filesystem such as ext4, xfs or btrfs",
                    )
                })?,
        }
    }
    Ok(())
}

/// A user namespace that shows id 0 as the reserved one, and every other id as itself: the kernel
/// refuses to write a file whose owner or group has no mapping.
fn lending_namespace() -> std::io::Result<File> {
    let holder = process::bare_user_namespace()?;
    for file in ["uid_map", "gid_map"] {
        let mut map = format!("0 {RESERVED_ID} 1\n");
        for [first, _, count] in users::id_ranges(file) {
            let end = first.saturating_add(count);
            for (first, end) in [(first.max(1), end.min(RESERVED_ID)), (first.max(RESERVED_ID + 1), end)] {
                if first < end {
                    let _ = writeln!(map, "{first} {first} {}", end - first);
                }
            }
        }
        write(holder.pid, file, &map)?;
    }
    File::open(format!("/proc/{}/ns/user", holder.pid.as_raw_nonzero()))
}
