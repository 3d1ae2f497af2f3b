//! Binding a Unix socket makes a name. And where Landlock cannot, this keeps `private` sockets private.

use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{self, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, SocketAddrUnix, sockopt};

use super::answer::Answer;
use super::caller::Caller;
use super::calls::At;
use super::naming;
use super::util::{identity, lock, own_path};
use crate::sys::net::{bind_raw, connect_raw};

/// The path in `address`, if `socket` is a Unix one and the address is not abstract.
fn path_in(socket: &OwnedFd, address: &[u8]) -> Result<Option<At>> {
    let is_unix = sockopt::socket_domain(socket)? == AddressFamily::UNIX;
    let path = address
        .strip_prefix(&(libc::AF_UNIX as u16).to_ne_bytes())
        .and_then(|rest| rest.split(|byte| *byte == 0).next());
    Ok(path.filter(|path| is_unix && !path.is_empty()).map(|path| At {
        dir: libc::AT_FDCWD,
        path: path.to_vec(),
        may_be_empty: false,
    }))
}

pub(super) fn bind(caller: &Caller, socket: i32, address: &[u8]) -> Result<Answer> {
    let socket = caller.file(socket)?;
    let Some(at) = path_in(&socket, address)? else {
        return bind_raw(&socket, address).map(|()| Answer::Done);
    };
    caller.require_alone()?;
    let found =
        naming::vacancy(caller, &at).map_err(|errno| if errno == Errno::EXIST { Errno::ADDRINUSE } else { errno })?;
    naming::may_add(caller, &found, fs::FileType::Socket)?;
    let (dir, name) = found.entry()?;
    caller.adopt_umask()?;
    // A program may ask for the name back and hand it on, so an absolute one stays whole.
    let whole = SocketAddrUnix::new(&found.path).ok().filter(|_| at.path.starts_with(b"/"));
    let address = whole.map_or_else(|| SocketAddrUnix::new(name.as_bytes()), Ok)?;
    rustix::process::fchdir(dir)?;
    let bound = net::bind(&socket, &address);
    rustix::process::fchdir(&caller.guard.proc).and(bound)?;
    if caller.guard.plan.holds_sockets {
        let made = found.open(caller, OFlags::PATH, Mode::empty())?;
        let stat = fs::fstat(&made)?;
        let mut all = lock(&caller.guard.sockets);
        all.retain(|_, held| fs::fstat(held).is_ok_and(|stat| stat.st_nlink > 0));
        all.insert(identity(&stat), made);
    }
    Ok(Answer::Done)
}

/// Every kind of socket is connected by us, since the caller could swap its descriptor after a check.
pub(super) fn connect(caller: &Caller, socket: i32, address: &[u8]) -> Result<Answer> {
    let (socket, address) = (caller.file(socket)?, address.to_vec());
    let server = match path_in(&socket, &address)? {
        Some(at) => {
            let server = caller.find(&at, true)?.open(caller, OFlags::PATH, Mode::empty())?;
            let stat = fs::fstat(&server)?;
            let all = lock(&caller.guard.sockets);
            Some(all.contains_key(&identity(&stat)).then_some(server).ok_or(Errno::ACCESS)?)
        }
        // An abstract name belongs to the network namespace.
        None if caller.guard.plan.shares_network && sockopt::socket_domain(&socket)? == AddressFamily::UNIX => {
            return Err(Errno::PERM);
        }
        None => None,
    };
    let blocks = !fs::fcntl_getfl(&socket)?.contains(OFlags::NONBLOCK);
    let connect = move |_: &Caller| {
        match &server {
            Some(server) => net::connect(&socket, &SocketAddrUnix::new(own_path(server))?),
            None => connect_raw(&socket, &address),
        }
        .map(|()| Answer::Done)
    };
    if blocks { Ok(Answer::Later(Box::new(connect))) } else { connect(caller) }
}
