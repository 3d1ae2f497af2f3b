//! Paths as text, with no look at the filesystem.

use std::path::{Component, Path, PathBuf};

/// An absolute `path` with each `..` taken as dropping the name before it, whatever that is.
pub(crate) fn normalize(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut normalize, part| {
        if part == Component::ParentDir {
            normalize.pop();
        } else {
            normalize.push(part);
        }
        normalize
    })
}
