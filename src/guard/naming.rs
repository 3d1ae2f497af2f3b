//! Making, linking, moving, changing and removing things by name.

use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::PoisonError;

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, RenameFlags};
use rustix::io::{Errno, Result};

use super::Answer;
use super::caller::Caller;
use super::calls::{At, Change, New};
use super::lookup::Found;
use crate::policy::{Access, Operation};
use crate::sys::mount::locate;
use rustix::path::Arg;

/// Where a new thing may go. Only a directory may lie on the way to a rule: a link would lead that elsewhere.
pub(super) fn vacancy(caller: &Caller, at: &At, is_link: bool) -> Result<Found> {
    let found = caller.find(at, false)?;
    if found.stat.is_some() {
        return Err(Errno::EXIST);
    }
    caller.guard.permit(Operation::Write, &found.path)?;
    let diverts = is_link && caller.guard.plan.rules.held_beneath(&found.path).next().is_some();
    if diverts { Err(Errno::ACCESS) } else { Ok(found) }
}

/// Something that is there and may be changed.
fn changeable(caller: &Caller, at: &At, follow: bool) -> Result<Found> {
    let found = caller.find(at, follow)?;
    found.stat.ok_or(Errno::NOENT)?;
    caller.guard.permit(Operation::Write, &found.path).map(|()| found)
}

pub(super) fn make(caller: &Caller, at: &At, what: &New) -> Result<Answer> {
    let _names = caller.guard.names.read().unwrap_or_else(PoisonError::into_inner);
    let found = vacancy(caller, at, matches!(what, New::Link(_)))?;
    let (dir, name) = found.entry()?;
    match what {
        New::Dir(mode) => caller.adopt_umask().and_then(|()| fs::mkdirat(dir, name, *mode)),
        New::Node(mode, device) => {
            let kind = if mode & libc::S_IFMT == 0 { FileType::RegularFile } else { FileType::from_raw_mode(*mode) };
            caller
                .adopt_umask()
                .and_then(|()| fs::mknodat(dir, name, kind, Mode::from_bits_retain(mode & 0o7777), *device))
        }
        New::Link(target) => fs::symlinkat(&target[..], dir, name),
    }
    .map(|()| Answer::Done)
}

/// A second name for a protected file would make it writable, so the source must be writable too.
pub(super) fn link(caller: &Caller, from: &At, to: &At, follow: bool) -> Result<Answer> {
    let _names = caller.guard.names.read().unwrap_or_else(PoisonError::into_inner);
    let source = changeable(caller, from, follow)?.open(caller, OFlags::PATH, Mode::empty())?;
    let target = vacancy(caller, to, FileType::from_raw_mode(fs::fstat(&source)?.st_mode) == FileType::Symlink)?;
    let (dir, name) = target.entry()?;
    fs::linkat(&caller.guard.own_files, source.as_raw_fd().to_string(), dir, name, AtFlags::SYMLINK_FOLLOW)
        .map(|()| Answer::Done)
}

pub(super) fn change(caller: &Caller, at: &At, how: &Change) -> Result<Answer> {
    let _names = caller.guard.names.read().unwrap_or_else(PoisonError::into_inner);
    match how {
        Change::Remove { flags } => changeable(caller, at, false)?
            .entry()
            .and_then(|(dir, name)| fs::unlinkat(dir, name, AtFlags::from_bits_retain(*flags))),
        Change::Truncate(length) => {
            let found = changeable(caller, at, true)?;
            match found.kind() {
                Some(FileType::RegularFile | FileType::Directory) => {
                    fs::ftruncate(found.open(caller, OFlags::WRONLY | OFlags::NONBLOCK, Mode::empty())?, *length)
                }
                _ => Err(Errno::INVAL),
            }
        }
        Change::Mode { mode, follow } => {
            let file = changeable(caller, at, *follow)?.open(caller, OFlags::PATH, Mode::empty())?;
            match FileType::from_raw_mode(fs::fstat(&file)?.st_mode) {
                FileType::Symlink => Err(Errno::OPNOTSUPP),
                _ => fs::chmodat(&caller.guard.own_files, file.as_raw_fd().to_string(), *mode, AtFlags::empty()),
            }
        }
    }
    .map(|()| Answer::Done)
}

pub(super) fn rename(caller: &Caller, from: &At, to: &At, flags: RenameFlags) -> Result<Answer> {
    let _alone = caller.guard.names.write().unwrap_or_else(PoisonError::into_inner);
    let (source, target) = (changeable(caller, from, false)?, caller.find(to, false)?);
    caller.guard.permit(Operation::Write, &target.path)?;
    let moves = [(&source, &target), (&target, &source)];
    let moves = &moves[..if flags.contains(RenameFlags::EXCHANGE) { 2 } else { 1 }];
    for (moved, place) in moves {
        may_move(caller, moved, &place.path)?;
    }
    let ((from_dir, from_name), (to_dir, to_name)) = (source.entry()?, target.entry()?);
    fs::renameat_with(from_dir, &from_name, to_dir, &to_name, flags)?;
    // The host may have put a denied file in there since we looked. Nothing has been opened meanwhile.
    if moves.iter().any(|(moved, place)| {
        moved.kind() == Some(FileType::Directory) && holds_denied(caller, &place.path, &[&moved.path])
    }) {
        return fs::renameat_with(to_dir, to_name, from_dir, from_name, flags).and(Err(Errno::BUSY));
    }
    Ok(Answer::Done)
}

/// Moving a directory changes every name beneath it, and so may get round a rule at either end.
fn may_move(caller: &Caller, moved: &Found, to: &Path) -> Result<()> {
    let rules = &caller.guard.plan.rules;
    let is_occupied = |held: &Path, top: &Path| {
        let now = moved.path.join(held.strip_prefix(top).unwrap_or(held));
        !matches!(now.into_with_c_str(|now| locate(CWD, now)), Err(Errno::NOENT | Errno::NOTDIR))
    };
    let leaves = rules
        .held_beneath(&moved.path)
        .any(|(held, rule)| rule.access == Access::Deny || is_occupied(held, &moved.path));
    let arrives = rules.held_beneath(to).any(|(held, _)| is_occupied(held, to));
    let matches = moved.kind() == Some(FileType::Directory) && holds_denied(caller, &moved.path, &[&moved.path, to]);
    if leaves || arrives || matches { Err(Errno::BUSY) } else { Ok(()) }
}

/// Whether something in `dir` is denied by a glob if `dir` has one of `names`. What cannot be read may be.
fn holds_denied(caller: &Caller, dir: &Path, names: &[&Path]) -> bool {
    let rules = &caller.guard.plan.rules;
    let mut ahead: Vec<_> =
        names.iter().any(|name| rules.has_path_globs_in(name)).then(|| dir.to_owned()).into_iter().collect();
    while let Some(next) = ahead.pop() {
        let Ok(entries) = next.read_dir().and_then(Iterator::collect::<std::io::Result<Vec<_>>>) else { return true };
        for entry in entries {
            let path = entry.path();
            let denied = |name: &&Path| {
                rules.bars(Operation::Read, &name.join(path.strip_prefix(dir).unwrap_or(&path))).is_some()
            };
            if names.iter().any(denied) {
                return true;
            }
            ahead.extend(entry.file_type().is_ok_and(|kind| kind.is_dir()).then_some(path));
        }
    }
    false
}
