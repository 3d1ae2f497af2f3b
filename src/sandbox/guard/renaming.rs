//! Renaming. Moving a directory changes every name beneath it, and so may get round a rule at either end.

use std::path::{Path, PathBuf};

use rustix::fs::{self, CWD, FileType, RenameFlags};
use rustix::io::{Errno, Result};
use rustix::path::Arg;

use super::calling_thread::CallingThread;
use super::git::{checkout, control, denied, directories};
use super::lookup::FoundPath;
use super::permission::CheckedPath;
use super::syscall::{CallReply, PathArg};
use super::util::for_each_beneath;
use crate::rules::{Access, is_within};
use crate::sys::mount::locate;

pub(super) fn rename(caller: &CallingThread, from: &PathArg, to: &PathArg, flags: RenameFlags) -> Result<CallReply> {
    caller.require_exclusive()?;
    let (source, target) = (caller.find(from, false)?, caller.find(to, false)?);
    let ((from_dir, from_name), (to_dir, to_name)) = (source.entry()?, target.entry()?);
    let do_rename = || fs::renameat_with(from_dir, &from_name, to_dir, &to_name, flags).map(|()| CallReply::Done);
    if source.is_dot() || target.is_dot() {
        return do_rename();
    }
    source.stat.ok_or(Errno::NOENT)?;
    // A whiteout would be a new device node with the old name.
    let is_plain = (flags - RenameFlags::NOREPLACE).is_empty();
    let rules = caller.guard.rules();
    let has_own_rule = rules.above(&source.path).next().is_some_and(|(at, _)| at == source.path);
    // As for a mount point, which it is in a jail with no guard.
    let busy = |errno| if errno == Errno::ROFS && has_own_rule { Errno::BUSY } else { errno };
    match (caller.may_change(&source.path).map_err(busy)?, caller.may_change(&target.path)?) {
        (None, None) => {}
        (Some(checked @ CheckedPath::Tracked(_)), _) => {
            return Err(busy(caller.guard.refuse_checked(&source.path, &checked)));
        }
        (from, Some(CheckedPath::Control(to))) if is_plain => {
            if let Some(CheckedPath::Control(from)) =
                from.filter(|from| !matches!(from, CheckedPath::Control(from) if from.is_lock))
            {
                control::before_removing(caller, &source, &from)?;
            }
            return control::replace(caller, &source, &target, &to, flags).map(|()| CallReply::Done);
        }
        (_, Some(checked)) => return Err(caller.guard.refuse_checked(&target.path, &checked)),
        (Some(CheckedPath::Control(from)), None) if is_plain && !from.is_lock => {
            control::before_removing(caller, &source, &from).map_err(busy)?;
        }
        (Some(checked), None) => return Err(caller.guard.refuse_checked(&source.path, &checked)),
    }
    let moves = [(&source, &target), (&target, &source)];
    let moves = &moves[..if flags.contains(RenameFlags::EXCHANGE) && target.stat.is_some() { 2 } else { 1 }];
    for (moved, target) in moves {
        may_move(caller, moved, &target.path)?;
        directories::may_move(caller, moved, target)?;
    }
    denied::before_index_is_replaced(caller, &source, &target)?;
    checkout::before_index_is_replaced(caller, &source, &target.path);
    do_rename()?;
    let dirs = || moves.iter().filter(|(moved, _)| moved.kind() == Some(FileType::Directory));
    if dirs().next().is_some() {
        caller.guard.programs.forget();
        caller.guard.plain_dirs.forget();
    }
    // The host may have put a denied file in there since we looked. Nothing has been opened meanwhile.
    let confirmed = if dirs().any(|(moved, target)| holds_denied(caller, &target.path, &[&moved.path])) {
        Err(Errno::BUSY)
    } else {
        moves.iter().try_for_each(|(_, target)| directories::confirm(caller, &target.path, target.stat.is_none()))
    };
    if confirmed.is_err() {
        fs::renameat_with(to_dir, to_name, from_dir, from_name, flags - RenameFlags::WHITEOUT)?;
    }
    confirmed.map(|()| CallReply::Done)
}

/// The denied and protected paths beneath `dir`, each with whether it is denied.
pub(super) fn restricted_beneath(caller: &CallingThread, dir: &Path) -> Vec<(PathBuf, bool)> {
    let rules = caller.guard.rules();
    let ruled = rules.restricted_beneath(dir).map(|(path, rule)| (path.to_owned(), rule.access == Access::Deny));
    let mut restricted: Vec<_> = ruled.collect();
    if let Some(parent) = dir.parent().filter(|_| rules.writable_ancestor(dir).is_some()) {
        // If they cannot be listed, no change in `parent` has been allowed.
        let programs = caller.guard.programs.around(parent, &rules.git).unwrap_or_default();
        let beneath = programs.iter().filter(|path| is_within(path, dir) && *path != dir);
        restricted.extend(beneath.map(|path| (path.clone(), false)));
    }
    restricted
}

fn may_move(caller: &CallingThread, moved: &FoundPath, to: &Path) -> Result<()> {
    // The grant's mount would move with it, to a path that its rules say nothing of.
    if caller.guard.rules().leads_to_grant(&moved.path) {
        return Err(Errno::BUSY);
    }
    let is_occupied = |restricted: &Path, top: &Path| {
        let now = moved.path.join(restricted.strip_prefix(top).unwrap_or(restricted));
        !matches!(now.into_with_c_str(|now| locate(CWD, now)), Err(Errno::NOENT | Errno::NOTDIR))
    };
    let leaves = restricted_beneath(caller, &moved.path)
        .iter()
        .any(|(restricted, denied)| *denied || is_occupied(restricted, &moved.path));
    let arrives = restricted_beneath(caller, to).iter().any(|(restricted, _)| is_occupied(restricted, to));
    let matches = moved.kind() == Some(FileType::Directory) && holds_denied(caller, &moved.path, &[&moved.path, to]);
    if leaves || arrives || matches { Err(Errno::BUSY) } else { Ok(()) }
}

/// Whether something in `dir` is denied by a glob if `dir` has one of `names`. What cannot be read may be.
fn holds_denied(caller: &CallingThread, dir: &Path, names: &[&Path]) -> bool {
    let rules = caller.guard.rules();
    if !names.iter().any(|name| rules.has_path_globs_in(name)) {
        return false;
    }
    let check = |path: &Path, _: &std::fs::DirEntry| {
        let beneath = path.strip_prefix(dir).unwrap_or(path);
        names.iter().try_for_each(|name| caller.may_read(&name.join(beneath)))
    };
    for_each_beneath(dir, check).is_err()
}
