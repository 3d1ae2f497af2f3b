//! Makes a denied file that git tracks look unchanged to git.
//!
//! The jail's git reads an index in which such files have the skip-worktree bit, and so leaves them alone.
//! The bit is taken out of each index that it saves, so the host's git never sees it.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::denied_files::DeniedInCheckout;
use super::index::GitIndex;
use crate::rules::GuardMode;
use crate::sandbox::guard::calling_thread::CallingThread;
use crate::sandbox::guard::lookup::FoundPath;
use crate::sys::result::from_io;

pub(crate) fn may_be_index(path: &[u8]) -> bool {
    path.ends_with(b"index")
}

fn checkout_of(caller: &CallingThread, index: &Path) -> Option<Arc<DeniedInCheckout>> {
    let guard = caller.guard;
    if guard.spec.mode != GuardMode::Opens || !index.ends_with("index") {
        return None;
    }
    guard.denied_files.of_index(index, &guard.rules())
}

fn open(caller: &CallingThread, found: &FoundPath, flags: OFlags) -> Option<File> {
    let found = Some(found).filter(|found| found.kind() == Some(FileType::RegularFile))?;
    found.open(caller, flags | OFlags::NONBLOCK, Mode::empty()).map(File::from).ok()
}

/// What git reads in place of `found`, if that is an index with a denied file.
pub(crate) fn index_for_jail(caller: &CallingThread, found: &FoundPath) -> Option<Vec<u8>> {
    let checkout = checkout_of(caller, &found.path).filter(|_| caller.is_git())?;
    let index = GitIndex::read(&open(caller, found, OFlags::RDONLY)?, checkout.hash)?;
    with_denied_skipped(&index, &checkout)
}

/// None if that changes nothing.
fn with_denied_skipped(index: &GitIndex, checkout: &DeniedInCheckout) -> Option<Vec<u8>> {
    index.with_skipped(|path, is_skipped| is_skipped || checkout.holds(path))
}

/// Leaves the bit only on the denied files that have it in the index that is being replaced.
pub(crate) fn before_index_is_replaced(caller: &CallingThread, source: &FoundPath, target: &FoundPath) -> Result<()> {
    let Some(checkout) = checkout_of(caller, &target.path) else { return Ok(()) };
    let old = open(caller, target, OFlags::RDONLY).and_then(|file| GitIndex::read(&file, checkout.hash));
    let Some(file) = open(caller, source, OFlags::RDWR) else { return Ok(()) };
    let new = GitIndex::read(&file, checkout.hash);
    // The bits would have gone into the shared index.
    let was_changed = |old: &GitIndex| with_denied_skipped(old, &checkout).is_some();
    if new.as_ref().is_some_and(GitIndex::is_split) && old.as_ref().is_some_and(was_changed) {
        let notice =
            "refused to split an index that has a denied file; run `git update-index --split-index` on the host";
        caller.guard.reporter.refused_change(notice.into());
        return Err(Errno::ROFS);
    }
    let skipped: BTreeSet<Vec<u8>> = old.map(|old| old.skipped()).unwrap_or_default();
    // It may have moved since the start.
    let is_denied =
        |path: &[u8]| checkout.holds(path) || caller.guard.rules().denies(&checkout.top.join(OsStr::from_bytes(path)));
    let keeps = |path: &[u8], is_skipped| is_skipped && (skipped.contains(path) || !is_denied(path));
    match new.and_then(|new| new.with_skipped(keeps)) {
        Some(bytes) => file.write_all_at(&bytes, 0).and_then(|()| file.set_len(bytes.len() as u64)).map_err(from_io),
        None => Ok(()),
    }
}
