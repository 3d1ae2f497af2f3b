//! A jail's name, its socket, and the namespaces that say where it was started.

use std::fmt::Display;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use crate::error::Error;

pub(super) const PREFIX: &str = "agent-jail/";
const MAX_NAME_LEN: usize = 64;
const NAMESPACES: [&str; 2] = ["user", "pid"];

pub(crate) fn check_name(name: &str) -> crate::error::Result<&str> {
    if (1..=MAX_NAME_LEN).contains(&name.len()) && name.chars().all(|c| c.is_alphanumeric() || "._-@".contains(c)) {
        return Ok(name);
    }
    Err(Error::new(format_args!("`{name}` is not a valid name for a jail"))
        .with_fix("use up to 64 bytes of letters, digits and `._-@`"))
}

pub(super) fn socket() -> rustix::io::Result<OwnedFd> {
    net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)
}

pub(super) fn address(uid: u32, name: &str) -> rustix::io::Result<SocketAddrUnix> {
    SocketAddrUnix::new_abstract_name(format!("{PREFIX}{uid}/{name}").as_bytes())
}

/// No process in a user namespace beneath that of `process` can open these.
pub(super) fn open_namespaces(process: impl Display) -> rustix::io::Result<Vec<OwnedFd>> {
    let open =
        |kind| rustix::fs::open(format!("/proc/{process}/ns/{kind}"), OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    NAMESPACES.into_iter().map(open).collect()
}

/// If `fds` start with the namespaces `own`, takes those out and returns true.
pub(super) fn take_same_namespaces(fds: &mut Vec<OwnedFd>, own: &[OwnedFd]) -> bool {
    let identity = |fd: &OwnedFd| rustix::fs::fstat(fd).ok().map(|stat| (stat.st_dev, stat.st_ino));
    let is_same = |(fd, own)| identity(own).is_some_and(|own| identity(fd) == Some(own));
    let are_same = fds.len() >= own.len() && fds.iter().zip(own).all(is_same);
    if are_same {
        fds.drain(..own.len());
    }
    are_same
}
