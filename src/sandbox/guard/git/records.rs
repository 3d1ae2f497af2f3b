//! Has the supervisor open a repository's provenance record before the jail first changes that repository.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use rustix::fs::{self, Mode, OFlags};
use rustix::io::Result;

use crate::rules::{Rules, git, is_within};
use crate::sandbox::guard::reporter::{GuardMessage, Reporter};
use crate::sandbox::guard::util::FileId;
use crate::sys::result::from_io;
use crate::util::sync::lock;

/// Beyond this many, a new repository gets a record like any other.
const MAX_CREATED: usize = 100_000;

#[derive(Default)]
pub(crate) struct Records {
    /// The `.git` directories that the jail has made.
    created: Mutex<HashSet<(FileId, SystemTime)>>,
    /// By git directory. The supervisor holds each open, so that its inode's number is not used again.
    known: Mutex<HashMap<FileId, Option<Arc<File>>>>,
}

impl Records {
    /// The jail has just made the directory `path`.
    pub fn note_created(&self, path: &Path) {
        if path.ends_with(".git")
            && let Some(identity) = identity(path)
        {
            let mut created = lock(&self.created);
            if created.len() < MAX_CREATED {
                created.insert(identity);
            }
        }
    }

    /// With no process left in the jail. What arrives before its next change is the host's.
    pub fn close(&self, reporter: &Reporter) {
        if let Ok(mut known) = self.known.try_lock()
            && !known.is_empty()
        {
            known.clear();
            reporter.send(&GuardMessage::CloseRecords);
        }
    }

    /// None if no commit of this repository can count as the host's.
    pub fn of(&self, reporter: &Reporter, rules: &Rules, git_dir: &Path) -> Result<Option<Arc<File>>> {
        let found = git_dir.metadata().map_err(from_io)?;
        // Nested repositories that the jail created have no protected files to check out.
        let dot_git = git_dir
            .ancestors()
            .find(|dir| dir.ends_with(".git"))
            .filter(|dir| dir.parent() != Some(&rules.git.workspace));
        if dot_git.and_then(identity).is_some_and(|identity| lock(&self.created).contains(&identity)) {
            return Ok(None);
        }
        let mut known = lock(&self.known);
        if let Some(record) = known.get(&(found.dev(), found.ino())) {
            return Ok(record.clone());
        }
        let dir = fs::open(git_dir, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        let record = reporter.ask_for_record(dir.as_fd())?.map(|record| Arc::new(File::from(record)));
        known.insert((found.dev(), found.ino()), record.clone());
        Ok(record)
    }

    /// Opens the record of the repository whose git directory holds `path`.
    pub fn before_change(&self, reporter: &Reporter, rules: &Rules, path: &Path) -> Result<()> {
        let own = rules.git.common_dir.as_deref().filter(|dir| is_within(path, dir) && *dir != path);
        let has_dot_git = memchr::memmem::find(path.as_os_str().as_encoded_bytes(), b"/.git/").is_some();
        // `git status` writes the index, which holds no commit.
        if own.is_none() && !has_dot_git || path.ends_with(".git/index") || path.ends_with(".git/index.lock") {
            return Ok(());
        }
        let outer = path.ancestors().skip(1).find(|dir| dir.ends_with(".git") || Some(*dir) == own);
        let Some(outer) =
            outer.filter(|_| rules.enclosing_grant(path).is_some() && rules.writable_ancestor(path).is_some())
        else {
            return Ok(());
        };
        let is_in_submodule = path.strip_prefix(outer).is_ok_and(|rest| rest.iter().any(|name| name == "modules"));
        let submodule = if is_in_submodule { git::enclosing_git_dir(path, outer) } else { None };
        self.of(reporter, rules, submodule.unwrap_or(outer)).map(drop)
    }
}

/// The time of birth tells it from a later directory with the same inode.
fn identity(dir: &Path) -> Option<(FileId, SystemTime)> {
    let found = dir.symlink_metadata().ok()?;
    Some(((found.dev(), found.ino()), found.created().ok()?))
}
