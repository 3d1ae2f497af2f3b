//! The jail's filesystem, as steps on a root that starts empty.
//!
//! What is the jail's own lies on one tmpfs, the stage, so one size bounds it.

use std::ffi::{CStr, CString, OsStr};
use std::fmt::{self, Display};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::mount::MountAttrFlags;

use crate::rules::FileEdit;

use super::process::c_string;

pub(crate) const NO_DEVICES: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);
pub(crate) const NO_PROGRAMS: MountAttrFlags =
    MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NOEXEC);
pub(crate) const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;

#[derive(Debug, Default)]
pub(crate) struct RootSpec {
    /// The stage's size option.
    pub size: CString,
    pub steps: Vec<Step>,
    pub trees: Vec<HostTree>,
    /// The root directory itself becomes read-only after the last step.
    pub is_sealed: bool,
    /// `/proc` shows the jail's own processes.
    pub has_own_proc: bool,
    /// Links work again where the enclosing jail follows none.
    pub restores_links: bool,
}

/// A part of the host for a jail that runs.
#[derive(Debug)]
pub(crate) struct TreeSpec {
    /// Relative, with no link in it.
    pub path: CString,
    pub is_dir: bool,
    /// A root that has nothing else.
    pub root: RootSpec,
}

/// One change to the new root.
#[derive(Debug)]
pub(crate) struct Step {
    pub path: CString,
    pub action: Action,
    pub lookup: Lookup,
    /// The steps that follow inside the mount that this one makes. Their paths start at its top.
    pub within: Vec<Step>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lookup {
    /// The path is relative and has no link in it. A mount point is there already.
    Exact,
    /// Links lead where they will for the command. What is missing is made, directories with this mode.
    InRoot { parents: u32 },
}

#[derive(Debug)]
pub(crate) enum Action {
    Dir {
        mode: u32,
    },
    File {
        content: Vec<u8>,
        mode: u32,
    },
    Link {
        target: CString,
    },
    Chmod {
        mode: u32,
    },
    Bind(BindSource),
    /// Binds a part of the host that root has opened: an index into [`RootSpec::trees`].
    BindTree(usize),
    /// Binds a new directory of the stage.
    BindScratch {
        mode: u32,
    },
    /// Binds a new file of the stage.
    BindData {
        content: Vec<u8>,
        mode: u32,
        flags: MountAttrFlags,
    },
    /// Covers a file with a changed copy of it, read-only. One that cannot be read is left as it is.
    BindEdited(Box<FileEdit>),
    /// Binds a part of a writable mount on itself, read-only.
    BindReadOnly,
    Mount(FilesystemSpec),
    /// Covers a part of a mount with something that cannot be opened.
    Mask,
    /// Keeps `dirs`, deepest first, from being moved or removed in this writable mount.
    Pin {
        dirs: Vec<CString>,
    },
    /// Makes this mount read-only, and not those beneath it.
    Seal,
    /// Makes the parts of this `/proc` read-only through which uid 0 controls the machine.
    ProtectProc,
}

#[derive(Debug)]
pub(crate) struct BindSource {
    /// With no link in it.
    pub path: CString,
    pub is_dir: bool,
    pub flags: MountAttrFlags,
    /// No jail can have put a link on the way to either end, so neither is checked.
    pub is_trusted: bool,
    /// The device and inode that must be there, where the caller has opened it.
    pub identity: Option<(u64, u64)>,
}

/// A part of the host that root opens for the child, which could not reach or idmap it.
#[derive(Debug)]
pub(crate) struct HostTree {
    pub path: CString,
    pub flags: MountAttrFlags,
    /// The uid and gid that root's files show as.
    pub idmapped_to: Option<u32>,
}

/// A new filesystem. An option with no value is a flag.
#[derive(Debug)]
pub(crate) struct FilesystemSpec {
    pub kind: &'static CStr,
    pub options: Vec<(&'static CStr, CString)>,
    pub flags: MountAttrFlags,
}

impl Step {
    pub fn exact(path: CString, action: Action) -> Self {
        Self { path, action, lookup: Lookup::Exact, within: Vec::new() }
    }
}

impl BindSource {
    pub fn new(path: &Path, is_dir: bool, flags: MountAttrFlags) -> crate::error::Result<Self> {
        Ok(Self { path: c_string(path)?, is_dir, flags, is_trusted: false, identity: None })
    }

    pub fn path(&self) -> &Path {
        OsStr::from_bytes(self.path.to_bytes()).as_ref()
    }

    pub fn is_writable(&self) -> bool {
        !self.flags.contains(READ_ONLY)
    }
}

impl FilesystemSpec {
    pub fn proc(option: (&'static CStr, &CStr)) -> Self {
        Self { kind: c"proc", options: vec![(option.0, option.1.into())], flags: NO_DEVICES | NO_PROGRAMS }
    }

    pub fn devpts(option: (&'static CStr, &CStr)) -> Self {
        let options = vec![(c"ptmxmode", c"0666".into()), (option.0, option.1.into())];
        Self { kind: c"devpts", options, flags: NO_PROGRAMS }
    }
}

/// What the step does. It can follow "cannot".
impl Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = Path::new("/").join(OsStr::from_bytes(self.path.to_bytes()));
        match &self.action {
            Action::Dir { .. } | Action::File { .. } | Action::Link { .. } => f.write_str("make"),
            Action::Chmod { .. } => f.write_str("change the mode of"),
            Action::Bind(source) if source.path() != path => write!(f, "bind-mount {} on", source.path().display()),
            Action::Bind(_) | Action::BindTree(_) => f.write_str("bind-mount"),
            Action::BindScratch { .. } => f.write_str("mount a private"),
            Action::BindData { .. } | Action::BindEdited(_) => f.write_str("mount a file on"),
            Action::Mount(filesystem) => write!(f, "mount {} on", filesystem.kind.to_string_lossy()),
            Action::BindReadOnly | Action::Seal | Action::ProtectProc => f.write_str("protect"),
            Action::Mask => f.write_str("mask"),
            Action::Pin { .. } => f.write_str("pin the parent directories in"),
        }?;
        write!(f, " {}", path.display())
    }
}
