//! Paths as text, with no look at the filesystem.

use std::path::{Component, Path, PathBuf};

/// An absolute `path` with each `..` taken as dropping the name before it, whatever that is.
pub(crate) fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            normal.pop();
        } else {
            normal.push(part);
        }
    }
    normal
}
