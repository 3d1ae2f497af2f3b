//! Turns the flags about the filesystem into steps, with every source resolved and checked.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use rustix::mount::MountAttrFlags;

use super::denies;
use super::options::{MountKind, MountOption};
use crate::error::{Context, Error, Result};
use crate::policy::{Access, MandatoryRules};
use crate::sandbox::spec::{Action, BindSource, FilesystemSpec, Lookup, NO_DEVICES, READ_ONLY, Step, c_string};
use crate::sys::descriptors::proc_path;

const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: [(&str, &str); 6] = [
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("fd", "/proc/self/fd"),
    ("core", "/proc/kcore"),
    ("ptmx", "pts/ptmx"),
];

#[derive(Default)]
pub(super) struct Layout {
    pub steps: Vec<Step>,
    /// A mount of the mandatory layer lies in some bind, and in a writable one.
    pub holds_rules: bool,
    pub writes_above_a_rule: bool,
}

impl Layout {
    pub fn new(mounts: Vec<MountOption>, has_own_pids: bool) -> Result<Self> {
        let mut layout = Self::default();
        mounts.into_iter().try_for_each(|mount| layout.add(mount, has_own_pids))?;
        Ok(layout)
    }

    pub fn sources(&self) -> impl Iterator<Item = &BindSource> {
        self.steps.iter().filter(|step| !is_proc(step)).filter_map(|step| match &step.action {
            Action::Bind(source) => Some(source),
            _ => None,
        })
    }

    fn push(&mut self, path: &Path, action: Action, parents: u32) -> Result<&mut Step> {
        Ok(self.steps.push_mut(Step { lookup: Lookup::InRoot { parents }, ..Step::exact(c_string(path)?, action) }))
    }

    fn add(&mut self, MountOption { kind, path, mode }: MountOption, has_own_pids: bool) -> Result<()> {
        let action = match kind {
            MountKind::Bind { source, flags, optional } => match source.canonicalize() {
                Err(error) if optional && error.kind() == std::io::ErrorKind::NotFound => return Ok(()),
                found => {
                    let found = found.cannot(format_args!("find the source {}", source.display()))?;
                    Action::Bind(BindSource::new(&found, found.is_dir(), flags)?)
                }
            },
            MountKind::BindOpen { source, flags } => Action::Bind(opened(&source, flags)?),
            MountKind::Devices => return self.add_devices(&path),
            MountKind::Proc => return self.add_proc(&path, has_own_pids),
            MountKind::Queues => Action::Mount(FilesystemSpec {
                kind: c"mqueue",
                options: vec![(c"source", c"mqueue".into())],
                flags: MountAttrFlags::empty(),
            }),
            MountKind::Tmpfs { size } => tmpfs(mode.unwrap_or(0o755), size)?,
            MountKind::Dir => Action::Dir { mode: mode.unwrap_or(0o755) },
            MountKind::Link(target) => Action::Link { target: c_string(target)? },
            MountKind::File(content) => Action::File { content, mode: mode.unwrap_or(0o666) },
            MountKind::Data { content, flags } => Action::BindData { content, mode: mode.unwrap_or(0o600), flags },
            MountKind::Seal => Action::Seal,
            MountKind::Chmod(mode) => Action::Chmod { mode },
        };
        // Who gets nothing of the thing itself gets nothing of the way to it. With no mode, only the owner does.
        let mode = match &action {
            Action::Dir { mode } | Action::File { mode, .. } | Action::BindData { mode, .. } => *mode,
            Action::Mount(new) if new.kind == c"tmpfs" => mode.unwrap_or(0o755),
            _ => 0,
        };
        let parents = [0o070, 0o007].iter().filter(|class| mode & **class == 0).fold(0o755, |all, class| all & !class);
        self.push(&path, action, parents).map(drop)
    }

    /// A new one, or else the host's.
    fn add_proc(&mut self, path: &Path, has_own_pids: bool) -> Result<()> {
        let action = match has_own_pids {
            true => Action::Mount(FilesystemSpec::proc((c"source", c"proc"))),
            false => Action::Bind(BindSource::new("/proc".as_ref(), true, NO_DEVICES)?),
        };
        self.push(path, action, 0o700)?.within.push(Step::exact(c".".into(), Action::ProtectProc));
        Ok(())
    }

    fn add_devices(&mut self, dir: &Path) -> Result<()> {
        let mut push = |path: PathBuf, action| self.push(&path, action, 0o700).map(drop);
        let device = |path: &Path| BindSource::new(path, false, MountAttrFlags::MOUNT_ATTR_NOSUID).map(Action::Bind);
        push(dir.to_owned(), tmpfs(0o755, None)?)?;
        for name in DEVICES {
            push(dir.join(name), device(&Path::new("/dev").join(name))?)?;
        }
        for (name, target) in DEVICE_LINKS {
            push(dir.join(name), Action::Link { target: c_string(target)? })?;
        }
        push(dir.join("shm"), Action::Dir { mode: 0o755 })?;
        let mut devpts = FilesystemSpec::devpts((c"mode", c"620"));
        devpts.options.push((c"source", c"devpts".into()));
        push(dir.join("pts"), Action::Mount(devpts))?;
        if let Ok(terminal) = rustix::termios::ttyname(std::io::stdout(), Vec::new()) {
            push(dir.join("console"), device(OsStr::from_bytes(terminal.to_bytes()).as_ref())?)?;
        }
        Ok(())
    }

    /// Holds every mount of the host's files to the mandatory layer.
    pub fn submit_to(&mut self, mandatory: &MandatoryRules) -> Result<()> {
        let mut in_place = Vec::<PathBuf>::new();
        for mut step in std::mem::take(&mut self.steps) {
            let mut denies = Vec::new();
            if is_proc(&step) {
                denies = denies::within(mandatory, "/proc".as_ref(), READ_ONLY)?;
            } else if let Action::Bind(source) = &mut step.action {
                let is_in_place = source.path() == Path::new(OsStr::from_bytes(step.path.to_bytes()));
                let path = source.path().to_owned();
                match mandatory.rules.above(&path).next() {
                    Some((denied, rule)) if rule.access == Access::Deny => {
                        // This takes writing away from what is shown already, as the deny's mask does.
                        if is_in_place && !source.is_writable() && in_place.iter().any(|dir| denied.starts_with(dir)) {
                            continue;
                        }
                        return Err(conflict(source, denied, rule.origin.source()));
                    }
                    Some((_, rule)) if rule.access == Access::Protect => source.flags |= READ_ONLY,
                    _ => {}
                }
                if is_in_place {
                    in_place.push(path);
                }
                denies = denies::within(mandatory, source.path(), source.flags)?;
                self.writes_above_a_rule |= source.is_writable() && !denies.is_empty();
            }
            self.holds_rules |= !denies.is_empty();
            step.within.extend(denies);
            self.steps.push(step);
        }
        Ok(())
    }
}

pub(super) fn is_proc(step: &Step) -> bool {
    matches!(step.within.first(), Some(Step { action: Action::ProtectProc, .. }))
}

fn conflict(source: &BindSource, denied: &Path, origin: &str) -> Error {
    let (source, denied) = (source.path().display(), denied.display());
    Error::new(format_args!("{source} conflicts with the mandatory deny on {denied} ({origin})"))
        .with_fix("no flag can open that: drop the bind, or copy what the sandbox needs elsewhere")
}

fn tmpfs(mode: u32, size: Option<u64>) -> Result<Action> {
    let mut options = vec![(c"source", c"tmpfs".into()), (c"mode", c_string(format!("{mode:o}"))?)];
    if let Some(size) = size {
        options.push((c"size", c_string(size.to_string())?));
    }
    Ok(Action::Mount(FilesystemSpec { kind: c"tmpfs", options, flags: NO_DEVICES }))
}

/// A descriptor belongs to the caller's mounts, so the child must find the same thing by name.
fn opened(fd: &OwnedFd, flags: MountAttrFlags) -> Result<BindSource> {
    let what = "find the source that a descriptor is open on";
    let path = std::fs::canonicalize(proc_path(fd)).cannot(what)?;
    let stat = rustix::fs::fstat(fd).cannot(what)?;
    Ok(BindSource {
        identity: Some((stat.st_dev, stat.st_ino)),
        ..BindSource::new(&path, FileType::from_raw_mode(stat.st_mode).is_dir(), flags)?
    })
}
