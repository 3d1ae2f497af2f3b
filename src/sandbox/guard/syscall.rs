//! The arguments of a trapped system call, and the reply to it.

use std::os::fd::OwnedFd;

use libc::*;
use rustix::fs::{AtFlags, Gid, Mode, OFlags, RenameFlags, ResolveFlags, Uid, XattrFlags};
use rustix::io::{Errno, Result};

use super::calling_thread::CallingThread;
use crate::sandbox::seccomp::trapped::{DRAFT_DESCRIPTORS, SYS_FCHMODAT2, SYS_RENAMEAT};

const MAX_SOCKET_ADDRESS: usize = 128;
const MAX_ATTRIBUTE_NAME: usize = 255;
const MAX_ATTRIBUTE_VALUE: u64 = 64 << 10;

/// A path, copied out of the caller, and the descriptor that it is relative to.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct PathArg {
    pub dir: i32,
    pub path: Vec<u8>,
    /// An empty path means `dir` itself.
    pub may_be_empty: bool,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Syscall {
    Open(OpenArgs),
    Execute { at: PathArg },
    Probe { at: PathArg, follow: bool },
    Make { at: PathArg, what: NewFile },
    Link { from: PathArg, to: PathArg, follow: bool },
    Rename { from: PathArg, to: PathArg, flags: RenameFlags },
    Remove { at: PathArg, flags: AtFlags },
    Change { subject: FileArg, how: AttrChange },
    Close { number: i32 },
    Stat { number: i32 },
    Bind { socket: i32, address: Vec<u8> },
    Connect { socket: i32, address: Vec<u8> },
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct OpenArgs {
    pub at: PathArg,
    pub flags: OFlags,
    pub mode: Mode,
    /// Only `openat2` has any.
    pub resolve: ResolveFlags,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum NewFile {
    Dir(Mode),
    /// With its type in the mode.
    Node(u32, u64),
    Link(Vec<u8>),
}

/// The file whose attributes change.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum FileArg {
    Path { at: PathArg, follow: bool },
    Descriptor(i32),
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum AttrChange {
    Length(u64),
    Mode(Mode),
    Owner { uid: Option<Uid>, gid: Option<Gid> },
    SetAttribute { name: Vec<u8>, value: Vec<u8>, flags: XattrFlags },
    RemoveAttribute { name: Vec<u8> },
}

/// How a call ends.
pub(super) enum CallReply {
    Done,
    Opened(OpenedFile),
    /// The caller has the file already, under this number.
    FdAdded(i32),
    /// The kernel carries it out. Only for calls that the guard merely observes.
    Continue,
    /// It may take long, so it gets a thread of its own.
    Deferred(DeferredWork),
}

type DeferredWork = Box<dyn FnOnce(&CallingThread) -> Result<CallReply> + Send>;

/// A file for the caller. If that has no descriptor left, the open must have no effect.
pub(super) struct OpenedFile {
    pub file: OwnedFd,
    pub close_on_exec: bool,
    pub effect: OpenEffect,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OpenEffect {
    None,
    /// The file is yet to be truncated.
    Truncates,
    Created,
    /// The file stands in for one whose new content is checked.
    Draft,
}

impl CallReply {
    pub fn opened(file: OwnedFd, flags: OFlags, effect: OpenEffect) -> Self {
        Self::Opened(OpenedFile { file, close_on_exec: flags.contains(OFlags::CLOEXEC), effect })
    }
}

impl OpenArgs {
    /// Whether it changes a file that is there already.
    pub fn writes(&self) -> bool {
        self.flags.intersects(OFlags::ACCMODE | OFlags::TRUNC)
    }

    pub fn creates(&self) -> bool {
        self.flags.contains(OFlags::CREATE)
    }

    /// Whether it follows a link at the very end of its path.
    pub fn follows(&self) -> bool {
        let has_slash = self.at.path.ends_with(b"/");
        if self.creates() {
            !has_slash && !self.flags.intersects(OFlags::EXCL | OFlags::NOFOLLOW)
        } else {
            has_slash || !self.flags.contains(OFlags::NOFOLLOW)
        }
    }
}

impl Syscall {
    #[allow(non_upper_case_globals, reason = "the names of the calls")]
    pub fn read(caller: &CallingThread) -> Result<Self> {
        let [a, b, c, d, e, _] = caller.call.arguments;
        let at_with = |dir: u64, path, flags| {
            Ok(PathArg { dir: dir as i32, path: caller.read_string(path)?, may_be_empty: has(flags, AT_EMPTY_PATH) })
        };
        let (at, here) = (|dir, path| at_with(dir, path, 0), AT_FDCWD as u64);
        let rename =
            |from, to, flags: u64| Self::Rename { from, to, flags: RenameFlags::from_bits_retain(flags as u32) };
        let remove = |at, flags: u64| Self::Remove { at, flags: AtFlags::from_bits_retain(flags as u32) };
        let change_at = |dir, path, flags, how| {
            only(flags, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)?;
            let subject = FileArg::Path { at: at_with(dir, path, flags)?, follow: !has(flags, AT_SYMLINK_NOFOLLOW) };
            Ok::<_, Errno>(Self::Change { subject, how })
        };
        let change = |how| change_at(here, a, 0, how);
        let change_link = |how| change_at(here, a, AT_SYMLINK_NOFOLLOW as u64, how);
        let change_open = |how| Self::Change { subject: FileArg::Descriptor(a as i32), how };
        // Its path may be null, and nothing depends on it.
        let probe = |dir: u64, path, flags| Self::Probe {
            at: PathArg { dir: dir as i32, path: caller.read_string(path).unwrap_or_default(), may_be_empty: true },
            follow: !has(flags, AT_SYMLINK_NOFOLLOW),
        };
        let id = |raw: u64| if raw as u32 == u32::MAX { None } else { Some(raw as u32) };
        let owner = |uid, gid| AttrChange::Owner { uid: id(uid).map(Uid::from_raw), gid: id(gid).map(Gid::from_raw) };
        Ok(match caller.call.number {
            SYS_openat => open(at(a, b)?, c, d),
            SYS_openat2 => open_how(caller, c, d).and_then(|how| Ok(Self::Open(OpenArgs { at: at(a, b)?, ..how })))?,
            SYS_mkdirat => Self::Make { at: at(a, b)?, what: NewFile::Dir(mode(c)) },
            SYS_mknodat => Self::Make { at: at(a, b)?, what: NewFile::Node(c as u32, d) },
            SYS_symlinkat => Self::Make { what: NewFile::Link(caller.read_string(a)?), at: at(b, c)? },
            SYS_linkat => {
                only(e, AT_SYMLINK_FOLLOW | AT_EMPTY_PATH)?;
                Self::Link { from: at_with(a, b, e)?, to: at(c, d)?, follow: has(e, AT_SYMLINK_FOLLOW) }
            }
            SYS_RENAMEAT => rename(at(a, b)?, at(c, d)?, 0),
            SYS_renameat2 => rename(at(a, b)?, at(c, d)?, e),
            SYS_unlinkat => only(c, AT_REMOVEDIR).and_then(|()| Ok(remove(at(a, b)?, c)))?,
            SYS_truncate if (b as i64) < 0 => return Err(Errno::INVAL),
            SYS_truncate => change(AttrChange::Length(b))?,
            SYS_fchmod => change_open(AttrChange::Mode(mode(b))),
            SYS_fchmodat => change_at(a, b, 0, AttrChange::Mode(mode(c)))?,
            SYS_FCHMODAT2 => change_at(a, b, d, AttrChange::Mode(mode(c)))?,
            SYS_fchown => change_open(owner(b, c)),
            SYS_fchownat => change_at(a, b, e, owner(c, d))?,
            SYS_setxattr => change(set_attribute(caller)?)?,
            SYS_lsetxattr => change_link(set_attribute(caller)?)?,
            SYS_fsetxattr => change_open(set_attribute(caller)?),
            SYS_removexattr => change(AttrChange::RemoveAttribute { name: attribute_name(caller)? })?,
            SYS_lremovexattr => change_link(AttrChange::RemoveAttribute { name: attribute_name(caller)? })?,
            SYS_fremovexattr => change_open(AttrChange::RemoveAttribute { name: attribute_name(caller)? }),
            SYS_close => Self::Close { number: a as i32 },
            SYS_fstat | SYS_newfstatat if DRAFT_DESCRIPTORS.contains(&(a as i32)) => Self::Stat { number: a as i32 },
            SYS_execve => Self::Execute { at: at(here, a)? },
            SYS_execveat => Self::Execute { at: at_with(a, b, e)? },
            SYS_bind => Self::Bind { socket: a as i32, address: socket_address(caller)? },
            SYS_connect => Self::Connect { socket: a as i32, address: socket_address(caller)? },
            SYS_newfstatat | SYS_faccessat2 => probe(a, b, d),
            SYS_statx => probe(a, b, c),
            SYS_faccessat => probe(a, b, 0),
            SYS_readlinkat => probe(a, b, AT_SYMLINK_NOFOLLOW as u64),
            SYS_chdir => probe(here, a, 0),
            #[cfg(target_arch = "x86_64")]
            number => match number {
                SYS_open => open(at(here, a)?, b, c),
                SYS_creat => open(at(here, a)?, (O_CREAT | O_WRONLY | O_TRUNC) as u64, b),
                SYS_mkdir => Self::Make { at: at(here, a)?, what: NewFile::Dir(mode(b)) },
                SYS_mknod => Self::Make { at: at(here, a)?, what: NewFile::Node(b as u32, c) },
                SYS_symlink => Self::Make { what: NewFile::Link(caller.read_string(a)?), at: at(here, b)? },
                SYS_link => Self::Link { from: at(here, a)?, to: at(here, b)?, follow: false },
                SYS_rename => rename(at(here, a)?, at(here, b)?, 0),
                SYS_unlink => remove(at(here, a)?, 0),
                SYS_rmdir => remove(at(here, a)?, AT_REMOVEDIR as u64),
                SYS_chmod => change(AttrChange::Mode(mode(b)))?,
                SYS_chown => change(owner(b, c))?,
                SYS_lchown => change_link(owner(b, c))?,
                SYS_stat | SYS_access => probe(here, a, 0),
                SYS_lstat | SYS_readlink => probe(here, a, AT_SYMLINK_NOFOLLOW as u64),
                _ => return Err(Errno::NOSYS),
            },
            #[cfg(not(target_arch = "x86_64"))]
            _ => return Err(Errno::NOSYS),
        })
    }

    /// The paths that it names.
    pub fn paths(&self) -> impl Iterator<Item = &PathArg> {
        let (first, second) = match self {
            Self::Open(OpenArgs { at, .. })
            | Self::Execute { at }
            | Self::Probe { at, .. }
            | Self::Make { at, .. }
            | Self::Remove { at, .. }
            | Self::Change { subject: FileArg::Path { at, .. }, .. } => (Some(at), None),
            Self::Link { from, to, .. } | Self::Rename { from, to, .. } => (Some(from), Some(to)),
            _ => (None, None),
        };
        first.into_iter().chain(second)
    }

    pub fn shares_a_path_with(&self, other: &Self) -> bool {
        self.paths().any(|own| other.paths().any(|at| at.path == own.path))
    }
}

fn has(flags: u64, flag: c_int) -> bool {
    flags & flag as u64 != 0
}

/// Fails if `flags` has any but the `known` ones.
fn only(flags: u64, known: c_int) -> Result<()> {
    if flags as c_int & !known == 0 { Ok(()) } else { Err(Errno::INVAL) }
}

fn mode(bits: u64) -> Mode {
    Mode::from_bits_retain(bits as u32 & 0o7777)
}

fn open(at: PathArg, flags: u64, bits: u64) -> Syscall {
    let flags = OFlags::from_bits_retain(flags as u32);
    if flags.contains(OFlags::PATH) {
        return Syscall::Probe { at, follow: !flags.contains(OFlags::NOFOLLOW) };
    }
    Syscall::Open(OpenArgs { at, flags, mode: mode(bits), resolve: ResolveFlags::empty() })
}

/// The `open_how` of `openat2`, with no path yet.
fn open_how(caller: &CallingThread, address: u64, size: u64) -> Result<OpenArgs> {
    const SIZE: usize = 24;
    let bytes = match size as usize {
        ..SIZE => return Err(Errno::INVAL),
        size @ ..=4096 => caller.read_bytes(address, size)?,
        _ => return Err(Errno::TOOBIG),
    };
    if bytes[SIZE..].iter().any(|byte| *byte != 0) {
        return Err(Errno::TOOBIG);
    }
    let words = bytes.as_chunks::<8>().0;
    let [flags, bits, resolve] = [0, 1, 2].map(|index| u64::from_ne_bytes(words[index]));
    let narrow = |word| u32::try_from(word).map_err(|_| Errno::INVAL);
    let open = OpenArgs {
        at: PathArg { dir: AT_FDCWD, path: Vec::new(), may_be_empty: false },
        flags: OFlags::from_bits_retain(narrow(flags)?),
        mode: Mode::from_bits_retain(narrow(bits)?),
        resolve: ResolveFlags::from_bits_retain(resolve),
    };
    // The kernel checks the flags before it looks at the path.
    match rustix::fs::openat2(rustix::fs::CWD, c"", open.flags, open.mode, open.resolve) {
        Ok(_) | Err(Errno::NOENT) => {}
        Err(errno) => return Err(errno),
    }
    if caller.guard.spec.stands_in_for_root && open.mode.intersects(Mode::SUID | Mode::SGID) {
        return Err(Errno::PERM);
    }
    Ok(open)
}

fn attribute_name(caller: &CallingThread) -> Result<Vec<u8>> {
    match caller.read_string(caller.call.arguments[1]) {
        Ok(name) if (1..=MAX_ATTRIBUTE_NAME).contains(&name.len()) => Ok(name),
        Ok(_) | Err(Errno::NAMETOOLONG) => Err(Errno::RANGE),
        Err(errno) => Err(errno),
    }
}

fn set_attribute(caller: &CallingThread) -> Result<AttrChange> {
    let [_, _, value, size, flags, _] = caller.call.arguments;
    only(flags, XATTR_CREATE | XATTR_REPLACE)?;
    let name = attribute_name(caller)?;
    if size > MAX_ATTRIBUTE_VALUE {
        return Err(Errno::TOOBIG);
    }
    let value = caller.read_bytes(value, size as usize)?;
    Ok(AttrChange::SetAttribute { name, value, flags: XattrFlags::from_bits_retain(flags as u32) })
}

fn socket_address(caller: &CallingThread) -> Result<Vec<u8>> {
    let [_, address, length, ..] = caller.call.arguments;
    match length as u32 as usize {
        length @ ..=MAX_SOCKET_ADDRESS => caller.read_bytes(address, length),
        _ => Err(Errno::INVAL),
    }
}
