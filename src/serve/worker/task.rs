//! What a worker is asked to do, and which files its filters let it see.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use super::node::{FileLocation, FileNode, link_refused, unless_gone};
use crate::rules::Operation;
use crate::rules::symlinks;
use crate::serve::failure::{ApiResult, Code, Failure};
use crate::serve::path_filter::{self, PathFilters};

#[derive(Serialize, Deserialize)]
pub(in crate::serve) enum FileOperation {
    Upload {
        paths: Vec<PathBuf>,
        overwrite: bool,
    },
    Download,
    List {
        after: Option<String>,
        limit: usize,
    },
    Stat,
    Search {
        glob: Option<String>,
        text: Option<String>,
        limit: usize,
    },
    Move {
        to: PathBuf,
        filters: PathFilters,
        overwrite: bool,
    },
    Delete {
        recursive: bool,
    },
    Archive,
    Watch,
    /// Does nothing, to show that a worker starts.
    Ping,
}

/// What the server sends first.
#[derive(Serialize, Deserialize)]
pub(super) struct FileTask {
    pub workspace: PathBuf,
    pub path: PathBuf,
    pub filters: PathFilters,
    pub follow_links: bool,
    pub max_output: Option<u64>,
    pub operation: FileOperation,
}

/// What to do with a link that is the last name of a path.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum LastLink {
    Follow,
    NoFollow,
}

impl FileTask {
    pub fn display_path(&self, path: &Path) -> String {
        path_filter::relative(&self.workspace, path)
    }

    /// The task's own path, if its filters allow `operation` on it.
    pub fn locate(&self, operation: Operation, last: LastLink) -> ApiResult<FileLocation> {
        self.locate_path(&self.path, &self.filters, operation, last)
    }

    pub fn locate_path(
        &self,
        path: &Path,
        filters: &PathFilters,
        operation: Operation,
        last: LastLink,
    ) -> ApiResult<FileLocation> {
        let path = self.resolve(path, filters, last)?;
        filters.require(operation, &path)?;
        FileLocation::find(path)
    }

    /// The start of a walk: something readable, or a directory on the way to that.
    pub fn root(&self) -> ApiResult<FileNode> {
        let path = self.resolve(&self.path, &self.filters, LastLink::Follow)?;
        if !self.filters.can_list(&path) {
            return Err(Failure::denied());
        }
        let node = FileNode::at(path)?;
        match node.kind() {
            FileType::Symlink => Err(link_refused()),
            _ if self.is_visible(&node) => Ok(node),
            _ => Err(Failure::denied()),
        }
    }

    pub fn is_visible(&self, node: &FileNode) -> bool {
        self.filters.permit(Operation::Read, &node.path) || node.is_dir() && self.filters.can_list(&node.path)
    }

    /// Visits `node` and all beneath it that the filters show, by name and following no link, for as
    /// long as `visit` returns true.
    pub fn walk(&self, node: &FileNode, visit: &mut impl FnMut(&FileNode) -> ApiResult<bool>) -> ApiResult<bool> {
        if !visit(node)? {
            return Ok(false);
        }
        let children = if node.is_dir() { unless_gone(node.children())? } else { None };
        for child in children.into_iter().flatten() {
            if let Some(child) = unless_gone(child)?.filter(|child| self.is_visible(child))
                && !self.walk(&child, visit)?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Replaces links by their targets, if the task follows them. It never looks at a denied name.
    /// A race can only change which path comes out, and that is then checked and opened as it is.
    fn resolve(&self, path: &Path, filters: &PathFilters, last: LastLink) -> ApiResult<PathBuf> {
        if !self.follow_links {
            return Ok(path.to_owned());
        }
        let mut at = PathBuf::new();
        let too_many_links = Code::LinkRefused.because("the path leads through more than 40 links");
        symlinks::follow(path.as_os_str(), too_many_links, |name, is_last| {
            match name.as_bytes() {
                b"." => return Ok(None),
                b".." => drop(at.pop()),
                _ => at.push(name),
            }
            if !filters.can_traverse(&at) {
                return Err(Failure::denied());
            }
            let target = if is_last && last == LastLink::NoFollow { None } else { at.read_link().ok() };
            if target.is_some() {
                at.pop();
            }
            Ok(target)
        })?;
        Ok(at)
    }
}
