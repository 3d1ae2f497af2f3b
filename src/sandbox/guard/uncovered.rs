//! Finds what a call wants that no rule covers. It only chooses what is asked for, so a race gains nothing.

use std::ffi::OsStr;
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::net::{SocketType, sockopt};

use super::calling_thread::CallingThread;
use super::discarded::is_scratch;
use super::syscall::{FileArg, NewFile, PathArg, Syscall};
use crate::rules::{Access, Coverage, Node, Rules, symlinks};
use crate::sandbox::event::PathUse;
use crate::sandbox::wanted::{EntryKind, Wanted, WantedPath};
use crate::sys::net::internet_address;
use crate::util::sync::lock;

/// One path of a call.
struct UsedPath<'a> {
    at: &'a PathArg,
    follow: bool,
    how: PathUse,
    makes: Option<EntryKind>,
}

pub(super) fn wanted_by(caller: &CallingThread, syscall: &Syscall) -> Vec<Wanted> {
    let spec = &caller.guard.spec;
    match syscall {
        Syscall::Connect { socket, address } if spec.asks_hosts => {
            Vec::from_iter(wanted_address(caller, *socket, address).map(Wanted::Address))
        }
        _ if spec.asks_paths => {
            // A grant changes the rules and the mounts together.
            let _shared = caller.guard.lock_shared();
            let rules = caller.guard.rules();
            used_paths(syscall).iter().filter_map(|used| wanted_path(caller, &rules, used)).map(Wanted::Path).collect()
        }
        _ => Vec::new(),
    }
}

fn wanted_address(caller: &CallingThread, socket: i32, address: &[u8]) -> Option<SocketAddr> {
    let address = internet_address(address)?;
    if address.ip().is_loopback() || lock(&caller.guard.allowed_addresses).contains(&address) {
        return None;
    }
    // The C library connects a UDP socket to each address that it has looked up, to sort them.
    (sockopt::socket_type(caller.get_fd(socket).ok()?) == Ok(SocketType::STREAM)).then_some(address)
}

fn used_paths(syscall: &Syscall) -> Vec<UsedPath<'_>> {
    let content = |at, follow, how| UsedPath { at, follow, how, makes: None };
    let name = |at, makes| UsedPath { at, follow: false, how: PathUse::Unlink, makes };
    match syscall {
        Syscall::Open(open) if open.creates() => {
            vec![UsedPath { at: &open.at, follow: open.follows(), how: PathUse::Write, makes: Some(EntryKind::File) }]
        }
        Syscall::Open(open) if open.flags.contains(OFlags::PATH) => {
            vec![content(&open.at, open.follows(), PathUse::Look)]
        }
        Syscall::Open(open) if open.writes() => vec![content(&open.at, open.follows(), PathUse::Write)],
        Syscall::Open(open) => vec![content(&open.at, open.follows(), PathUse::Read)],
        Syscall::Execute { at } => vec![content(at, true, PathUse::Read)],
        Syscall::Probe { at, follow } => vec![content(at, *follow, PathUse::Look)],
        Syscall::Change { subject: FileArg::Path { at, follow }, .. } => vec![content(at, *follow, PathUse::Write)],
        Syscall::Make { at, what: NewFile::Dir(_) } => {
            vec![UsedPath { at, follow: false, how: PathUse::Write, makes: Some(EntryKind::Dir) }]
        }
        Syscall::Make { at, .. } | Syscall::Link { to: at, .. } => vec![name(at, Some(EntryKind::File))],
        Syscall::Remove { at, .. } => vec![name(at, None)],
        Syscall::Rename { from, to, .. } => vec![name(from, None), name(to, Some(EntryKind::File))],
        _ => Vec::new(),
    }
}

fn wanted_path(caller: &CallingThread, rules: &Rules, used: &UsedPath) -> Option<WantedPath> {
    let written = absolute(caller, used.at)?;
    // To change a name is to write its directory.
    let coverage = |path: &Path| match used.how {
        PathUse::Unlink => rules.coverage(used.how.operation(), path.parent().unwrap_or(path)),
        _ => rules.coverage(used.how.operation(), path),
    };
    if is_resolved(&written) && matches!(coverage(&written), Coverage::Allowed | Coverage::Forbidden) {
        return None;
    }
    let path = resolve(&written, used.follow || used.at.path.ends_with(b"/"))?;
    let exists = symlinks::lstat(&path) != Node::Missing;
    let is_wanted = match coverage(&path) {
        Coverage::Allowed | Coverage::Forbidden => false,
        _ if exists && used.makes == Some(EntryKind::Dir) => false,
        Coverage::ReadOnly => true,
        Coverage::Hidden if exists => {
            used.how != PathUse::Look && rules.beneath(&path).any(|(_, rule)| rule.shows_host())
        }
        Coverage::Hidden => used.makes.is_none() || !is_meant_to_be_private(caller, rules, &path),
    };
    is_wanted.then_some(WantedPath { path, how: used.how, makes: used.makes })
}

fn absolute(caller: &CallingThread, at: &PathArg) -> Option<PathBuf> {
    let path = Path::new(OsStr::from_bytes(&at.path));
    if path.is_absolute() || at.path.is_empty() {
        return Some(path.components().collect::<PathBuf>()).filter(|path| path.is_absolute());
    }
    let base = caller.path_of(at.dir).or_else(|| caller.guard.path_of(caller.open_path(at.dir).ok()?).ok())?;
    Some(base.join(path).components().collect::<PathBuf>()).filter(|path| path.is_absolute())
}

/// Whether `path` has no link and no `..`, as far as it exists.
fn is_resolved(path: &Path) -> bool {
    let open = || fs::openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    path.iter().all(|name| name != "..") && open().err() != Some(Errno::LOOP)
}

/// None for a path through `/proc`, whose links lead elsewhere for us than for the caller.
fn resolve(path: &Path, follow: bool) -> Option<PathBuf> {
    let (dir, name) = match path.parent().zip(path.file_name()) {
        Some((dir, name)) if !follow => (dir, Some(name)),
        _ => (path, None),
    };
    let mut resolved = symlinks::walk(dir, |path, _| symlinks::lstat(path));
    resolved.path.extend(name);
    let is_in_proc = resolved.names().any(|name| name.starts_with("/proc"));
    (!is_in_proc).then_some(resolved.path)
}

/// Whether the jail can make `path` in a private directory, where nobody would take it for the host's.
fn is_meant_to_be_private(caller: &CallingThread, rules: &Rules, path: &Path) -> bool {
    let Some(dir) = path.parent().filter(|dir| dir.is_dir()) else { return false };
    let looks_like_the_hosts = dir == caller.guard.spec.home || rules.leads_to_grant(dir);
    rules.access(path) == Some(Access::Private)
        && (!looks_like_the_hosts || is_scratch(&caller.guard.spec, rules, path))
}
