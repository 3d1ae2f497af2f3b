//! Turns the flags about the filesystem into operations, with every source resolved and checked.

use std::ffi::{CStr, CString, OsStr};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Stat};
use rustix::mount::MountAttrFlags;

use super::denies::Denies;
use super::options::{Request, Wanted};
use crate::error::{Context, Error, Result};
use crate::plan::{Step, c_string};
use crate::policy::{Access, MandatoryRules};
use crate::sys::descriptors::proc_path;

const NOSUID: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID;
const PLAIN: MountAttrFlags = NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);
const NOEXEC: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOEXEC;
const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;

const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: [(&str, &str); 6] = [
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("fd", "/proc/self/fd"),
    ("core", "/proc/kcore"),
    ("ptmx", "pts/ptmx"),
];

/// One change to the new root, in which `path` is resolved.
pub(super) struct Operation {
    pub action: Action,
    pub path: PathBuf,
    /// The mode of the directories that it makes on the way.
    pub parents: u32,
    /// What the mandatory layer adds, relative to the new mount.
    pub steps: Vec<Step>,
}

pub(super) enum Action {
    Bind(Source),
    Mount {
        kind: &'static CStr,
        options: Vec<(&'static CStr, CString)>,
        flags: MountAttrFlags,
    },
    /// A new `/proc`, or else the host's.
    Processes(Option<Source>),
    Dir(u32),
    Link(CString),
    File {
        content: Vec<u8>,
        mode: u32,
    },
    /// Mounts a new file of the stage, which is called `name` there.
    Data {
        name: CString,
        content: Vec<u8>,
        mode: u32,
        flags: MountAttrFlags,
    },
    Seal,
    Chmod(u32),
}

/// A part of the host.
pub(super) struct Source {
    /// With no link in it.
    pub path: CString,
    pub is_dir: bool,
    pub flags: MountAttrFlags,
    /// What must be there, where the caller has opened it.
    pub opened: Option<Stat>,
}

impl Source {
    fn new(path: &Path, is_dir: bool, flags: MountAttrFlags) -> Result<Self> {
        Ok(Self { path: c_string(path)?, is_dir, flags, opened: None })
    }

    pub fn path(&self) -> &Path {
        OsStr::from_bytes(self.path.to_bytes()).as_ref()
    }

    pub fn is_writable(&self) -> bool {
        !self.flags.contains(READ_ONLY)
    }
}

pub(super) struct Layout {
    pub operations: Vec<Operation>,
    has_own_pids: bool,
}

impl Layout {
    pub fn new(requests: Vec<Request>, has_own_pids: bool) -> Result<Self> {
        let mut layout = Self { operations: Vec::new(), has_own_pids };
        requests.into_iter().try_for_each(|request| layout.add(request))?;
        Ok(layout)
    }

    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.operations.iter().filter_map(|operation| match &operation.action {
            Action::Bind(source) => Some(source),
            _ => None,
        })
    }

    /// Whether a writable bind has a mount of the mandatory layer in it.
    pub fn writes_above_a_rule(&self) -> bool {
        let mut covered = self.operations.iter().filter(|operation| !operation.steps.is_empty());
        covered.any(|operation| matches!(&operation.action, Action::Bind(source) if source.is_writable()))
    }

    fn add(&mut self, Request { wanted, path, mode }: Request) -> Result<()> {
        let action = match wanted {
            Wanted::Bind { source, flags, optional } => match source.canonicalize() {
                Err(error) if optional && error.kind() == std::io::ErrorKind::NotFound => return Ok(()),
                found => {
                    let found = found.cannot(format_args!("find the source {}", source.display()))?;
                    Action::Bind(Source::new(&found, found.is_dir(), flags)?)
                }
            },
            Wanted::BindOpen { source, flags } => Action::Bind(opened(&source, flags)?),
            Wanted::Devices => return self.add_devices(&path),
            Wanted::Processes if self.has_own_pids => Action::Processes(None),
            Wanted::Processes => Action::Processes(Some(Source::new("/proc".as_ref(), true, PLAIN)?)),
            Wanted::Queues => Action::Mount { kind: c"mqueue", options: Vec::new(), flags: MountAttrFlags::empty() },
            Wanted::Tmpfs { size } => tmpfs(mode.unwrap_or(0o755), size)?,
            Wanted::Dir => Action::Dir(mode.unwrap_or(0o755)),
            Wanted::Link(target) => Action::Link(c_string(target)?),
            Wanted::File(content) => Action::File { content, mode: mode.unwrap_or(0o666) },
            Wanted::Data { content, flags } => {
                let name = c_string(format!("data{}", self.operations.len()))?;
                Action::Data { name, content, mode: mode.unwrap_or(0o600), flags }
            }
            Wanted::Seal => Action::Seal,
            Wanted::Chmod(mode) => Action::Chmod(mode),
        };
        // Who gets nothing of the thing itself gets nothing of the way to it. With no mode, only the owner does.
        let mode = match action {
            Action::Dir(mode) | Action::File { mode, .. } | Action::Data { mode, .. } => mode,
            Action::Mount { kind, .. } if kind == c"tmpfs" => mode.unwrap_or(0o755),
            _ => 0,
        };
        let parents = [0o070, 0o007].iter().filter(|class| mode & **class == 0).fold(0o755, |all, class| all & !class);
        self.operations.push(Operation { action, path, parents, steps: Vec::new() });
        Ok(())
    }

    fn add_devices(&mut self, dir: &Path) -> Result<()> {
        let mut push = |path, action| self.operations.push(Operation { action, path, parents: 0o700, steps: vec![] });
        let device = |path: &Path| Source::new(path, false, NOSUID).map(Action::Bind);
        push(dir.to_owned(), tmpfs(0o755, None)?);
        for name in DEVICES {
            push(dir.join(name), device(&Path::new("/dev").join(name))?);
        }
        for (name, target) in DEVICE_LINKS {
            push(dir.join(name), Action::Link(c_string(target)?));
        }
        push(dir.join("shm"), Action::Dir(0o755));
        let options = vec![(c"ptmxmode", c"0666".into()), (c"mode", c"620".into())];
        push(dir.join("pts"), Action::Mount { kind: c"devpts", options, flags: NOSUID | NOEXEC });
        if let Ok(terminal) = rustix::termios::ttyname(std::io::stdout(), Vec::new()) {
            push(dir.join("console"), device(OsStr::from_bytes(terminal.to_bytes()).as_ref())?);
        }
        Ok(())
    }

    /// Holds every mount of the host's files to the mandatory layer.
    pub fn submit_to(&mut self, floor: &MandatoryRules) -> Result<()> {
        let (mut denies, mut in_place) = (Denies::new(floor), Vec::<PathBuf>::new());
        for mut operation in std::mem::take(&mut self.operations) {
            match &mut operation.action {
                Action::Bind(source) => {
                    let is_in_place = source.path() == operation.path;
                    let nearest = floor.rules.above(source.path()).next();
                    match nearest.map(|(path, rule)| (path, rule, rule.access)) {
                        // This takes writing away from what is shown already, as the deny's mask does.
                        Some((denied, _, Access::Deny))
                            if is_in_place
                                && !source.is_writable()
                                && in_place.iter().any(|dir| denied.starts_with(dir)) =>
                        {
                            continue;
                        }
                        Some((denied, rule, Access::Deny)) => {
                            return Err(conflict(source, denied, rule.origin.source()));
                        }
                        Some((_, _, Access::Protect)) => source.flags |= READ_ONLY,
                        _ => {}
                    }
                    in_place.extend(is_in_place.then(|| source.path().to_owned()));
                    operation.steps = denies.within(source.path(), source.flags)?;
                }
                Action::Processes(_) => operation.steps = denies.within("/proc".as_ref(), READ_ONLY)?,
                _ => {}
            }
            self.operations.push(operation);
        }
        Ok(())
    }
}

fn conflict(source: &Source, denied: &Path, origin: &str) -> Error {
    let (source, denied) = (source.path().display(), denied.display());
    Error::new(format_args!("{source} conflicts with the mandatory deny on {denied} ({origin})"))
        .with_fix("no flag can open that: drop the bind, or copy what the sandbox needs elsewhere")
}

fn tmpfs(mode: u32, size: Option<u64>) -> Result<Action> {
    let mut options = vec![(c"mode", c_string(format!("{mode:o}"))?)];
    if let Some(size) = size {
        options.push((c"size", c_string(size.to_string())?));
    }
    Ok(Action::Mount { kind: c"tmpfs", options, flags: PLAIN })
}

/// A descriptor belongs to the caller's mounts, so the child must find the same thing by name.
fn opened(fd: &OwnedFd, flags: MountAttrFlags) -> Result<Source> {
    let what = "find the source that a descriptor is open on";
    let path = std::fs::canonicalize(proc_path(fd)).cannot(what)?;
    let stat = rustix::fs::fstat(fd).cannot(what)?;
    Ok(Source { opened: Some(stat), ..Source::new(&path, FileType::from_raw_mode(stat.st_mode).is_dir(), flags)? })
}
