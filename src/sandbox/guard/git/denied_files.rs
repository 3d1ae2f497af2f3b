//! The paths in each checkout that were denied at the start.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use gix_hash::Kind;

use super::history;
use crate::rules::git::Repository;
use crate::rules::{Access, Rules};

/// By the path of each index. They are found when git first opens one.
#[derive(Default)]
pub(crate) struct DeniedFiles(OnceLock<HashMap<PathBuf, DeniedInCheckout>>);

pub(super) struct DeniedInCheckout {
    pub hash: Kind,
    pub top: PathBuf,
    /// From there.
    paths: HashSet<PathBuf>,
}

impl DeniedFiles {
    pub(super) fn of_index(&self, index: &Path, rules: &Rules) -> Option<&DeniedInCheckout> {
        self.0.get_or_init(|| find_all(rules)).get(index)
    }
}

impl DeniedInCheckout {
    pub fn holds(&self, entry: &[u8]) -> bool {
        Path::new(OsStr::from_bytes(entry)).ancestors().any(|path| self.paths.contains(path))
    }
}

fn find_all(rules: &Rules) -> HashMap<PathBuf, DeniedInCheckout> {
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
    all
}
