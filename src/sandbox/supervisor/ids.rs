//! Gives the jail its ids, and idmaps root's files to the user who stands in for root.

use std::fmt::Write;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::CWD;
use rustix::process::Pid;

use super::diagnose;
use crate::error::{Context, Result};
use crate::sandbox::spec::{HostTree, IdMap};
use crate::sys::{mount, process, users};

/// Writes the maps that only root can.
pub(super) fn map(child: Pid, ids: IdMap) -> Result<()> {
    for (file, index) in [("uid_map", 0), ("gid_map", 1)] {
        let ranges = match ids {
            IdMap::Other((uid, gid)) => vec![[[uid, gid][index], 0, 1]],
            _ => users::id_ranges(file),
        };
        let map: String = ranges.iter().map(|[first, _, count]| format!("{first} {first} {count}\n")).collect();
        write(child, file, &map).map_err(|error| diagnose::mapping(&error, ids))?;
    }
    Ok(())
}

fn write(pid: Pid, file: &str, text: &str) -> std::io::Result<()> {
    std::fs::write(format!("/proc/{}/{file}", pid.as_raw_nonzero()), text)
}

/// Copies the parts of the host that only root can. The child inherits them.
pub(super) fn copy_trees(trees: &[HostTree]) -> Result<Vec<OwnedFd>> {
    let copy = |tree: &HostTree| mount::locate(CWD, &tree.path).and_then(|place| mount::copy(place, c""));
    trees.iter().map(|tree| copy(tree).cannot(format_args!("bind-mount {}", tree.path.to_string_lossy()))).collect()
}

/// Sets their flags and owners, before the child may attach them.
pub(super) fn restrict_trees(copies: &[OwnedFd], trees: &[HostTree]) -> Result<()> {
    let idmapping = trees
        .iter()
        .find_map(|tree| tree.idmapped_to)
        .map(idmapping_namespace)
        .transpose()
        .cannot("make an idmapping")?;
    for (copy, tree) in copies.iter().zip(trees) {
        let path = tree.path.to_string_lossy();
        match idmapping.as_ref().filter(|_| tree.idmapped_to.is_some()) {
            None => mount::restrict(copy, tree.flags, None).cannot(format_args!("bind-mount {path}"))?,
            Some(idmapping) => mount::restrict(copy, tree.flags, Some(idmapping.as_fd()))
                .cannot(format_args!("idmap {path}, which root must do to give it to an unprivileged user"))
                .map_err(|error| {
                    error.with_fix(
                        "name a user who can write it with --user, or use a filesystem such as ext4, xfs or btrfs",
                    )
                })?,
        }
    }
    Ok(())
}

/// A user namespace that shows id 0 as `reserved`, and every other id as itself: the kernel
/// refuses to write a file whose owner or group has no mapping.
fn idmapping_namespace(reserved: u32) -> std::io::Result<File> {
    let holder = process::bare_user_namespace()?;
    for file in ["uid_map", "gid_map"] {
        let mut map = format!("0 {reserved} 1\n");
        for [first, _, count] in users::id_ranges(file) {
            let end = first.saturating_add(count);
            for (first, end) in [(first.max(1), end.min(reserved)), (first.max(reserved + 1), end)] {
                if first < end {
                    let _ = writeln!(map, "{first} {first} {}", end - first);
                }
            }
        }
        write(holder.pid, file, &map)?;
    }
    File::open(format!("/proc/{}/ns/user", holder.pid.as_raw_nonzero()))
}
