//! The file rules as they were asked for: absolute, but not yet resolved on the filesystem.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::caches::CacheSpecs;
use super::workspace::Workspace;
use crate::rules::symlinks::Writable;
use crate::rules::{Access, Enforcement, Glob, Node, Origin};

/// One rule as it was asked for. Its path may hold links, and may be missing.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct RuleSpec {
    pub path: PathBuf,
    pub access: Access,
    pub origin: Origin,
    pub kind: RuleKind,
    /// It is a grant that is left out while there is a link in its path.
    pub(super) refuses_links: bool,
    /// What the jail gets there in place of the host's file.
    pub(super) replacement: Option<Node>,
}

/// What happens when a rule's path is missing, or the rule conflicts with another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum RuleKind {
    /// A grant that cannot be made is an error.
    Required,
    /// As `Required`, but the path may be missing.
    Optional,
    /// A grant is left out where its path is missing, denied, or reached through an untrusted link.
    Implicit,
    /// As `Implicit`, and left out if there is any link in its path.
    ImplicitNoSymlinks,
    /// A protection that only takes writing away, and so shows nothing new.
    ProtectOnly(Enforcement),
    /// A mandatory deny that a jail's own workspace may lie in.
    DataDir,
    /// As `DataDir`, for the directory of all workspaces.
    WorkspacesRoot,
}

impl RuleKind {
    /// A `ProtectOnly` rule that a read-only mount enforces.
    pub const PROTECT_ONLY: Self = Self::ProtectOnly(Enforcement::Mount);
}

impl RuleSpec {
    pub fn new(path: impl Into<PathBuf>, access: Access, origin: &Origin, kind: RuleKind) -> Self {
        Self { path: path.into(), access, origin: origin.clone(), kind, refuses_links: false, replacement: None }
    }

    /// Makes `path` read-only if it is writable.
    pub fn protect(path: impl Into<PathBuf>, origin: &Origin) -> Self {
        Self::new(path, Access::Protect, origin, RuleKind::PROTECT_ONLY)
    }

    /// A file with `content`, in place of the host's.
    pub fn synthetic(path: impl Into<PathBuf>, content: impl Into<Vec<u8>>, origin: &Origin) -> Self {
        let replacement = Some(Node::Synthetic(content.into()));
        Self { replacement, ..Self::new(path, Access::Read, origin, RuleKind::Implicit) }
    }
}

/// Whether paths lead through the links in writable places.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Links {
    #[default]
    Followed,
    /// For an outer jail: an inner one could swap a link in between the check of a path and its use.
    Refused,
    /// For its inner jails.
    Restored,
}

/// The file half of a policy. What only the merge needs is not serialized.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct FileSpecs {
    pub workspace: Workspace,
    pub paths: Vec<RuleSpec>,
    pub globs: Vec<Glob>,
    /// What those leave alone.
    pub exceptions: Vec<Glob>,
    /// What reads as an empty file, if it is denied.
    pub empties: Vec<Glob>,
    pub caches: CacheSpecs,
    /// Rules for the files that `jail` itself writes. They are no part of the revision.
    pub reserved: Vec<RuleSpec>,
    /// The profiles and site files in use.
    pub policy_files: Vec<PathBuf>,
    pub links: Links,
    /// All that it runs but itself has a guard, in an inner jail.
    pub has_guarded_inner_jails: bool,
    /// It can be granted paths while it runs.
    pub takes_paths: bool,
    /// The jail's names are resolved by the gateway, whatever the host's `/etc` says.
    pub(super) has_gateway: bool,
    /// The caller's variables that go with what is shown.
    #[serde(skip)]
    pub variables: Vec<&'static str>,
    #[serde(skip)]
    pub(super) knowledge_roots: BTreeMap<String, PathBuf>,
    /// The sites' `dataDir` and `workspacesRoot`.
    #[serde(skip)]
    pub(super) data_dirs: Vec<(RuleKind, PathBuf)>,
    #[serde(skip)]
    pub(super) inheritance: Option<Inheritance>,
}

/// What inner jails inherit.
#[derive(Debug, Clone)]
pub(super) struct Inheritance {
    pub site_file: String,
    pub program: Option<PathBuf>,
}

impl FileSpecs {
    /// The workspace and the user's write grants.
    pub fn writable(&self) -> Writable {
        let writes = self.paths.iter().filter(|spec| spec.access == Access::Write && spec.origin.is_user_supplied());
        Writable::new(writes.map(|spec| &*spec.path).chain([&*self.workspace.path]))
    }
}
