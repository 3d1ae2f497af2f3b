//! Remembers the directories that lie in no git directory, since a build makes hundreds of hard links in one.
//!
//! An answer that is out of date gains a jail nothing: it could have made the link before the directory became git's.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::util::sync::lock;

const MAX_AGE: Duration = Duration::from_millis(50);
const MAX_KEPT: usize = 8;

#[derive(Default)]
pub(crate) struct PlainDirs(Mutex<Vec<(PathBuf, Instant)>>);

impl PlainDirs {
    pub fn contains(&self, dir: &Path) -> bool {
        lock(&self.0).iter().any(|(known, since)| known.as_os_str() == dir.as_os_str() && since.elapsed() < MAX_AGE)
    }

    /// A repository could be moved to a path with `.git` in it, so those are always looked at.
    pub fn insert(&self, dir: &Path) {
        if dir.iter().any(|name| name.eq_ignore_ascii_case(".git")) {
            return;
        }
        let mut known = lock(&self.0);
        known.truncate(MAX_KEPT - 1);
        known.insert(0, (dir.to_owned(), Instant::now()));
    }

    /// A directory has moved.
    pub fn forget(&self) {
        lock(&self.0).clear();
    }
}
