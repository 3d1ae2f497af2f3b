//! Builds the jail's filesystem and makes it the root.

use std::cell::Cell;
use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::mount::{MountAttrFlags, MountPropagationFlags, UnmountFlags};
use rustix::process;

use super::mount_point::{ensure, existing, find_parent};
use crate::rules::FileEdit;
use crate::sandbox::protocol::{During, Stage, StepResult};
use crate::sandbox::spec::{
    Action, BindSource, FilesystemSpec, InitMode, Lookup, NO_DEVICES, NO_PROGRAMS, READ_ONLY, RootSpec, Spec, Step,
    TreeSpec,
};
use crate::sys::mount::{attach, copy, create, follow_links, locate, open_directly, open_name, restrict, seal};
use crate::sys::result::from_io;

/// On the stage: what masks are made of, both with mode 0, and where the new root is mounted.
const CLOSED_DIR: &CStr = c"dir";
const CLOSED_FILE: &CStr = c"file";
const ROOT: &CStr = c"root";
/// How often to try a path that the host keeps replacing.
const TRIES: usize = 100;
/// The parts of `/proc` through which uid 0 controls the whole machine, each with a file to try.
const PROC_CONTROLS: [(&CStr, &CStr); 4] =
    [(c"sys", c"sys/kernel/core_pattern"), (c"sysrq-trigger", c"sysrq-trigger"), (c"irq", c"irq"), (c"bus", c"bus")];

/// Returns a `/proc` of the jail's processes, if it has one or the init needs one.
pub(super) fn build(spec: &Spec, host_proc: OwnedFd, trees: &[OwnedFd]) -> StepResult<Option<OwnedFd>> {
    let umask = process::umask(Mode::empty());
    let builder = RootBuilder::new(&spec.root, host_proc, trees).during(Stage::Root)?;
    for (index, step) in spec.root.steps.iter().enumerate() {
        builder.apply(&builder.root, step).during(Stage::Mount(index))?;
    }
    process::umask(umask);
    let proc = builder.open_proc(spec).during(Stage::Root)?;
    builder.pivot(&spec.root).during(Stage::Root)?;
    Ok(proc)
}

/// Returns the tree, detached. Our mount namespace must be a copy that nobody else uses.
pub(crate) fn build_tree(spec: &TreeSpec, trees: &[OwnedFd]) -> Result<OwnedFd> {
    process::umask(Mode::empty());
    let builder = RootBuilder::new(&spec.root, locate(CWD, c"/proc")?, trees)?;
    // A copy from the lowest mount on that path has the pins too.
    let mut lowest = None;
    for step in &spec.root.steps {
        builder.apply(&builder.root, step)?;
        if lowest.is_none() && matches!(step.action, Action::Bind(_) | Action::BindTree(_)) {
            lowest = Some(locate(&builder.root, &spec.path)?);
        }
    }
    let tree = copy(lowest.ok_or(Errno::NOENT)?, c"")?;
    let kind = if spec.is_dir { FileType::Directory } else { FileType::RegularFile };
    if FileType::from_raw_mode(fs::fstat(&tree)?.st_mode) != kind {
        return Err(Errno::STALE);
    }
    if spec.root.restores_links {
        follow_links(&tree)?;
    }
    Ok(tree)
}

struct RootBuilder<'a> {
    stage: OwnedFd,
    /// The lowest mount on `/`.
    root: OwnedFd,
    /// The stage covers it.
    host_proc: OwnedFd,
    trees: &'a [OwnedFd],
    /// How many directories and files of the stage have been bound.
    staged: Cell<usize>,
}

impl<'a> RootBuilder<'a> {
    fn new(spec: &RootSpec, host_proc: OwnedFd, trees: &'a [OwnedFd]) -> Result<Self> {
        rustix::mount::mount_change(c"/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
        let stage = create(c"tmpfs", [(c"source", c"jail"), (c"size", &spec.size)], NO_DEVICES)?;
        // It must be mounted somewhere to be copied from.
        attach(&stage, CWD, c"/proc")?;
        fs::mkdirat(&stage, CLOSED_DIR, Mode::empty())?;
        fs::mknodat(&stage, CLOSED_FILE, FileType::RegularFile, Mode::empty(), 0)?;
        fs::mkdirat(&stage, ROOT, Mode::from_raw_mode(0o755))?;
        let root = copy(&stage, ROOT)?;
        attach(&root, &stage, ROOT)?;
        Ok(Self { stage, root, host_proc, trees, staged: Cell::new(0) })
    }

    fn apply(&self, base: &OwnedFd, step: &Step) -> Result<()> {
        let mount = match step.lookup {
            Lookup::Exact => self.act(base, &step.path, &step.action)?,
            Lookup::InRoot { parents } => self.act_in_root(step, parents)?,
        };
        if let Some(mount) = mount {
            step.within.iter().try_for_each(|step| self.apply(&mount, step))?;
        }
        Ok(())
    }

    fn act_in_root(&self, step: &Step, parents: u32) -> Result<Option<OwnedFd>> {
        let (top, mut dir) = (locate(&self.stage, ROOT)?, locate(&self.stage, ROOT)?);
        let makes_parents = !matches!(step.action, Action::Seal | Action::Chmod { .. });
        let result = find_parent(&top, &mut dir, &step.path, makes_parents.then_some(parents)).and_then(|name| {
            match &step.action {
                Action::Bind(BindSource { is_dir: false, .. }) | Action::BindData { .. } => {
                    ensure(&dir, &name, false, 0o444)?
                }
                Action::Bind(_) | Action::Mount(_) => ensure(&dir, &name, true, 0o755)?,
                _ => {}
            }
            self.act(&dir, &name, &step.action)
        });
        match result {
            // The place is denied, which is stricter than anything that could be put there.
            Err(Errno::ROFS | Errno::NOENT) if self.is_mask(&dir)? => Ok(None),
            result => result,
        }
    }

    /// Returns the mount that it has made.
    fn act(&self, dir: &OwnedFd, path: &CStr, action: &Action) -> Result<Option<OwnedFd>> {
        let mount = |tree: OwnedFd| attach(&tree, locate(dir, path)?, c"").map(|()| Some(tree));
        match action {
            Action::Dir { mode } => ensure(dir, path, true, *mode)?,
            Action::File { content, mode } => write_file(dir, path, content, *mode)?,
            Action::Link { target } => match fs::symlinkat(target, dir, path) {
                Err(Errno::EXIST) if fs::readlinkat(dir, path, []).as_ref() == Ok(target) => {}
                made => made?,
            },
            Action::Chmod { mode } => {
                let (file, _) = existing(dir, path)?;
                let name = format!("self/fd/{}", file.as_raw_fd());
                fs::chmodat(&self.host_proc, name, Mode::from_raw_mode(*mode), AtFlags::empty())?;
            }
            Action::Bind(source) if source.is_trusted => {
                attach(with_flags(copy(CWD, &source.path)?, source.flags)?, dir, path)?
            }
            Action::Bind(source) => return mount(self.copy_from_host(source)?),
            Action::BindTree(index) => attach(self.trees.get(*index).ok_or(Errno::BADF)?, locate(dir, path)?, c"")?,
            Action::BindScratch { mode } => {
                let name = self.new_name()?;
                fs::mkdirat(&self.stage, &name, Mode::from_raw_mode(*mode))?;
                return mount(copy(&self.stage, &name)?);
            }
            Action::BindData { content, mode, flags } => {
                let name = self.new_name()?;
                write_file(&self.stage, &name, content, *mode)?;
                self.cover(dir, path, |_| with_flags(copy(&self.stage, &name)?, *flags))?;
            }
            Action::BindEdited(edit) => {
                let Ok(original) = open_directly(dir.as_fd(), path, OFlags::RDONLY | OFlags::NONBLOCK, Mode::empty())
                else {
                    return Ok(None);
                };
                let name = self.new_name()?;
                write_edited(create_file(&self.stage, &name, 0o644)?, &original, edit)?;
                self.cover(dir, path, |_| with_flags(copy(&self.stage, &name)?, READ_ONLY))?;
            }
            Action::BindReadOnly => self.cover(dir, path, |found| with_flags(copy(found, c"")?, READ_ONLY))?,
            Action::Mount(FilesystemSpec { kind, options, flags }) => {
                return mount(create(kind, options.iter().map(|(key, value)| (*key, &**value)), *flags)?);
            }
            Action::Mask => self.cover(dir, path, |found| self.mask_for(found))?,
            Action::Pin { dirs } => self.pin(dir, path, dirs)?,
            Action::Seal => seal(existing(dir, path)?.0)?,
            Action::ProtectProc => protect_proc(&locate(dir, path)?)?,
        }
        Ok(None)
    }

    fn new_name(&self) -> Result<CString> {
        CString::new(self.staged.replace(self.staged.get() + 1).to_string()).or(Err(Errno::INVAL))
    }

    fn copy_from_host(&self, source: &BindSource) -> Result<OwnedFd> {
        let found = match source.path.to_bytes_with_nul().strip_prefix(b"/proc") {
            Some([0]) => locate(&self.host_proc, c".")?,
            Some([b'/', rest @ ..]) => locate(&self.host_proc, CStr::from_bytes_with_nul(rest).or(Err(Errno::INVAL))?)?,
            _ => locate(CWD, &source.path)?,
        };
        if let Some(identity) = source.identity
            && fs::fstat(&found).map(|stat| (stat.st_dev, stat.st_ino))? != identity
        {
            return Err(Errno::STALE);
        }
        if !matches!(source.path.to_bytes(), b"/" | b"/proc") {
            return with_flags(copy(found, c"")?, source.flags);
        }
        // The stage lies in these two, and a copy leaves out what is unbindable.
        process::fchdir(&self.stage)?;
        rustix::mount::mount_change(c".", MountPropagationFlags::UNBINDABLE)?;
        let tree = copy(found, c"")?;
        rustix::mount::mount_change(c".", MountPropagationFlags::PRIVATE)?;
        with_flags(tree, source.flags)
    }

    /// Mounts what `make` makes on a path of the host's, unless that has gone.
    fn cover(&self, dir: &OwnedFd, path: &CStr, make: impl Fn(&OwnedFd) -> Result<OwnedFd>) -> Result<()> {
        for _ in 0..TRIES {
            let found = match locate(dir, path) {
                Err(Errno::NOENT | Errno::NOTDIR) => return Ok(()),
                Err(Errno::ACCESS) => return self.mask_closed_parent(dir, path),
                found => found?,
            };
            match make(&found).and_then(|tree| attach(tree, &found, c"")) {
                // It was replaced just now.
                Err(Errno::NOENT) => {}
                done => return done,
            }
        }
        Err(Errno::AGAIN)
    }

    /// Masks the directory above `path` that we cannot search, which the jail might yet open up.
    fn mask_closed_parent(&self, dir: &OwnedFd, path: &CStr) -> Result<()> {
        let mut dir = locate(dir, c".")?;
        for name in path.to_bytes().split(|byte| *byte == b'/') {
            match open_name(&dir, name, OFlags::PATH, Mode::empty()) {
                Err(Errno::ACCESS) => return attach(self.mask_for(&dir)?, &dir, c""),
                next => dir = next?,
            }
        }
        Err(Errno::AGAIN)
    }

    fn mask_for(&self, file: &OwnedFd) -> Result<OwnedFd> {
        let is_dir = FileType::from_raw_mode(fs::fstat(file)?.st_mode) == FileType::Directory;
        with_flags(copy(&self.stage, if is_dir { CLOSED_DIR } else { CLOSED_FILE })?, READ_ONLY)
    }

    fn is_mask(&self, dir: &OwnedFd) -> Result<bool> {
        let (found, flags) = (fs::fstat(dir)?, fs::fstatvfs(dir)?.f_flag);
        let is_closed = found.st_mode & 0o666 == 0 && flags.contains(fs::StatVfsMountFlags::RDONLY);
        Ok(is_closed && found.st_dev == fs::fstat(&self.stage)?.st_dev)
    }

    /// A directory cannot be renamed while it is a mount point anywhere in the namespace. So the
    /// mounts go on one copy of the tree, and a second copy covers that. The jail sees no border
    /// there, across which renaming a file would fail.
    fn pin(&self, base: &OwnedFd, path: &CStr, dirs: &[CString]) -> Result<()> {
        let hidden = locate(base, path)?;
        let visible = copy(&hidden, c"")?;
        dirs.iter().try_for_each(|dir| self.cover(base, dir, |found| self.mask_for(found)))?;
        attach(visible, hidden, c"")
    }

    /// The jail's own hides what is not dumpable, which an init that stays must find too.
    fn open_proc(&self, spec: &Spec) -> Result<Option<OwnedFd>> {
        let stays = spec.init == InitMode::UntilStopped;
        if spec.root.has_own_proc && !stays {
            locate(&self.root, c"proc").map(Some)
        } else if stays || spec.guard.is_some() {
            create(c"proc", [], NO_DEVICES | NO_PROGRAMS).map(Some)
        } else {
            Ok(None)
        }
    }

    /// What was mounted on `/` lies on the root in a stack. All of that must stay in the namespace, or
    /// the pins in a covered layer would go.
    fn pivot(self, spec: &RootSpec) -> Result<()> {
        if spec.restores_links {
            follow_links(&self.root)?;
        }
        if spec.is_sealed {
            seal(&self.root)?;
        }
        let top = locate(&self.stage, ROOT)?;
        process::fchdir(&self.root)?;
        // This stacks the old root on the new one, from where it can be detached.
        process::pivot_root(c".", c".")?;
        rustix::mount::unmount(c".", UnmountFlags::DETACH)?;
        process::fchdir(top)?;
        process::chroot(c".")
    }
}

fn with_flags(tree: OwnedFd, flags: MountAttrFlags) -> Result<OwnedFd> {
    restrict(&tree, flags, None).map(|()| tree)
}

fn protect_proc(proc: &OwnedFd) -> Result<()> {
    for (part, probe) in PROC_CONTROLS {
        match fs::accessat(proc, probe, fs::Access::WRITE_OK, AtFlags::empty()) {
            Ok(()) => attach(with_flags(copy(proc, part)?, READ_ONLY)?, proc, part)?,
            Err(Errno::ACCESS | Errno::NOENT | Errno::ROFS) => {}
            Err(errno) => return Err(errno),
        }
    }
    Ok(())
}

fn create_file(dir: &OwnedFd, path: &CStr, mode: u32) -> Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::NOCTTY;
    open_directly(dir.as_fd(), path, flags, Mode::from_raw_mode(mode)).map(File::from)
}

fn write_file(dir: &OwnedFd, path: &CStr, content: &[u8], mode: u32) -> Result<()> {
    create_file(dir, path, mode)?.write_all(content).map_err(from_io)
}

fn write_edited(mut file: File, original: &OwnedFd, edit: &FileEdit) -> Result<()> {
    file.write_all(&edit.head).map_err(from_io)?;
    let mut offset = edit.kept.start;
    while offset < edit.kept.end {
        let left = (edit.kept.end - offset) as usize;
        if fs::sendfile(&file, original, Some(&mut offset), left)? == 0 {
            break;
        }
    }
    file.write_all(&edit.tail).map_err(from_io)
}
