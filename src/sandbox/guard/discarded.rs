//! Notes what the jail makes beside its workspace, where it has private directories that look like the host's.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::error::quoted;
use crate::rules::{Access, is_within};
use crate::sandbox::spec::GuardSpec;
use crate::util::sync::lock;

const MAX_KEPT: usize = 100;

#[derive(Default)]
pub(super) struct Discarded(Mutex<BTreeSet<PathBuf>>);

impl Discarded {
    /// The jail is about to change `path`.
    pub fn note(&self, spec: &GuardSpec, path: &Path) {
        let (Some(dir), Some(name)) = (path.parent(), path.file_name()) else { return };
        let workspace = &spec.rules.git.workspace;
        if !is_within(workspace, dir)
            || spec.rules.access(path) != Some(Access::Private)
            || spec.rules.beneath(path).next().is_some()
        {
            return;
        }
        // Nobody expects a program's settings, or a file in /tmp, to stay.
        let is_scratch = match spec.rules.table.get(dir) {
            Some(_) if dir == spec.home => name.as_encoded_bytes().starts_with(b"."),
            rule => rule.is_some(),
        };
        let mut paths = lock(&self.0);
        if !is_scratch && paths.len() < MAX_KEPT {
            paths.insert(path.to_owned());
        }
    }

    /// A line about those that are still there. Each is named once.
    pub fn take_notice(&self, spec: &GuardSpec) -> Option<String> {
        let mut paths = std::mem::take(&mut *lock(&self.0));
        paths.retain(|path| path.symlink_metadata().is_ok());
        let (first, dir) = paths.first().and_then(|first| Some((first, first.parent()?)))?;
        let others = if paths.len() > 1 { format!(" and {} more", paths.len() - 1) } else { String::new() };
        let fix = if spec.home.starts_with(dir) {
            "write in the workspace, or in a directory that you grant with `--write`".to_owned()
        } else {
            format!("add `--write {}`", quoted(dir.display()))
        };
        Some(format!(
            "what was written to {}{others} is discarded with the jail, since no rule grants it; {fix}",
            first.display()
        ))
    }
}
