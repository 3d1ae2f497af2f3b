//! The table of file rules that a start carries out and a question is answered from.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::git::GitContext;
use super::globs::{Glob, Globs};
use super::table::Table;
use crate::policy::{BASELINE, MINIMAL_ALIAS};
use crate::rules::origin::{Layer, Origin};

/// What a rule gives. On one path and in one layer, the later beats the earlier.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    /// The jail has an empty, writable directory of its own there.
    Private,
    Read,
    Write,
    Protect,
    Deny,
}

impl Access {
    /// Whether the host's files show.
    pub fn is_visible(self) -> bool {
        matches!(self, Self::Read | Self::Write | Self::Protect)
    }
}

impl Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Private => "private",
            Self::Read => "read",
            Self::Write => "write",
            Self::Protect => "protect",
            Self::Deny => "deny",
        })
    }
}

/// What lies at a rule's path.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Node {
    Missing,
    /// Behind a directory that the caller cannot search, so it may be anything.
    Inaccessible,
    Dir,
    File,
    Device,
    Link(PathBuf),
    /// A file with this content, which exists only in the jail.
    Synthetic(Vec<u8>),
    /// The jail's own `/proc`.
    Proc,
    /// The jail's own `/dev/pts`.
    DevPts,
}

/// What holds a protection in a jail that has a guard. With none, a mount holds what exists.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Enforcement {
    /// A read-only mount, and the guard where the path is missing or is replaced.
    Mount,
    /// The guard alone.
    Guard,
    /// The guard, which lets the path follow a checkout.
    Tracked,
    /// The guard, which knows git's control files wherever they are.
    GitControl { removable: bool },
}

/// The rule for one path and all beneath it that has no rule of its own.
#[derive(Debug, Clone)]
pub struct Rule {
    pub access: Access,
    pub origin: Origin,
    /// The glob that matched this path, if that is where the rule comes from.
    pub glob: Option<Glob>,
    pub(crate) node: Node,
    /// Deny globs apply beneath it.
    pub globs_apply: bool,
    /// The file is one that `jail` writes, and so nobody replaces.
    pub(crate) is_ours: bool,
    pub(crate) enforcement: Enforcement,
}

impl Rule {
    pub(crate) fn new(access: Access, origin: Origin, node: Node) -> Self {
        Self { access, origin, glob: None, node, globs_apply: false, is_ours: false, enforcement: Enforcement::Mount }
    }

    /// Whether anything lies at the path now.
    pub fn exists(&self) -> bool {
        self.node != Node::Missing
    }

    /// The same rule, for something else.
    pub(crate) fn for_node(&self, node: Node) -> Self {
        Self { node, ..self.clone() }
    }

    /// Whether it is a part of the system that every user can reach.
    pub fn is_public(&self) -> bool {
        self.origin.layer == Layer::Baseline
            && [MINIMAL_ALIAS, BASELINE].iter().any(|own| own.source() == self.origin.source())
    }

    /// Whether the jail gets something of its own there, and nothing of the host's.
    pub fn is_jails_own(&self) -> bool {
        self.access == Access::Private || matches!(self.node, Node::Synthetic(_) | Node::Proc | Node::DevPts)
    }
}

/// A policy's file rules at one moment. Their paths hold no link, and the narrowest one wins.
#[derive(Debug, Default)]
pub struct Rules {
    pub(crate) table: Table<Rule>,
    /// Links on the way to a grant. The jail has them even where it has nothing else.
    pub(crate) links: BTreeMap<PathBuf, PathBuf>,
    pub(crate) globs: Globs,
    pub(crate) git: GitContext,
    /// A guard holds the built-in protections.
    pub(crate) is_guarded: bool,
}

impl Rules {
    /// Every rule, each directory before what is in it.
    pub fn iter(&self) -> impl Iterator<Item = (&Path, &Rule)> {
        self.table.iter()
    }

    /// The deny globs.
    pub fn globs(&self) -> &[Glob] {
        self.globs.all()
    }

    /// Each deny glob as a directory and a pattern from there. If a link is on the way to that
    /// directory, the glob comes twice: as written, and as resolved.
    pub fn anchored_globs(&self) -> impl Iterator<Item = (&Path, &str)> {
        self.globs.anchored()
    }

    /// The links on the way to a grant, each with its target.
    pub fn links(&self) -> impl Iterator<Item = (&Path, &Path)> {
        self.links.iter().map(|(path, target)| (path.as_path(), target.as_path()))
    }

    /// The rules at `path` and above it, narrowest first.
    pub fn above(&self, path: &Path) -> impl Iterator<Item = (&Path, &Rule)> {
        self.table.above(path)
    }

    /// The rules at `path` and beneath it.
    pub fn beneath(&self, path: &Path) -> impl Iterator<Item = (&Path, &Rule)> {
        self.table.beneath(path)
    }

    /// The access that the narrowest rule gives to `path`.
    pub fn access(&self, path: &Path) -> Option<Access> {
        self.above(path).next().map(|(_, rule)| rule.access)
    }

    /// Adds `rule`, unless its path has a stronger one.
    pub(crate) fn add(&mut self, path: PathBuf, rule: Rule) {
        let strength = |rule: &Rule| (rule.origin.layer, rule.access);
        if self.table.get(&path).is_none_or(|old| strength(&rule) > strength(old)) {
            self.table.insert(path, rule);
        }
    }
}
