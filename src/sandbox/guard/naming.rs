//! Making, linking and removing things by name.

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::answer::Answer;
use super::caller::Caller;
use super::calls::{At, New};
use super::git::{checkout, control, directories};
use super::lookup::Found;
use super::permission::Checked;
use super::{renaming, util::own_path};

/// Where a new thing would go.
pub(super) fn vacancy(caller: &Caller, at: &At) -> Result<Found> {
    let found = caller.find(at, false)?;
    if found.stat.is_some() { Err(Errno::EXIST) } else { Ok(found) }
}

/// Whether something of this `kind` may get that name, with no check on what it holds.
pub(super) fn may_add(caller: &Caller, found: &Found, kind: FileType) -> Result<()> {
    caller.may_change_freely(&found.path)?;
    if kind == FileType::Symlink {
        may_divert(caller, found)?;
    }
    directories::may_add(caller, found, kind)
}

/// Only a directory may lie on the way to a rule: a link would lead that elsewhere.
fn may_divert(caller: &Caller, link: &Found) -> Result<()> {
    if renaming::held_beneath(caller, &link.path).is_empty() { Ok(()) } else { Err(Errno::ACCESS) }
}

pub(super) fn make(caller: &Caller, at: &At, what: &New) -> Result<Answer> {
    let kind = match what {
        New::Dir(_) => FileType::Directory,
        New::Node(mode, _) => match (mode & libc::S_IFMT, FileType::from_raw_mode(*mode)) {
            (0, _) => FileType::RegularFile,
            (_, FileType::Directory) => return Err(Errno::PERM),
            (_, FileType::Symlink | FileType::Unknown) => return Err(Errno::INVAL),
            (_, kind) => kind,
        },
        New::Link(target) if target.is_empty() => return Err(Errno::NOENT),
        New::Link(_) => FileType::Symlink,
    };
    if kind != FileType::Symlink {
        caller.adopt_umask()?;
    }
    let found = vacancy(caller, at)?;
    let checked = caller.may_change(&found.path)?;
    match (&checked, what) {
        (Some(Checked::Tracked(protection)), _) => checkout::may_make(caller, &found, what, protection)?,
        (Some(Checked::Control(control)), New::Dir(_)) => control::may_make_dir(caller, &found, control)?,
        (None, New::Link(target)) if directories::is_gits_probe(&found, target) => may_divert(caller, &found)?,
        (None, New::Dir(_)) => directories::may_add(caller, &found, kind)?,
        _ => may_add(caller, &found, kind)?,
    }
    let (dir, name) = found.entry()?;
    match what {
        New::Dir(mode) => fs::mkdirat(dir, name, *mode)?,
        New::Node(mode, device) => {
            fs::mknodat(dir, name, kind, Mode::from_bits_retain(mode & 0o7777), *device)?;
        }
        New::Link(target) => fs::symlinkat(&target[..], dir, name)?,
    }
    if checked.is_none() {
        directories::confirm(caller, &found.path, true).inspect_err(|_| found.remove())?;
    }
    Ok(Answer::Done)
}

/// A second name for a protected file would make it writable, so the source must be writable too.
pub(super) fn link(caller: &Caller, from: &At, to: &At, follow: bool) -> Result<Answer> {
    let source = caller.find(from, follow || from.path.ends_with(b"/"))?;
    let file = source.open(caller, OFlags::PATH, Mode::empty())?;
    let (stat, target) = (fs::fstat(&file)?, vacancy(caller, to)?);
    caller.may_change_freely(&source.path)?;
    may_add(caller, &target, FileType::from_raw_mode(stat.st_mode))?;
    match directories::may_have_two_names(caller, &source.path) {
        // It was made there with no name, and this is its first.
        Err(_) if stat.st_nlink == 0 => {}
        allowed => allowed.and_then(|()| directories::may_have_two_names(caller, &target.path))?,
    }
    let (dir, name) = target.entry()?;
    fs::linkat(fs::CWD, own_path(&file), dir, name, AtFlags::SYMLINK_FOLLOW)?;
    directories::confirm(caller, &target.path, true)
        .and_then(|()| directories::confirm(caller, &source.path, false))
        .inspect_err(|_| target.remove())?;
    Ok(Answer::Done)
}

pub(super) fn remove(caller: &Caller, at: &At, flags: AtFlags) -> Result<Answer> {
    let found = caller.find(at, false)?;
    found.stat.ok_or(Errno::NOENT)?;
    if !found.is_dot() && !caller.is_unrestricted(&found.path) {
        may_remove(caller, &found, flags)?;
    }
    let (dir, name) = found.entry()?;
    fs::unlinkat(dir, name, flags).map(|()| Answer::Done)
}

fn may_remove(caller: &Caller, found: &Found, flags: AtFlags) -> Result<()> {
    caller.may_read(&found.path)?;
    // git tries this on any directory that it may have emptied, and the user need not hear of that.
    if flags.contains(AtFlags::REMOVEDIR) && found.path.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Errno::NOTEMPTY);
    }
    match caller.may_change(&found.path)? {
        Some(Checked::Tracked(protection)) => checkout::before_removing(caller, found, &protection),
        Some(Checked::Control(control)) => control::before_removing(caller, found, &control),
        None => Ok(()),
    }
}
