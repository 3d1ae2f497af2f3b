//! Notes what the jail makes beside its workspace, where it has private directories that look like the host's.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::error::quoted;
use crate::rules::{Access, Rules, is_within};
use crate::sandbox::spec::GuardSpec;
use crate::util::sync::lock;

const MAX_KEPT: usize = 100;

#[derive(Default)]
pub(super) struct Discarded(Mutex<BTreeSet<PathBuf>>);

impl Discarded {
    /// The jail is about to change `path`.
    pub fn note(&self, spec: &GuardSpec, rules: &Rules, path: &Path) {
        if !path.parent().is_some_and(|dir| is_within(&rules.git.workspace, dir))
            || rules.access(path) != Some(Access::Private)
            || rules.beneath(path).next().is_some()
        {
            return;
        }
        let mut paths = lock(&self.0);
        if !is_scratch(spec, rules, path) && paths.len() < MAX_KEPT {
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

/// Whether nobody expects a file at the private `path` to stay: a program's settings, or one directly in `/tmp`.
pub(super) fn is_scratch(spec: &GuardSpec, rules: &Rules, path: &Path) -> bool {
    match path.strip_prefix(&spec.home) {
        Ok(in_home) if spec.home != Path::new("/tmp") => in_home.as_os_str().as_encoded_bytes().starts_with(b"."),
        _ => path.parent().is_some_and(|dir| rules.table.get(dir).is_some()),
    }
}
