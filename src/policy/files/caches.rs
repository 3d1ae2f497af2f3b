//! Which private directories last from one jail to the next, and where their content is stored.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::policy::Caller;
use crate::rules::symlinks::Resolver;
use crate::rules::{Access, Node, Origin, Rule, Rules, is_within};
use crate::util::digest::digest;

/// Where a jail has the caches of its inner jails.
const FOR_INNER_JAILS: &str = "/run/jail/caches";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct CacheSpecs {
    /// The directory of this workspace and account, with no link in it. None if there is no cache.
    pub root: Option<PathBuf>,
    pub all: Vec<CacheSpec>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct CacheSpec {
    /// In the jail.
    pub path: PathBuf,
    /// Of its directory in the root. If it is empty, it is the root itself.
    name: String,
    origin: Origin,
}

/// The directory that holds the root of each workspace.
pub(crate) fn store(caller: &Caller) -> PathBuf {
    Resolver::default().resolve(&caller.cache_dir()).path.join("workspaces")
}

/// What the names of a workspace's roots begin with.
pub(crate) fn prefix(workspace: &Path) -> String {
    digest(workspace.as_os_str().as_encoded_bytes(), 12)
}

impl CacheSpecs {
    pub(super) fn add(&mut self, path: PathBuf, origin: &Origin) {
        if self.all.iter().all(|cache| cache.path != path) {
            self.all.push(CacheSpec {
                name: digest(path.as_os_str().as_encoded_bytes(), 6),
                path,
                origin: origin.clone(),
            });
        }
    }

    /// A directory that is made anew at the same path is another workspace.
    pub(super) fn locate(&mut self, workspace: &Path, caller: &Caller, uid: u32) {
        if self.all.is_empty() {
            return;
        }
        let Ok(found) = workspace.metadata() else { return };
        let identity = found.created().map_or_else(|_| found.ino().to_string(), |birth| format!("{birth:?}"));
        self.root = Some(store(caller).join(format!("{}-{}-{uid}", prefix(workspace), digest(identity, 6))));
        self.all.sort_by(|one, other| one.path.cmp(&other.path));
    }

    /// For the jail around those that have these. Its own programs do not find them where they would look.
    pub(crate) fn for_outer_jail(&self) -> Self {
        let Some(first) = self.all.first() else { return Self::default() };
        let whole = CacheSpec { path: FOR_INNER_JAILS.into(), name: String::new(), origin: first.origin.clone() };
        Self { root: self.root.clone(), all: vec![whole] }
    }

    pub(crate) fn move_into_outer_jail(&mut self) {
        if let Some(root) = &mut self.root {
            *root = FOR_INNER_JAILS.into();
        }
    }

    /// A jail that cannot write the workspace gets none, or it could leave code for those that can.
    pub(super) fn add_to(&self, rules: &mut Rules, workspace: &Path, resolver: &mut Resolver) {
        let Some(root) = self.root.as_ref().filter(|_| rules.access(workspace) == Some(Access::Write)) else { return };
        for cache in &self.all {
            if let Some(path) = place(rules, &cache.path, resolver) {
                let dir = root.join(&cache.name).components().collect();
                rules.table.insert(path, Rule::new(Access::Private, cache.origin.clone(), Node::Cache(dir)));
            }
        }
    }
}

/// Where the jail has `written`, if that can be a cache.
fn place(rules: &Rules, written: &Path, resolver: &mut Resolver) -> Option<PathBuf> {
    // Only the links that the jail has too.
    let linked = written.ancestors().find(|name| rules.links.contains_key(*name));
    let path = match linked {
        Some(link) => resolver.resolve(link).path.iter().chain(written.strip_prefix(link).ok()?).collect(),
        None => written.to_owned(),
    };
    let is_private =
        rules.access(&path) == Some(Access::Private) && !rules.above(&path).any(|(_, rule)| rule.is_cache());
    // Another jail could rename a directory in it, and so move a grant away from the rules about its path.
    let holds_grant = rules.beneath(&path).any(|(_, rule)| rule.globs_apply || rule.access == Access::Write);
    let holds_link = rules.links().any(|(link, _)| is_within(link, &path));
    (is_private && !holds_grant && !holds_link).then_some(path)
}
