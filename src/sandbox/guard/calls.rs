//! The calls that the guard answers, and what each asks for.

use libc::*;
use rustix::fs::{AtFlags, Mode, OFlags, RenameFlags, ResolveFlags, XattrFlags};
use rustix::io::{Errno, Result};

use super::caller::Caller;
use super::trapped::{DRAFT_DESCRIPTORS, SYS_FCHMODAT2, SYS_RENAMEAT};

const MAX_SOCKET_ADDRESS: usize = 128;
const MAX_ATTRIBUTE_NAME: usize = 255;
const MAX_ATTRIBUTE_VALUE: u64 = 64 << 10;

/// A path, copied out of the caller, and the descriptor that it is relative to.
#[derive(PartialEq, Eq)]
pub(super) struct At {
    pub dir: i32,
    pub path: Vec<u8>,
    /// An empty path means `dir` itself.
    pub may_be_empty: bool,
}

#[derive(PartialEq, Eq)]
pub(super) enum Request {
    Open(Open),
    Execute { at: At },
    Look { at: At },
    Make { at: At, what: New },
    Link { from: At, to: At, follow: bool },
    Rename { from: At, to: At, flags: RenameFlags },
    Remove { at: At, flags: AtFlags },
    Change { subject: Subject, how: Change },
    Close { number: i32 },
    Stat { number: i32 },
    Bind { socket: i32, address: Vec<u8> },
    Connect { socket: i32, address: Vec<u8> },
}

#[derive(PartialEq, Eq)]
pub(super) struct Open {
    pub at: At,
    pub flags: OFlags,
    pub mode: Mode,
    /// Only `openat2` has any.
    pub resolve: ResolveFlags,
}

#[derive(PartialEq, Eq)]
pub(super) enum New {
    Dir(Mode),
    /// With its type in the mode.
    Node(u32, u64),
    Link(Vec<u8>),
}

/// The file whose attributes change.
#[derive(PartialEq, Eq)]
pub(super) enum Subject {
    Path { at: At, follow: bool },
    Descriptor(i32),
}

#[derive(PartialEq, Eq)]
pub(super) enum Change {
    Length(u64),
    Mode(Mode),
    Owner { uid: u32, gid: u32 },
    SetAttribute { name: Vec<u8>, value: Vec<u8>, flags: XattrFlags },
    RemoveAttribute { name: Vec<u8> },
}

impl Open {
    /// Whether it changes a file that is there already.
    pub fn writes(&self) -> bool {
        self.flags.intersects(OFlags::ACCMODE | OFlags::TRUNC)
    }

    pub fn creates(&self) -> bool {
        self.flags.contains(OFlags::CREATE)
    }
}

impl Request {
    #[allow(non_upper_case_globals, reason = "the names of the calls")]
    pub fn read(caller: &Caller) -> Result<Self> {
        let [a, b, c, d, e, _] = caller.call.arguments;
        let at_with = |dir: u64, path, flags| {
            Ok(At { dir: dir as i32, path: caller.text(path)?, may_be_empty: has(flags, AT_EMPTY_PATH) })
        };
        let (at, here) = (|dir, path| at_with(dir, path, 0), AT_FDCWD as u64);
        let rename =
            |from, to, flags: u64| Self::Rename { from, to, flags: RenameFlags::from_bits_retain(flags as u32) };
        let remove = |at, flags: u64| Self::Remove { at, flags: AtFlags::from_bits_retain(flags as u32) };
        let change_at = |dir, path, flags, how| {
            only(flags, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)?;
            let subject = Subject::Path { at: at_with(dir, path, flags)?, follow: !has(flags, AT_SYMLINK_NOFOLLOW) };
            Ok::<_, Errno>(Self::Change { subject, how })
        };
        let change = |how| change_at(here, a, 0, how);
        let change_link = |how| change_at(here, a, AT_SYMLINK_NOFOLLOW as u64, how);
        let change_open = |how| Self::Change { subject: Subject::Descriptor(a as i32), how };
        let owner = |uid: u64, gid: u64| Change::Owner { uid: uid as u32, gid: gid as u32 };
        Ok(match caller.call.number {
            SYS_openat => open(at(a, b)?, c, d),
            SYS_openat2 => open_how(caller, c, d).and_then(|how| Ok(Self::Open(Open { at: at(a, b)?, ..how })))?,
            SYS_mkdirat => Self::Make { at: at(a, b)?, what: New::Dir(mode(c)) },
            SYS_mknodat => Self::Make { at: at(a, b)?, what: New::Node(c as u32, d) },
            SYS_symlinkat => Self::Make { what: New::Link(caller.text(a)?), at: at(b, c)? },
            SYS_linkat => {
                only(e, AT_SYMLINK_FOLLOW | AT_EMPTY_PATH)?;
                Self::Link { from: at_with(a, b, e)?, to: at(c, d)?, follow: has(e, AT_SYMLINK_FOLLOW) }
            }
            SYS_RENAMEAT => rename(at(a, b)?, at(c, d)?, 0),
            SYS_renameat2 => rename(at(a, b)?, at(c, d)?, e),
            SYS_unlinkat => only(c, AT_REMOVEDIR).and_then(|()| Ok(remove(at(a, b)?, c)))?,
            SYS_truncate if (b as i64) < 0 => return Err(Errno::INVAL),
            SYS_truncate => change(Change::Length(b))?,
            SYS_fchmod => change_open(Change::Mode(mode(b))),
            SYS_fchmodat => change_at(a, b, 0, Change::Mode(mode(c)))?,
            SYS_FCHMODAT2 => change_at(a, b, d, Change::Mode(mode(c)))?,
            SYS_fchown => change_open(owner(b, c)),
            SYS_fchownat => change_at(a, b, e, owner(c, d))?,
            SYS_setxattr => change(set_attribute(caller)?)?,
            SYS_lsetxattr => change_link(set_attribute(caller)?)?,
            SYS_fsetxattr => change_open(set_attribute(caller)?),
            SYS_removexattr => change(Change::RemoveAttribute { name: attribute_name(caller)? })?,
            SYS_lremovexattr => change_link(Change::RemoveAttribute { name: attribute_name(caller)? })?,
            SYS_fremovexattr => change_open(Change::RemoveAttribute { name: attribute_name(caller)? }),
            SYS_close => Self::Close { number: a as i32 },
            SYS_fstat | SYS_newfstatat if DRAFT_DESCRIPTORS.contains(&(a as i32)) => Self::Stat { number: a as i32 },
            SYS_execve => Self::Execute { at: at(here, a)? },
            SYS_execveat => Self::Execute { at: at_with(a, b, e)? },
            SYS_bind => Self::Bind { socket: a as i32, address: socket_address(caller)? },
            SYS_connect => Self::Connect { socket: a as i32, address: socket_address(caller)? },
            // Their path may be null, and nothing depends on it.
            SYS_newfstatat | SYS_statx | SYS_faccessat | SYS_faccessat2 => {
                Self::Look { at: At { dir: a as i32, path: caller.text(b).unwrap_or_default(), may_be_empty: true } }
            }
            SYS_chdir => Self::Look { at: at(here, a)? },
            #[cfg(target_arch = "x86_64")]
            number => match number {
                SYS_open => open(at(here, a)?, b, c),
                SYS_creat => open(at(here, a)?, (O_CREAT | O_WRONLY | O_TRUNC) as u64, b),
                SYS_mkdir => Self::Make { at: at(here, a)?, what: New::Dir(mode(b)) },
                SYS_mknod => Self::Make { at: at(here, a)?, what: New::Node(b as u32, c) },
                SYS_symlink => Self::Make { what: New::Link(caller.text(a)?), at: at(here, b)? },
                SYS_link => Self::Link { from: at(here, a)?, to: at(here, b)?, follow: false },
                SYS_rename => rename(at(here, a)?, at(here, b)?, 0),
                SYS_unlink => remove(at(here, a)?, 0),
                SYS_rmdir => remove(at(here, a)?, AT_REMOVEDIR as u64),
                SYS_chmod => change(Change::Mode(mode(b)))?,
                SYS_chown => change(owner(b, c))?,
                SYS_lchown => change_link(owner(b, c))?,
                SYS_stat | SYS_lstat | SYS_access => Self::Look { at: at(here, a)? },
                _ => return Err(Errno::NOSYS),
            },
            #[cfg(not(target_arch = "x86_64"))]
            _ => return Err(Errno::NOSYS),
        })
    }

    /// The paths that it names.
    pub fn paths(&self) -> impl Iterator<Item = &At> {
        let (first, second) = match self {
            Self::Open(Open { at, .. })
            | Self::Execute { at }
            | Self::Look { at }
            | Self::Make { at, .. }
            | Self::Remove { at, .. }
            | Self::Change { subject: Subject::Path { at, .. }, .. } => (Some(at), None),
            Self::Link { from, to, .. } | Self::Rename { from, to, .. } => (Some(from), Some(to)),
            Self::Change { .. } | Self::Close { .. } | Self::Stat { .. } | Self::Bind { .. } | Self::Connect { .. } => {
                (None, None)
            }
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

fn open(at: At, flags: u64, bits: u64) -> Request {
    let flags = OFlags::from_bits_retain(flags as u32);
    Request::Open(Open { at, flags, mode: mode(bits), resolve: ResolveFlags::empty() })
}

/// The `open_how` of `openat2`, with no path yet.
fn open_how(caller: &Caller, address: u64, size: u64) -> Result<Open> {
    const SIZE: usize = 24;
    let bytes = match size as usize {
        ..SIZE => return Err(Errno::INVAL),
        size @ ..=4096 => caller.bytes(address, size)?,
        _ => return Err(Errno::TOOBIG),
    };
    if bytes[SIZE..].iter().any(|byte| *byte != 0) {
        return Err(Errno::TOOBIG);
    }
    let words = bytes.as_chunks::<8>().0;
    let [flags, bits, resolve] = [0, 1, 2].map(|index| u64::from_ne_bytes(words[index]));
    let narrow = |word| u32::try_from(word).map_err(|_| Errno::INVAL);
    let open = Open {
        at: At { dir: AT_FDCWD, path: Vec::new(), may_be_empty: false },
        flags: OFlags::from_bits_retain(narrow(flags)?),
        mode: Mode::from_bits_retain(narrow(bits)?),
        resolve: ResolveFlags::from_bits_retain(resolve),
    };
    // The kernel checks the flags before it looks at the path.
    match rustix::fs::openat2(rustix::fs::CWD, c"", open.flags, open.mode, open.resolve) {
        Ok(_) | Err(Errno::NOENT) => {}
        Err(errno) => return Err(errno),
    }
    if caller.guard.plan.stands_in_for_root && open.mode.intersects(Mode::SUID | Mode::SGID) {
        return Err(Errno::PERM);
    }
    Ok(open)
}

fn attribute_name(caller: &Caller) -> Result<Vec<u8>> {
    match caller.text(caller.call.arguments[1]) {
        Ok(name) if (1..=MAX_ATTRIBUTE_NAME).contains(&name.len()) => Ok(name),
        Ok(_) | Err(Errno::NAMETOOLONG) => Err(Errno::RANGE),
        Err(errno) => Err(errno),
    }
}

fn set_attribute(caller: &Caller) -> Result<Change> {
    let [_, _, value, size, flags, _] = caller.call.arguments;
    only(flags, XATTR_CREATE | XATTR_REPLACE)?;
    let name = attribute_name(caller)?;
    if size > MAX_ATTRIBUTE_VALUE {
        return Err(Errno::TOOBIG);
    }
    Ok(Change::SetAttribute {
        name,
        value: caller.bytes(value, size as usize)?,
        flags: XattrFlags::from_bits_retain(flags as u32),
    })
}

fn socket_address(caller: &Caller) -> Result<Vec<u8>> {
    let [_, address, length, ..] = caller.call.arguments;
    match length as u32 as usize {
        length @ ..=MAX_SOCKET_ADDRESS => caller.bytes(address, length),
        _ => Err(Errno::INVAL),
    }
}
