//! The kinds of file that a rule can apply to.

use std::ops::Range;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::raw_path;

/// What lies at a rule's path.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Node {
    Missing,
    /// Behind a directory that the caller cannot search, so it may be anything.
    Inaccessible,
    Dir,
    File,
    Device,
    Link(#[serde(with = "raw_path")] PathBuf),
    /// A file with this content, which exists only in the jail.
    Synthetic(Vec<u8>),
    /// A changed copy of the host's file, which would show there otherwise.
    Edited(Box<FileEdit>),
    /// A private directory whose content is stored in this one of the host's.
    Cache(#[serde(with = "raw_path")] PathBuf),
    /// The jail's own `/proc`.
    Proc,
    /// The jail's own `/dev/pts`.
    DevPts,
}

/// A range of a file, with other bytes before and after it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FileEdit {
    pub head: Vec<u8>,
    pub kept: Range<u64>,
    pub tail: Vec<u8>,
}
