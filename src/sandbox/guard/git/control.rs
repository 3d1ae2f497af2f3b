//! Changes to git's control files. Each is checked by its content, in a copy that no program can change.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, RenameFlags};
use rustix::io::{Errno, Result};

use super::draft::{self, Draft, DraftKind};
use crate::rules::git::{self, Control, ControlKind};
use crate::sandbox::guard::calling_thread::CallingThread;
use crate::sandbox::guard::lookup::FoundPath;
use crate::sandbox::guard::state::GuardState;
use crate::sandbox::guard::syscall::AttrChange;
use crate::sys::result::from_io;
use crate::util::small_file;

fn takes_content(control: &Control) -> bool {
    !matches!(control.kind, ControlKind::Directory | ControlKind::Forbidden)
}

pub(crate) fn may_open(caller: &CallingThread, found: &FoundPath, control: &Control) -> Result<DraftKind> {
    // A draft is refused only when it is closed, which many programs do not check. So few get one
    // for a file that exists. And the host's git is about to install a lock file that it has made.
    let is_allowed = match found.kind() {
        None => true,
        Some(FileType::RegularFile) if !control.is_lock => control.kind == ControlKind::Todo || caller.is_git(),
        Some(_) => false,
    };
    if !is_allowed || !takes_content(control) {
        return Err(caller.guard.refuse_control(&found.path, control));
    }
    Ok(if control.is_lock { DraftKind::Lock } else { DraftKind::Control })
}

/// Installs a draft that has been closed, if it is harmless.
pub(super) fn install_draft(guard: &GuardState, draft: &Draft, path: &Path, control: &Control) -> Result<()> {
    let (old, content, mode) = (current(path)?, draft.content()?, draft.mode()?);
    let content = checked(guard, path, control, &old, content)?;
    if old == content && fs::lstat(path).is_ok_and(|stat| stat.st_mode & 0o777 == mode.bits()) {
        return Ok(());
    }
    guard.programs.forget();
    draft::install(draft.dir.as_fd(), &draft.name, &content, mode, RenameFlags::empty())
}

/// Renames `source` onto a control file.
pub(crate) fn replace(
    caller: &CallingThread,
    source: &FoundPath,
    target: &FoundPath,
    control: &Control,
    flags: RenameFlags,
) -> Result<()> {
    let guard = caller.guard;
    let stat = source.stat.filter(|_| source.kind() == Some(FileType::RegularFile));
    let Some(stat) = stat.filter(|_| takes_content(control) && !control.is_lock) else {
        return Err(guard.refuse_control(&target.path, control));
    };
    if source.path == target.path {
        return Ok(());
    }
    let content = match guard.drafts.content_of_lock(&stat) {
        Some(content) => content?,
        None => draft::read(&File::from(source.open(caller, OFlags::RDONLY | OFlags::NONBLOCK, Mode::empty())?))?,
    };
    let content = checked(guard, &target.path, control, &current(&target.path)?, content)?;
    let keeps_mode = guard.rules().must_stay(&target.path) && target.kind() == Some(FileType::RegularFile);
    let mode = target.stat.filter(|_| keeps_mode).unwrap_or(stat).st_mode;
    let ((from_dir, from_name), (to_dir, to_name)) = (source.entry()?, target.entry()?);
    guard.programs.forget();
    draft::install(to_dir, &to_name, &content, Mode::from_raw_mode(mode & 0o777), flags)?;
    guard.drafts.forget_lock(&stat);
    fs::unlinkat(from_dir, from_name, AtFlags::empty())
}

/// Checks a file that is about to become a control file, and cuts off whoever has it open.
pub(super) fn adopt(guard: &GuardState, path: &Path, control: &Control) -> Result<()> {
    if control.is_lock || !takes_content(control) {
        return Err(guard.refuse_control(path, control));
    }
    let file = small_file::open_if_present(path).map_err(from_io)?.ok_or(Errno::NOENT)?;
    let (content, mode) = (draft::read(&file)?, Mode::from_raw_mode(fs::fstat(&file)?.st_mode & 0o777));
    let content = checked(guard, path, control, &[], content)?;
    let (dir, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    draft::install(File::open(dir).map_err(from_io)?.as_fd(), name, &content, mode, RenameFlags::empty())
}

fn current(path: &Path) -> Result<Vec<u8>> {
    Ok(small_file::read_if_present(path).map_err(from_io)?.unwrap_or_default())
}

/// What to install in place of `old`, if `new` is allowed.
fn checked(guard: &GuardState, path: &Path, control: &Control, old: &[u8], mut new: Vec<u8>) -> Result<Vec<u8>> {
    // Refusing it would end every merge with a conflict. This way rerere only records nothing new.
    if control.kind == ControlKind::RerereList {
        new.clear();
    }
    let verdict = git::check_content(control, old, &new, &guard.rules(), guard.spec.hosts.as_ref());
    verdict.map(|()| new).map_err(|why| guard.refuse(path, why, &control.root))
}

pub(crate) fn may_make_dir(caller: &CallingThread, found: &FoundPath, control: &Control) -> Result<()> {
    let guard = caller.guard;
    match control.kind {
        ControlKind::Directory => {}
        ControlKind::DotGit => {
            let verdict = git::check_new_repository(&control.base, &guard.rules());
            verdict.map_err(|why| guard.refuse(&found.path, why, &control.root))?;
        }
        _ => return Err(guard.refuse_control(&found.path, control)),
    }
    guard.programs.forget();
    Ok(())
}

/// Removing a control file plants nothing. But the workspace's own hooks and settings stay.
pub(crate) fn before_removing(caller: &CallingThread, found: &FoundPath, control: &Control) -> Result<()> {
    if caller.guard.rules().must_stay(&found.path) {
        return Err(caller.guard.refuse_control(&found.path, control));
    }
    caller.guard.programs.forget();
    if let Some(stat) = &found.stat {
        caller.guard.drafts.forget_lock(stat);
    }
    Ok(())
}

pub(crate) fn may_change_attribute(
    caller: &CallingThread,
    found: &FoundPath,
    control: &Control,
    how: &AttrChange,
) -> Result<()> {
    let old_mode = found.stat.map_or(0, |stat| stat.st_mode & 0o7777);
    let is_allowed = match how {
        AttrChange::Length(_) => false,
        _ if control.kind == ControlKind::Forbidden => false,
        _ if !caller.guard.rules().must_stay(&found.path) => true,
        // `git init` tries whether the filesystem keeps this bit.
        AttrChange::Mode(mode) => control.kind == ControlKind::Config && (mode.bits() ^ old_mode) & !libc::S_IXUSR == 0,
        _ => false,
    };
    if is_allowed { Ok(()) } else { Err(caller.guard.refuse_control(&found.path, control)) }
}
