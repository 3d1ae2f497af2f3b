//! The resolved file rules of a policy.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::git::GitContext;
use super::globs::{Glob, Globs};
use super::node::{FileEdit, Node};
use super::origin::{Origin, OriginKind};
use super::raw_path::RawPath;
use super::table::PathMap;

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
        self.serialize(f)
    }
}

/// What enforces a protection in a jail that has a guard. With none, a mount protects what exists.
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
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Rule {
    pub access: Access,
    pub origin: Origin,
    /// The glob that matched this path, if that is where the rule comes from.
    pub glob: Option<Glob>,
    pub(crate) node: Node,
    /// Deny globs apply beneath it.
    pub globs_apply: bool,
    /// The file is one that `jail` writes, and so nobody replaces.
    pub(crate) is_reserved: bool,
    pub(crate) enforcement: Enforcement,
}

impl Rule {
    pub(crate) fn new(access: Access, origin: Origin, node: Node) -> Self {
        Self {
            access,
            origin,
            glob: None,
            node,
            globs_apply: false,
            is_reserved: false,
            enforcement: Enforcement::Mount,
        }
    }

    /// The rule for a path that `glob` matches.
    pub(crate) fn for_glob(glob: &Glob, node: Node) -> Self {
        Self { glob: Some(glob.clone()), ..Self::new(Access::Deny, glob.origin().clone(), node) }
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
        self.origin.kind == OriginKind::System
    }

    /// Whether it is a private directory that lasts from one jail to the next.
    pub fn is_cache(&self) -> bool {
        matches!(self.node, Node::Cache(_))
    }

    /// Whether the host's files show there.
    pub(crate) fn shows_host(&self) -> bool {
        self.access.is_visible() && !self.is_jails_own()
    }

    /// Whether the jail gets something of its own there, and nothing of the host's.
    pub fn is_jails_own(&self) -> bool {
        self.access == Access::Private
            || matches!(self.node, Node::Synthetic(_) | Node::Edited(_) | Node::Proc | Node::DevPts)
    }
}

/// A policy's file rules at one moment. Their paths hold no link, and the narrowest one wins.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Rules {
    pub(crate) table: PathMap<Rule>,
    /// Links on the way to a grant. The jail has them even where it has nothing else.
    #[serde(serialize_with = "serialize_links", deserialize_with = "deserialize_links")]
    pub(crate) links: BTreeMap<PathBuf, PathBuf>,
    pub(crate) globs: Globs,
    /// The denied files that read as empty ones.
    pub(crate) empties: Globs,
    /// Never serialized: the user's git settings may hold credentials.
    #[serde(skip)]
    pub(crate) git: GitContext,
    /// A guard enforces the built-in protections.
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

    /// What the deny globs of the profile layer leave alone.
    pub fn exceptions(&self) -> &[Glob] {
        self.globs.exceptions()
    }

    /// What reads as an empty file, if it is denied.
    pub fn empties(&self) -> &[Glob] {
        self.empties.all()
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

    /// Adds a read-only file that exists only in the jail, in place of any rule on `path`.
    pub(crate) fn add_synthetic(&mut self, path: PathBuf, content: impl Into<Vec<u8>>, origin: Origin) {
        self.table.insert(path, Rule::new(Access::Read, origin, Node::Synthetic(content.into())));
    }

    pub(crate) fn add_edited(&mut self, path: PathBuf, edit: FileEdit, origin: Origin) {
        self.table.insert(path, Rule::new(Access::Read, origin, Node::Edited(edit.into())));
    }

    /// Whether nothing of the host's, and no rule, is in the way of a file at `path`.
    pub(crate) fn is_private(&self, path: &Path) -> bool {
        let is_empty = |(at, rule): (&Path, &Rule)| {
            at != path && (rule.access == Access::Private || rule.access == Access::Deny && at.parent().is_none())
        };
        self.above(path).next().is_none_or(is_empty) && !path.ancestors().any(|name| self.links.contains_key(name))
    }

    /// A private directory for the files that `jail` adds.
    pub(crate) fn spare_dir(&self) -> Option<&'static str> {
        let dirs = ["/run/jail/config", "/var/tmp/jail-config", "/dev/shm/jail-config"];
        dirs.into_iter().find(|dir| self.is_private(dir.as_ref()))
    }

    /// Adds `rule`, unless its path has a stronger one.
    pub(crate) fn add(&mut self, path: PathBuf, rule: Rule) {
        let strength = |rule: &Rule| (rule.origin.layer, rule.access);
        if self.table.get(&path).is_none_or(|old| strength(&rule) > strength(old)) {
            self.table.insert(path, rule);
        }
    }
}

fn serialize_links<S: Serializer>(links: &BTreeMap<PathBuf, PathBuf>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(links.iter().map(|(link, target)| (RawPath(link.clone()), RawPath(target.clone()))))
}

fn deserialize_links<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<PathBuf, PathBuf>, D::Error> {
    Ok(Vec::deserialize(deserializer)?.into_iter().map(|(RawPath(link), RawPath(target))| (link, target)).collect())
}
