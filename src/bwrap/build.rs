//! Carries the operations out, and makes the result the root. Runs in the child.

use std::ffi::CStr;
use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;

use rustix::fs::{self, Access, AtFlags, CWD, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::mount::{MountAttrFlags, MountPropagationFlags, UnmountFlags};
use rustix::path::DecInt;
use rustix::process;

use super::layout::{Action, Operation, Source};
use super::walk::{Walk, read_link, with_name};
use crate::enter::{During, Failure, Site, Stage};
use crate::plan::View;
use crate::sys::mount::{attach, copy, create, locate, open_name, restrict, seal};

/// The parts of `/proc` through which uid 0 steers the whole machine, each with a file to try.
const POWERFUL: [(&CStr, &CStr); 4] =
    [(c"sys", c"sys/kernel/core_pattern"), (c"sysrq-trigger", c"sysrq-trigger"), (c"irq", c"irq"), (c"bus", c"bus")];

/// `processes` is the host's `/proc`, which the stage covers.
pub(super) fn build(stage: &View, operations: &[Operation], processes: &OwnedFd) -> std::result::Result<(), Failure> {
    let umask = process::umask(Mode::empty());
    let mut builder = Builder { site: Site::prepare(stage, &[]).during(Stage::Root)?, processes };
    let bottom = locate(&builder.site.root, c".").during(Stage::Root)?;
    for (index, operation) in operations.iter().enumerate() {
        builder.carry_out(operation).map_err(|errno| Failure { stage: Stage::View, index, errno })?;
    }
    process::umask(umask);
    builder.become_root(&bottom).during(Stage::Root)
}

struct Builder<'a> {
    /// Its root is the mount that was made last, for the steps within that.
    site: Site<'a>,
    processes: &'a OwnedFd,
}

impl Builder<'_> {
    fn carry_out(&mut self, operation: &Operation) -> Result<()> {
        let makes = !matches!(operation.action, Action::Seal | Action::Chmod(_));
        let mut walk = Walk::from_root(&self.site.stage)?;
        let name = walk.up_to(&operation.path, makes.then_some(Mode::from_raw_mode(operation.parents)));
        match name.and_then(|name| self.act(&operation.action, &walk.dir, name)) {
            Ok(Some(mount)) => self.site.root = mount,
            Ok(None) => return Ok(()),
            // The place is denied, which is stricter than anything that could be put there.
            Err(Errno::ROFS | Errno::NOENT) if self.is_mask(&walk.dir)? => return Ok(()),
            Err(errno) => return Err(errno),
        }
        operation.steps.iter().try_for_each(|step| self.site.carry_out(step))
    }

    fn is_mask(&self, dir: &OwnedFd) -> Result<bool> {
        let (found, flags) = (fs::fstat(dir)?, fs::fstatvfs(dir)?.f_flag);
        let is_closed = found.st_mode & 0o666 == 0 && flags.contains(fs::StatVfsMountFlags::RDONLY);
        Ok(is_closed && found.st_dev == fs::fstat(&self.site.stage)?.st_dev)
    }

    /// Returns the mount that it has made.
    fn act(&self, action: &Action, dir: &OwnedFd, name: &[u8]) -> Result<Option<OwnedFd>> {
        let put = |is_dir, tree: &dyn Fn() -> Result<OwnedFd>| {
            let place = ensure(dir, name, is_dir, 0o755)?;
            tree().and_then(|tree| attach(&tree, place, c"").map(|()| tree))
        };
        match action {
            Action::Bind(source) => return put(source.is_dir, &|| self.copy_of(source)).map(Some),
            Action::Mount { kind, options, flags } => {
                let mut all = [(c"source", *kind); 3];
                all.iter_mut().skip(1).zip(options).for_each(|(slot, (key, value))| *slot = (key, value));
                return put(true, &|| create(kind, all.get(..=options.len()).ok_or(Errno::TOOBIG)?, *flags)).map(Some);
            }
            Action::Processes(hosts) => {
                let mount = put(true, &|| hosts.as_ref().map_or_else(new_proc, |source| self.copy_of(source)))?;
                return protect_proc(&mount).map(|()| Some(mount));
            }
            Action::Data { name, content, mode, flags } => {
                write(&self.site.stage, name.to_bytes(), content, *mode)?;
                let tree =
                    || copy(&self.site.stage, name).and_then(|tree| restrict(&tree, *flags, None).map(|()| tree));
                return put(false, &tree).map(Some);
            }
            Action::Dir(mode) => ensure(dir, name, true, *mode).map(drop),
            Action::File { content, mode } => write(dir, name, content, *mode),
            Action::Link(target) => match with_name(name, |name| fs::symlinkat(target, dir, name)) {
                Err(Errno::EXIST) if read_link(dir, name, &mut [0; _]) == Ok(target.to_bytes()) => Ok(()),
                made => made,
            },
            Action::Seal => seal(existing(dir, name)?.0),
            Action::Chmod(mode) => {
                let (place, own) =
                    (existing(dir, name)?.0, fs::openat(self.processes, c"self/fd", PLACE, Mode::empty())?);
                fs::chmodat(own, DecInt::from_fd(&place), Mode::from_raw_mode(*mode), AtFlags::empty())
            }
        }
        .map(|()| None)
    }

    fn copy_of(&self, source: &Source) -> Result<OwnedFd> {
        let place = match source.path.to_bytes_with_nul().strip_prefix(b"/proc") {
            Some([0]) => locate(self.processes, c".")?,
            Some([b'/', rest @ ..]) => locate(self.processes, CStr::from_bytes_with_nul(rest).or(Err(Errno::INVAL))?)?,
            _ => locate(CWD, &source.path)?,
        };
        if let Some(opened) = &source.opened {
            let found = fs::fstat(&place)?;
            if (found.st_dev, found.st_ino) != (opened.st_dev, opened.st_ino) {
                return Err(Errno::STALE);
            }
        }
        // The stage lies in these two, and a copy leaves out what is unbindable.
        let holds_stage = matches!(source.path.to_bytes(), b"/" | b"/proc");
        let mark = |kind| if holds_stage { self.mark_stage(kind) } else { Ok(()) };
        mark(MountPropagationFlags::UNBINDABLE)?;
        let tree = copy(place, c"")?;
        mark(MountPropagationFlags::PRIVATE)?;
        restrict(&tree, source.flags, None).map(|()| tree)
    }

    fn mark_stage(&self, kind: MountPropagationFlags) -> Result<()> {
        process::fchdir(&self.site.stage)?;
        rustix::mount::mount_change(c".", kind)
    }

    /// What was mounted on `/` lies on `bottom` in a stack. All of that must stay in the
    /// namespace, or the pins in a covered layer would go.
    fn become_root(self, bottom: &OwnedFd) -> Result<()> {
        let top = Walk::from_root(&self.site.stage)?.dir;
        process::fchdir(bottom)?;
        process::pivot_root(c".", c".")?;
        rustix::mount::unmount(c".", UnmountFlags::DETACH)?;
        process::fchdir(top)?;
        process::chroot(c".")
    }
}

pub(super) const PLACE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

fn new_proc() -> Result<OwnedFd> {
    let flags =
        MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NOEXEC | MountAttrFlags::MOUNT_ATTR_NODEV;
    create(c"proc", &[(c"source", c"proc")], flags)
}

fn protect_proc(mount: &OwnedFd) -> Result<()> {
    for (part, probe) in POWERFUL {
        match fs::accessat(mount, probe, Access::WRITE_OK, AtFlags::empty()) {
            Err(Errno::ACCESS | Errno::NOENT | Errno::ROFS) => continue,
            writable => writable?,
        }
        let tree = copy(mount, part)?;
        restrict(&tree, MountAttrFlags::MOUNT_ATTR_RDONLY, None)?;
        attach(tree, mount, part)?;
    }
    Ok(())
}

/// The place `name`, which must not be a link, and whether it is a directory.
fn existing(dir: &OwnedFd, name: &[u8]) -> Result<(OwnedFd, bool)> {
    let place = open_name(dir, name, OFlags::PATH, Mode::empty())?;
    match FileType::from_raw_mode(fs::fstat(&place)?.st_mode) {
        FileType::Symlink => Err(Errno::LOOP),
        kind => Ok((place, kind.is_dir())),
    }
}

/// The place `name`. If it is missing, it is made: a directory with `mode`, or an empty file.
fn ensure(dir: &OwnedFd, name: &[u8], is_dir: bool, mode: u32) -> Result<OwnedFd> {
    let made = with_name(name, |name| match is_dir {
        true => fs::mkdirat(dir, name, Mode::from_raw_mode(mode)),
        false => fs::mknodat(dir, name, FileType::RegularFile, Mode::from_raw_mode(0o444), 0),
    });
    match existing(dir, name) {
        Err(Errno::NOENT) => made.and(Err(Errno::NOENT)),
        Ok((_, found)) if found != is_dir => Err(if is_dir { Errno::NOTDIR } else { Errno::ISDIR }),
        found => found.map(|(place, _)| place),
    }
}

fn write(dir: &OwnedFd, name: &[u8], content: &[u8], mode: u32) -> Result<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::NOCTTY;
    let mut file = File::from(open_name(dir, name, flags, Mode::from_raw_mode(mode))?);
    file.write_all(content).map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::NOSPC))
}
