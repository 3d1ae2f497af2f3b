//! The paths in each checkout that were denied at the start, or when it was granted.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use gix_hash::Kind;

use super::history;
use crate::rules::git::Repository;
use crate::rules::{Access, Rules};
use crate::util::sync::lock;

/// By the path of each index. They are found when git first opens one.
#[derive(Default)]
pub(crate) struct DeniedFiles(Mutex<Option<HashMap<PathBuf, Arc<DeniedInCheckout>>>>);

pub(super) struct DeniedInCheckout {
    pub hash: Kind,
    pub top: PathBuf,
    /// From there.
    paths: HashSet<PathBuf>,
}

impl DeniedFiles {
    pub(super) fn of_index(&self, index: &Path, rules: &Rules) -> Option<Arc<DeniedInCheckout>> {
        lock(&self.0).get_or_insert_with(|| find_all(rules)).get(index).cloned()
    }

    /// The rules have changed.
    pub fn forget(&self) {
        *lock(&self.0) = None;
    }
}

impl DeniedInCheckout {
    pub fn holds(&self, entry: &[u8]) -> bool {
        Path::new(OsStr::from_bytes(entry)).ancestors().any(|path| self.paths.contains(path))
    }
}

fn find_all(rules: &Rules) -> HashMap<PathBuf, Arc<DeniedInCheckout>> {
    let mut all = HashMap::new();
    for (path, rule) in rules.iter() {
        if rule.access != Access::Deny || !rule.exists() || !rules.denies(path) {
            continue;
        }
        let Some(repository) = path.parent().and_then(Repository::around) else { continue };
        let new = || DeniedInCheckout {
            hash: history::hash_kind(&repository),
            top: repository.top.clone(),
            paths: HashSet::new(),
        };
        let checkout = all.entry(repository.git_dir.join("index")).or_insert_with(new);
        checkout.paths.extend(path.strip_prefix(&repository.top).map(Path::to_owned));
    }
    all.into_iter().map(|(index, checkout)| (index, Arc::new(checkout))).collect()
}
