//! Lets a protected file that git tracks follow a checkout, as far as the host has had the content before.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gix_object::tree::EntryKind;
use rustix::fs::{self, FileType, Mode, OFlags, RenameFlags};
use rustix::io::{Errno, Result};

use super::draft::{self, Draft, DraftKind};
use super::history::{self, FileVersion};
use super::index::GitIndex;
use crate::error::quoted;
use crate::rules::git::Repository;
use crate::rules::{Access, Operation, Protection};
use crate::sandbox::guard::calling_thread::CallingThread;
use crate::sandbox::guard::lookup::FoundPath;
use crate::sandbox::guard::state::GuardState;
use crate::sandbox::guard::syscall::NewFile;
use crate::sys::result::from_io;
use crate::util::small_file;
use crate::util::sync::lock;

/// husky writes these anew at each `npm install`.
fn is_generated(path: &Path) -> bool {
    path.parent().is_some_and(|dir| dir.ends_with(".husky/_"))
}

/// A protected path in its repository.
struct TrackedPath<'a> {
    repository: Repository,
    path: &'a Path,
    relative: &'a Path,
}

impl<'a> TrackedPath<'a> {
    fn new(guard: &GuardState, path: &'a Path, protection: &Protection) -> Result<Self> {
        let repository = protection.root.parent().and_then(Repository::around);
        let tracked = repository.and_then(|repository| {
            let relative = path.strip_prefix(&repository.top).ok()?;
            let is_in_git_dir = relative.iter().any(|name| name.eq_ignore_ascii_case(".git"));
            // Another version of a config file could name other programs, which a jail has made meanwhile.
            let is_excluded = is_in_git_dir || guard.spec.initial_rules.git.is_config_file(&repository, path);
            if is_excluded { None } else { Some(Self { repository, path, relative }) }
        });
        tracked.ok_or_else(|| guard.refuse_protected(path, protection))
    }

    /// Any other program is refused at once.
    fn for_git(caller: &CallingThread, path: &'a Path, protection: &Protection) -> Result<Self> {
        if caller.is_git() || is_generated(path) {
            Self::new(caller.guard, path, protection)
        } else {
            Err(caller.guard.refuse_protected(path, protection))
        }
    }

    fn record(&self, guard: &GuardState) -> Result<Option<Arc<File>>> {
        guard.records.of(&guard.reporter, &guard.rules(), &self.repository.common_dir)
    }

    fn is_from_host(&self, guard: &GuardState, version: &FileVersion) -> bool {
        let record = self.record(guard).ok().flatten();
        record.is_some_and(|record| history::holds(&self.repository, &record, self.relative, version))
    }

    fn index_path(&self) -> PathBuf {
        self.repository.git_dir.join("index")
    }

    /// The file has followed the checkout.
    fn accept(&self, guard: &GuardState) {
        if let Some((_, withheld)) = lock(&guard.checkouts).withheld.get_mut(&self.index_path()) {
            withheld.remove(self.relative);
        }
    }

    /// Notes what is there now, so that it may be put back, in any jail.
    fn remember(&self, guard: &GuardState) -> Result<()> {
        let (version, mode) = on_disk(self.path)?;
        if let Some(record) = self.record(guard)? {
            history::remember(&record, self.relative, &version).map_err(from_io)?;
        }
        lock(&guard.checkouts).removed.insert(self.path.to_owned(), (version, mode));
        Ok(())
    }

    /// Puts back what git has removed to make room.
    fn restore(&self, guard: &GuardState, dir: BorrowedFd, name: &OsStr) {
        let _ = match lock(&guard.checkouts).removed.get(self.path) {
            Some((FileVersion { kind: EntryKind::Link, content }, _)) => fs::symlinkat(&content[..], dir, name),
            Some((version, mode)) => draft::install(dir, name, &version.content, *mode, RenameFlags::NOREPLACE),
            None => Ok(()),
        };
    }

    /// Says how to take the new content.
    fn withhold(&self, guard: &GuardState) -> Errno {
        let mut checkouts = lock(&guard.checkouts);
        let entry = checkouts.withheld.entry(self.index_path());
        if entry.or_insert_with(|| (self.repository.clone(), BTreeSet::new())).1.insert(self.relative.to_owned()) {
            let top = &self.repository.top;
            let git =
                if *top == guard.spec.directory { "git".into() } else { format!("git -C {}", quoted(top.display())) };
            let (shown, named) = (guard.spec.for_user(self.path).display(), quoted(self.relative.display()));
            guard.reporter.notice(format!(
                "{shown} is protected, and was not given content that arrived during a jail; to take it, review it and \
                 run on the host: {git} restore -- {named} && {git} update-index --no-assume-unchanged -- {named}"
            ));
        }
        Errno::ROFS
    }
}

pub(crate) fn may_open(caller: &CallingThread, found: &FoundPath, protection: &Protection) -> Result<DraftKind> {
    let tracked = TrackedPath::for_git(caller, &found.path, protection)?;
    match found.kind() {
        None => {}
        Some(FileType::RegularFile) if is_generated(&found.path) => tracked.remember(caller.guard)?,
        // A checkout removes the old file first.
        Some(_) => return Err(caller.guard.refuse_protected(&found.path, protection)),
    }
    Ok(DraftKind::Tracked)
}

/// Installs a draft that has been closed, if the host has had its content at this path.
pub(super) fn install_draft(guard: &GuardState, draft: &Draft, path: &Path, protection: &Protection) -> Result<()> {
    let tracked = TrackedPath::new(guard, path, protection)?;
    let mode = draft.mode()?;
    let version = FileVersion { kind: kind_of_file(mode.bits()), content: draft.content()? };
    if !tracked.is_from_host(guard, &version) {
        tracked.restore(guard, draft.dir.as_fd(), &draft.name);
        let errno = if is_generated(path) { guard.refuse_protected(path, protection) } else { tracked.withhold(guard) };
        return Err(errno);
    }
    draft::install(draft.dir.as_fd(), &draft.name, &version.content, mode, RenameFlags::empty())?;
    tracked.accept(guard);
    guard.programs.forget();
    Ok(())
}

pub(crate) fn may_make(
    caller: &CallingThread,
    found: &FoundPath,
    what: &NewFile,
    protection: &Protection,
) -> Result<()> {
    let (guard, tracked) = (caller.guard, TrackedPath::for_git(caller, &found.path, protection)?);
    match what {
        NewFile::Dir(_) => Ok(()),
        NewFile::Node(..) => Err(guard.refuse_protected(&found.path, protection)),
        NewFile::Link(target) => {
            let leads_to = found.path.parent().unwrap_or(&found.path).join(OsStr::from_bytes(target));
            if guard.rules().decide(Operation::Write, &leads_to).allowed
                || !tracked.is_from_host(guard, &FileVersion { kind: EntryKind::Link, content: target.clone() })
            {
                let (dir, name) = found.entry()?;
                tracked.restore(guard, dir, &name);
                return Err(tracked.withhold(guard));
            }
            tracked.accept(guard);
            Ok(())
        }
    }
}

/// git may remove it, as a checkout or a stash does. Any program may in a nested repository, to remove all of that.
pub(crate) fn before_removing(caller: &CallingThread, found: &FoundPath, protection: &Protection) -> Result<()> {
    let (guard, path) = (caller.guard, &found.path);
    let repository = || protection.root.parent().and_then(Repository::around);
    let is_nested = guard.rules().access(path) == Some(Access::Write)
        && repository().is_some_and(|found| found.top != guard.spec.initial_rules.git.workspace);
    let tracked = if is_nested {
        TrackedPath::new(guard, path, protection)
    } else {
        TrackedPath::for_git(caller, path, protection)
    }?;
    if found.kind() != Some(FileType::Directory) {
        tracked.remember(guard)?;
        tracked.accept(guard);
    }
    Ok(())
}

/// Marks the withheld files as unchanged in a new index. Otherwise `git commit -a` would undo their change.
pub(crate) fn before_index_is_replaced(caller: &CallingThread, source: &FoundPath, target: &Path) {
    let mut checkouts = lock(&caller.guard.checkouts);
    let Some((repository, withheld)) = checkouts.withheld.get_mut(target).filter(|(_, files)| !files.is_empty()) else {
        return;
    };
    let hash = history::hash_kind(repository);
    let Ok(file) = source.open(caller, OFlags::RDWR | OFlags::NONBLOCK, Mode::empty()).map(File::from) else { return };
    let Some(mut index) = GitIndex::read(&file, hash) else { return };
    for relative in withheld.iter() {
        let id_on_disk = on_disk(&repository.top.join(relative)).ok().and_then(|(version, _)| version.id(hash));
        if index.id_of(relative).is_some_and(|id| Some(id) != id_on_disk) {
            index.assume_unchanged(relative);
        }
    }
    let _ = index.into_bytes().map(|bytes| file.write_all_at(&bytes, 0));
}

fn on_disk(path: &Path) -> Result<(FileVersion, Mode)> {
    let found = path.symlink_metadata().map_err(from_io)?;
    let version = if found.is_symlink() {
        FileVersion { kind: EntryKind::Link, content: fs::readlink(path, Vec::new())?.into_bytes() }
    } else {
        let file = small_file::open_if_present(path).map_err(from_io)?.ok_or(Errno::INVAL)?;
        FileVersion { kind: kind_of_file(found.mode()), content: draft::read(&file)? }
    };
    Ok((version, Mode::from_raw_mode(found.mode() & 0o777)))
}

fn kind_of_file(mode: u32) -> EntryKind {
    if mode & 0o111 == 0 { EntryKind::Blob } else { EntryKind::BlobExecutable }
}
