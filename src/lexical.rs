//! Paths as text, with no look at the filesystem.

use std::path::{Component, Path, PathBuf};

/// An absolute `path` with each `..` taken as dropping the name before it, whatever that is.
pub(crate) fn tidy(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut tidy, part| {
        if part == Component::ParentDir {
            tidy.pop();
        } else {
            tidy.push(part);
        }
        tidy
    })
}
