//! Lists a directory that may be missing or unreadable. Then it counts as empty.

use std::fs::DirEntry;
use std::path::{Path, PathBuf};

pub(crate) fn entries(dir: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    dir.read_dir().into_iter().flatten().flatten()
}

pub(crate) fn children(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    entries(dir).map(|entry| entry.path())
}

/// Not the links to directories.
pub(crate) fn subdirs(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    entries(dir).filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
}
