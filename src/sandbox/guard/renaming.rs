//! Renaming. Moving a directory changes every name beneath it, and so may get round a rule at either end.

use std::path::{Path, PathBuf};

use rustix::fs::{self, CWD, FileType, RenameFlags};
use rustix::io::{Errno, Result};
use rustix::path::Arg;

use super::answer::Answer;
use super::caller::Caller;
use super::calls::At;
use super::git::{checkout, control, directories};
use super::lookup::Found;
use super::permission::Checked;
use super::util::for_each_beneath;
use crate::rules::{Access, is_within};
use crate::sys::mount::locate;

pub(super) fn rename(caller: &Caller, from: &At, to: &At, flags: RenameFlags) -> Result<Answer> {
    caller.require_alone()?;
    let (source, target) = (caller.find(from, false)?, caller.find(to, false)?);
    let ((from_dir, from_name), (to_dir, to_name)) = (source.entry()?, target.entry()?);
    let carry_out = || fs::renameat_with(from_dir, &from_name, to_dir, &to_name, flags).map(|()| Answer::Done);
    if source.is_dot() || target.is_dot() {
        return carry_out();
    }
    source.stat.ok_or(Errno::NOENT)?;
    // A whiteout would be a new device node with the old name.
    let is_plain = (flags - RenameFlags::NOREPLACE).is_empty();
    let rules = &caller.guard.plan.rules;
    let has_own_rule = rules.above(&source.path).next().is_some_and(|(at, _)| at == source.path);
    // As for a mount point, which it is in a jail with no guard.
    let busy = |errno| if errno == Errno::ROFS && has_own_rule { Errno::BUSY } else { errno };
    match (caller.may_change(&source.path).map_err(busy)?, caller.may_change(&target.path)?) {
        (None, None) => {}
        (Some(checked @ Checked::Tracked(_)), _) => {
            return Err(busy(caller.guard.refuse_checked(&source.path, &checked)));
        }
        (from, Some(Checked::Control(to))) if is_plain => {
            if let Some(Checked::Control(from)) =
                from.filter(|from| !matches!(from, Checked::Control(from) if from.is_lock))
            {
                control::before_removing(caller, &source, &from)?;
            }
            return control::replace(caller, &source, &target, &to, flags).map(|()| Answer::Done);
        }
        (_, Some(checked)) => return Err(caller.guard.refuse_checked(&target.path, &checked)),
        (Some(Checked::Control(from)), None) if is_plain && !from.is_lock => {
            control::before_removing(caller, &source, &from).map_err(busy)?;
        }
        (Some(checked), None) => return Err(caller.guard.refuse_checked(&source.path, &checked)),
    }
    let moves = [(&source, &target), (&target, &source)];
    let moves = &moves[..if flags.contains(RenameFlags::EXCHANGE) && target.stat.is_some() { 2 } else { 1 }];
    for (moved, place) in moves {
        may_move(caller, moved, &place.path)?;
        directories::may_move(caller, moved, place)?;
    }
    checkout::before_index_is_replaced(caller, &source, &target.path);
    carry_out()?;
    let dirs = || moves.iter().filter(|(moved, _)| moved.kind() == Some(FileType::Directory));
    if dirs().next().is_some() {
        caller.guard.programs.forget();
    }
    // The host may have put a denied file in there since we looked. Nothing has been opened meanwhile.
    let confirmed = match dirs().any(|(moved, place)| holds_denied(caller, &place.path, &[&moved.path])) {
        true => Err(Errno::BUSY),
        false => {
            moves.iter().try_for_each(|(_, place)| directories::confirm(caller, &place.path, place.stat.is_none()))
        }
    };
    if confirmed.is_err() {
        fs::renameat_with(to_dir, to_name, from_dir, from_name, flags - RenameFlags::WHITEOUT)?;
    }
    confirmed.map(|()| Answer::Done)
}

/// The denied and protected paths beneath `dir`, each with whether it is denied.
pub(super) fn held_beneath(caller: &Caller, dir: &Path) -> Vec<(PathBuf, bool)> {
    let rules = &caller.guard.plan.rules;
    let ruled = rules.held_beneath(dir).map(|(path, rule)| (path.to_owned(), rule.access == Access::Deny));
    let mut held: Vec<_> = ruled.collect();
    if let Some(parent) = dir.parent().filter(|_| rules.writable_around(dir).is_some()) {
        // If they cannot be told, no change in `parent` has been allowed.
        let programs = caller.guard.programs.around(parent, &rules.git).unwrap_or_default();
        held.extend(
            programs.iter().filter(|path| is_within(path, dir) && *path != dir).map(|path| (path.clone(), false)),
        );
    }
    held
}

fn may_move(caller: &Caller, moved: &Found, to: &Path) -> Result<()> {
    let is_occupied = |held: &Path, top: &Path| {
        let now = moved.path.join(held.strip_prefix(top).unwrap_or(held));
        !matches!(now.into_with_c_str(|now| locate(CWD, now)), Err(Errno::NOENT | Errno::NOTDIR))
    };
    let leaves =
        held_beneath(caller, &moved.path).iter().any(|(held, denied)| *denied || is_occupied(held, &moved.path));
    let arrives = held_beneath(caller, to).iter().any(|(held, _)| is_occupied(held, to));
    let matches = moved.kind() == Some(FileType::Directory) && holds_denied(caller, &moved.path, &[&moved.path, to]);
    if leaves || arrives || matches { Err(Errno::BUSY) } else { Ok(()) }
}

/// Whether something in `dir` is denied by a glob if `dir` has one of `names`. What cannot be read may be.
fn holds_denied(caller: &Caller, dir: &Path, names: &[&Path]) -> bool {
    let rules = &caller.guard.plan.rules;
    if !names.iter().any(|name| rules.has_path_globs_in(name)) {
        return false;
    }
    let check = |path: &Path, _: &std::fs::DirEntry| {
        let beneath = path.strip_prefix(dir).unwrap_or(path);
        names.iter().try_for_each(|name| caller.may_read(&name.join(beneath)))
    };
    for_each_beneath(dir, check).is_err()
}
