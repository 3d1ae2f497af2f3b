//! What may be added to a git directory, and what may become one.
//!
//! The host's git writes to files there by name, such as `COMMIT_EDITMSG`. A link would have it write elsewhere.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use rustix::io::{Errno, Result};

use super::control;
use crate::rules::git::{self, Control, ControlKind};
use crate::rules::{Access, Restriction};
use crate::sandbox::guard::calling_thread::CallingThread;
use crate::sandbox::guard::lookup::FoundPath;
use crate::sandbox::guard::state::GuardState;
use crate::sandbox::guard::util::{for_each_beneath, own_fd_path};
use crate::sys::result::from_io;

const MAKES_REPOSITORY: &str = "the host's git would treat its directory as a repository";
const ONLY_FILES: &str = "a git directory may hold only files and directories";

/// The git directory that `path` is in, unless the jail has that to itself or the user has named `path`.
fn git_dir_around<'a>(guard: &GuardState, path: &'a Path) -> Option<&'a Path> {
    git::enclosing_git_dir(path, writable_root(guard, path)?)
}

fn writable_root<'a>(guard: &GuardState, path: &'a Path) -> Option<&'a Path> {
    let rules = guard.rules();
    let (at, rule) = rules.enclosing_grant(path)?;
    let root = rules.writable_ancestor(path).filter(|_| at != path || rule.access != Access::Write)?;
    path.ancestors().find(|dir| dir.as_os_str().len() == root.as_os_str().len())
}

/// `git init` makes this link, to find out whether the filesystem has any.
pub(crate) fn is_symlink_probe(found: &FoundPath, target: &[u8]) -> bool {
    let name = found.path.file_name().unwrap_or_default().as_encoded_bytes();
    target == b"testing" && name.len() == 7 && name.starts_with(b"t")
}

/// Whether something of this `kind` may get the name of `found`.
pub(crate) fn may_add(caller: &CallingThread, found: &FoundPath, kind: FileType) -> Result<()> {
    let (guard, path) = (caller.guard, &found.path);
    let is_ordinary = matches!(kind, FileType::RegularFile | FileType::Directory);
    if !is_ordinary && git_dir_around(guard, path).is_some() {
        return Err(guard.refuse(path, ONLY_FILES, path));
    }
    if !git::is_marker(path) || writable_root(guard, path).is_none() {
        return Ok(());
    }
    caller.require_exclusive()?;
    let Some(dir) = path.parent().filter(|_| completes_git_dir(found)) else { return Ok(()) };
    if !is_ordinary || dir == guard.spec.initial_rules.git.workspace {
        return Err(guard.refuse(path, MAKES_REPOSITORY, path));
    }
    adopt(guard, dir)
}

fn completes_git_dir(found: &FoundPath) -> bool {
    found.entry().is_ok_and(|(dir, _)| git::completes_git_dir(&found.path, &own_fd_path(dir)))
}

/// Looks again once `path` has been made or opened. A second jail may have changed its directory meanwhile,
/// and of two such changes at least one then sees the other. If this fails, the call must be undone.
pub(crate) fn confirm(caller: &CallingThread, path: &Path, is_new: bool) -> Result<()> {
    let guard = caller.guard;
    if !git::depends_on_layout(path) || writable_root(guard, path).is_none() {
        return Ok(());
    }
    if let Some(Restriction::Control(control)) = guard.restriction(path) {
        return Err(guard.refuse_control(path, &control));
    }
    match path.parent().filter(|_| is_new && git::has_completed_git_dir(path)) {
        Some(dir) if dir == guard.spec.initial_rules.git.workspace => Err(guard.refuse(path, MAKES_REPOSITORY, path)),
        Some(dir) => adopt(guard, dir),
        None => Ok(()),
    }
}

/// Checks all that `dir` holds as the content of a git directory.
fn adopt(guard: &GuardState, dir: &Path) -> Result<()> {
    let is_adopted = |other: &Path| other == dir || other.parent() == Some(&dir.join("worktrees"));
    for_each_beneath(dir, |path, entry| {
        let kind = entry.file_type().map_err(from_io)?;
        if !kind.is_file() && !kind.is_dir() {
            return Err(guard.refuse(path, ONLY_FILES, path));
        }
        match Control::within(path, is_adopted) {
            Some(control) if guard.rules().lifts(&control.root, path) => Ok(()),
            Some(control) if kind.is_file() => control::adopt(guard, path, &control),
            Some(control) if control.kind != ControlKind::Directory => Err(guard.refuse_control(path, &control)),
            _ => Ok(()),
        }
    })
}

/// Through a second name, a later jail could change a ref without our knowing. Objects name themselves.
pub(crate) fn may_have_two_names(caller: &CallingThread, path: &Path) -> Result<()> {
    let (guard, parent) = (caller.guard, path.parent().unwrap_or(path));
    if guard.plain_dirs.contains(parent) {
        return Ok(());
    }
    match git_dir_around(guard, path) {
        None if writable_root(guard, path).is_some() => {
            guard.plain_dirs.insert(parent);
            Ok(())
        }
        Some(dir) if !path.strip_prefix(dir).is_ok_and(|rest| rest.iter().any(|name| name == "objects")) => {
            Err(Errno::PERM)
        }
        _ => Ok(()),
    }
}

/// Whether `moved` may take the place of `target`. Neither is a control file.
pub(crate) fn may_move(caller: &CallingThread, moved: &FoundPath, target: &FoundPath) -> Result<()> {
    let (guard, from, to) = (caller.guard, &moved.path, &target.path);
    let (Some(kind), Some(stat)) = (moved.kind(), moved.stat) else { return Ok(()) };
    if writable_root(guard, to).is_none() {
        return Ok(());
    }
    if kind != FileType::Directory {
        if stat.st_nlink > 1 {
            may_have_two_names(caller, to)?;
        }
        return may_add(caller, target, kind);
    }
    // These name other directories by `..`, and would name yet others from a new place.
    let in_git_dir = git_dir_around(guard, from).and_then(|dir| from.strip_prefix(dir).ok());
    if in_git_dir.is_some_and(|rest| rest.starts_with("modules")) || git::holds_commondir(from) {
        return Err(guard.refuse(from, "git finds its repository by a relative path", to));
    }
    if completes_git_dir(target) {
        return Err(guard.refuse(to, MAKES_REPOSITORY, to));
    }
    if from.parent() != to.parent() {
        may_move_checkouts(guard, from, to)?;
    }
    if git_dir_around(guard, to).is_none()
        && !to.iter().rev().take(2).any(|name| name.eq_ignore_ascii_case("worktrees"))
    {
        return Ok(());
    }
    for_each_beneath(from, |path, entry| {
        let (found, later) = (entry.metadata().map_err(from_io)?, to.join(path.strip_prefix(from).unwrap_or(path)));
        if !found.is_file() && !found.is_dir() && git_dir_around(guard, &later).is_some() {
            return Err(guard.refuse(&later, ONLY_FILES, to));
        }
        if found.is_file() && found.nlink() > 1 {
            may_have_two_names(caller, &later)?;
        }
        match Control::of(&later) {
            Some(control) if Control::of(path).is_none() => {
                Err(guard.refuse(&later, git::RUN_BY_GIT.source(), &control.root))
            }
            _ => Ok(()),
        }
    })
}

/// A `.git` file with a relative path names another repository from another place.
fn may_move_checkouts(guard: &GuardState, from: &Path, to: &Path) -> Result<()> {
    for_each_beneath(from, |path, entry| {
        let is_git_file =
            entry.file_name().eq_ignore_ascii_case(".git") && !entry.file_type().map_err(from_io)?.is_dir();
        let Some(top) = path.parent().filter(|_| is_git_file) else { return Ok(()) };
        let later: PathBuf = to.iter().chain(top.strip_prefix(from).unwrap_or(top)).collect();
        let root = later.join(".git");
        if guard.rules().lifts(&root, &root) {
            return Ok(());
        }
        git::check_moved_checkout(top, &later, from, &guard.rules()).map_err(|why| guard.refuse(top, why, &root))
    })
}
