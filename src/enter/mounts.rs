//! Builds the view and makes it the root.

use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{self, CWD, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::mount::{MountAttrFlags, MountPropagationFlags, UnmountFlags};

use super::channel::{During, Failure, Stage};
use crate::plan::{Source, Step, View};
use crate::sys::mount::{attach, copy, create, follow_links, locate, open_name, restrict, seal};

const PLAIN: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);
const NO_PROGRAMS: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NOEXEC);

/// What masks are made of, on the stage. Both have mode 0.
const CLOSED_DIR: &CStr = c"dir";
const CLOSED_FILE: &CStr = c"file";

/// How often to try a path that the host keeps replacing.
const TRIES: usize = 100;

/// With `needs_proc`, returns a `/proc` of the jail's processes, even if the view has none.
pub(super) fn build(view: &View, trees: &[OwnedFd], needs_proc: bool) -> std::result::Result<Option<OwnedFd>, Failure> {
    let umask = rustix::process::umask(Mode::empty());
    let site = Site::prepare(view, trees).during(Stage::Root)?;
    for (index, step) in view.steps.iter().enumerate() {
        site.carry_out(step).map_err(|errno| Failure { stage: Stage::View, index, errno })?;
    }
    rustix::process::umask(umask);
    view.restores_links.then(|| follow_links(&site.root)).transpose().during(Stage::Root)?;
    let proc = match view.steps.iter().any(|step| matches!(step, Step::Processes { .. })) {
        _ if !needs_proc => None,
        true => Some(locate(&site.root, c"proc").during(Stage::Root)?),
        false => Some(create(c"proc", &[], PLAIN | NO_PROGRAMS).during(Stage::Root)?),
    };
    site.become_root().during(Stage::Root)?;
    Ok(proc)
}

pub(crate) struct Site<'a> {
    pub stage: OwnedFd,
    pub root: OwnedFd,
    trees: &'a [OwnedFd],
}

impl<'a> Site<'a> {
    pub fn prepare(view: &View, trees: &'a [OwnedFd]) -> Result<Self> {
        rustix::mount::mount_change(c"/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
        let stage = create(c"tmpfs", &[(c"source", c"jail"), (c"size", &view.size)], PLAIN)?;
        // It must be mounted somewhere to be copied from, and no grant ever lies in /proc.
        attach(&stage, CWD, c"/proc")?;
        fs::mkdirat(&stage, CLOSED_DIR, Mode::empty())?;
        fs::mknodat(&stage, CLOSED_FILE, FileType::RegularFile, Mode::empty(), 0)?;
        fs::mkdirat(&stage, c"root", Mode::from_raw_mode(0o755))?;
        let root = copy(&stage, c"root")?;
        attach(&root, &stage, c"root")?;
        Ok(Self { stage, root, trees })
    }

    pub fn carry_out(&self, step: &Step) -> Result<()> {
        let root = &self.root;
        match step {
            Step::Dir { path } => fs::mkdirat(root, path, Mode::from_raw_mode(0o755)),
            Step::File { path, content } => write_file(root, path, content),
            Step::Link { path, target } => fs::symlinkat(target, root, path),
            Step::Bind { path, source: Source::Tree(index) } => {
                self.put(self.trees.get(*index).ok_or(Errno::BADF)?, path)
            }
            Step::Bind { path, source: Source::Path(source, flags) } => {
                let tree = copy(locate(CWD, source)?, c"")?;
                restrict(&tree, *flags, None)?;
                self.put(tree, path)
            }
            Step::Bind { path, source: Source::System(source, flags) } => {
                let tree = copy(CWD, source)?;
                restrict(&tree, *flags, None)?;
                attach(tree, root, path)
            }
            Step::Scratch { path, name, mode } => {
                fs::mkdirat(&self.stage, name, Mode::from_raw_mode(*mode))?;
                self.put(copy(&self.stage, name)?, path)
            }
            Step::Replace { path, name, content } => {
                write_file(&self.stage, name, content)?;
                self.cover(path, |_| read_only(copy(&self.stage, name)?))
            }
            Step::Narrow { path } => self.cover(path, |place| read_only(copy(place, c"")?)),
            Step::Mask { path } => self.cover(path, |place| self.mask_for(place)),
            Step::Pin { path, dirs } => self.pin(path, dirs),
            Step::Seal { path } => seal(locate(root, path)?),
            // The init is not traceable, so this option leaves no sign of it.
            Step::Processes { path } => {
                self.put(create(c"proc", &[(c"hidepid", c"ptraceable")], PLAIN | NO_PROGRAMS)?, path)
            }
            // The machine has 4,096 terminals in all.
            Step::Terminals { path } => {
                self.put(create(c"devpts", &[(c"ptmxmode", c"0666"), (c"max", c"256")], NO_PROGRAMS)?, path)
            }
        }
    }

    fn put(&self, tree: impl AsFd, path: &CStr) -> Result<()> {
        attach(tree, locate(&self.root, path)?, c"")
    }

    /// Mounts what `make` makes on a path of the host's, unless that has gone.
    fn cover(&self, path: &CStr, make: impl Fn(&OwnedFd) -> Result<OwnedFd>) -> Result<()> {
        for _ in 0..TRIES {
            let place = match locate(&self.root, path) {
                Err(Errno::NOENT | Errno::NOTDIR) => return Ok(()),
                Err(Errno::ACCESS) => return self.mask_the_way_to(path),
                place => place?,
            };
            match make(&place).and_then(|tree| attach(tree, &place, c"")) {
                // It was replaced just now.
                Err(Errno::NOENT) => {}
                done => return done,
            }
        }
        Err(Errno::AGAIN)
    }

    /// Masks the directory that bars the way to `path`, which the jail might yet open up.
    fn mask_the_way_to(&self, path: &CStr) -> Result<()> {
        let mut dir = locate(&self.root, c".")?;
        for name in path.to_bytes().split(|byte| *byte == b'/') {
            match open_name(&dir, name, OFlags::PATH, Mode::empty()) {
                Err(Errno::ACCESS) => return attach(self.mask_for(&dir)?, &dir, c""),
                next => dir = next?,
            }
        }
        Err(Errno::AGAIN)
    }

    fn mask_for(&self, place: &OwnedFd) -> Result<OwnedFd> {
        let is_dir = FileType::from_raw_mode(fs::fstat(place)?.st_mode) == FileType::Directory;
        read_only(copy(&self.stage, if is_dir { CLOSED_DIR } else { CLOSED_FILE })?)
    }

    /// A directory cannot be renamed while it is a mount point anywhere in the namespace. So the
    /// mounts go on one copy of the tree, and a second copy covers that. The jail sees no border
    /// there, across which renaming a file would fail.
    fn pin(&self, path: &CStr, dirs: &[CString]) -> Result<()> {
        let hidden = locate(&self.root, path)?;
        let visible = copy(&hidden, c"")?;
        dirs.iter().try_for_each(|dir| self.cover(dir, |place| self.mask_for(place)))?;
        attach(visible, hidden, c"")
    }

    fn become_root(self) -> Result<()> {
        seal(&self.root)?;
        rustix::process::fchdir(&self.root)?;
        // This stacks the old root on the new one, from where it can be detached.
        rustix::process::pivot_root(c".", c".")?;
        rustix::mount::unmount(c".", UnmountFlags::DETACH)
    }
}

fn read_only(tree: OwnedFd) -> Result<OwnedFd> {
    restrict(&tree, MountAttrFlags::MOUNT_ATTR_RDONLY, None).map(|()| tree)
}

fn write_file(dir: &OwnedFd, path: &CStr, content: &[u8]) -> Result<()> {
    let mode = Mode::from_raw_mode(0o644);
    if content.is_empty() {
        return fs::mknodat(dir, path, FileType::RegularFile, mode, 0);
    }
    let file = fs::openat(dir, path, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC, mode)?;
    if rustix::io::write(file, content)? == content.len() { Ok(()) } else { Err(Errno::NOSPC) }
}
