//! Which of the host's paths are not safe even to look at.

use std::path::Path;
use std::sync::OnceLock;

use crate::rules::{Node, symlinks};
use crate::sys::mountinfo::{self, Mount};

/// They are read at the first use.
#[derive(Default)]
pub(super) struct HostMounts(OnceLock<Vec<Mount>>);

impl HostMounts {
    /// Whether looking at `path`, which a jail has chosen, would hand a name to a daemon. An automounter
    /// would look it up as a host, and so carry it out of the machine.
    pub fn lead_to_daemon(&self, path: &Path, workspace: &Path) -> bool {
        let mounts = self.0.get_or_init(|| mountinfo::read().unwrap_or_default());
        let mut is_served = false;
        symlinks::walk(path, |name, _| {
            is_served |= mountinfo::around(mounts, name).is_some_and(|mount| {
                matches!(&*mount.kind, "autofs" | "afs")
                    || mount.kind.starts_with("fuse") && !workspace.starts_with(&mount.point)
            });
            if is_served { Node::Missing } else { symlinks::lstat(name) }
        });
        is_served
    }
}
