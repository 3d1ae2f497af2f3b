//! What a worker is asked to do, and which files its gates let it see.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use super::node::{Node, Place, link_refused, unless_gone};
use crate::rules::symlinks;
use crate::serve::failure::{Answer, Code, Failure};
use crate::serve::gate::{self, Gates, Right};

#[derive(Serialize, Deserialize)]
pub(in crate::serve) enum Operation {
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
        gates: Gates,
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
pub(super) struct Job {
    pub workspace: PathBuf,
    pub path: PathBuf,
    pub gates: Gates,
    pub follow_links: bool,
    pub max_output: Option<u64>,
    pub operation: Operation,
}

/// What to do with a link that is the last name of a path.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Last {
    Target,
    Itself,
}

impl Job {
    pub fn show(&self, path: &Path) -> String {
        gate::relative(&self.workspace, path)
    }

    /// The job's own path, if its gates give `right` on it.
    pub fn place(&self, right: Right, last: Last) -> Answer<Place> {
        self.place_of(&self.path, &self.gates, right, last)
    }

    pub fn place_of(&self, path: &Path, gates: &Gates, right: Right, last: Last) -> Answer<Place> {
        let path = self.resolve(path, gates, last)?;
        gates.require(right, &path)?;
        Place::find(path)
    }

    /// The start of a walk: something readable, or a directory on the way to that.
    pub fn root(&self) -> Answer<Node> {
        let path = self.resolve(&self.path, &self.gates, Last::Target)?;
        if !self.gates.open(&path) {
            return Err(Failure::denied());
        }
        let node = Place::find(path)?.node()?;
        match node.kind() {
            FileType::Symlink => Err(link_refused()),
            _ if self.shows(&node) => Ok(node),
            _ => Err(Failure::denied()),
        }
    }

    pub fn shows(&self, node: &Node) -> bool {
        self.gates.permit(Right::Read, &node.path) || node.is_dir() && self.gates.open(&node.path)
    }

    /// Visits `node` and all beneath it that the gates show, by name and following no link, for as
    /// long as `visit` returns true.
    pub fn walk(&self, node: &Node, visit: &mut impl FnMut(&Node) -> Answer<bool>) -> Answer<bool> {
        if !visit(node)? {
            return Ok(false);
        }
        let children = if node.is_dir() { unless_gone(node.children())? } else { None };
        for child in children.into_iter().flatten() {
            if let Some(child) = unless_gone(child)?.filter(|child| self.shows(child))
                && !self.walk(&child, visit)?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Replaces links by their targets, if the job follows them. It never looks at a denied name.
    /// A race can only change which path comes out, and that is then judged and opened as it is.
    fn resolve(&self, path: &Path, gates: &Gates, last: Last) -> Answer<PathBuf> {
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
            if !gates.pass(&at) {
                return Err(Failure::denied());
            }
            let target = if is_last && last == Last::Itself { None } else { at.read_link().ok() };
            if target.is_some() {
                at.pop();
            }
            Ok(target)
        })?;
        Ok(at)
    }
}
