//! Binding a Unix socket makes a name. And where Landlock cannot, this keeps `private` sockets private.

use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{self, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, SocketAddrUnix, sockopt};

use super::calling_thread::CallingThread;
use super::entries;
use super::syscall::{CallReply, PathArg};
use super::util::{file_id, own_fd_path};
use crate::sys::net::{bind_raw, connect_raw};
use crate::util::sync::lock;

/// The path in `address`, if `socket` is a Unix one and the address is not abstract.
fn path_in(socket: &OwnedFd, address: &[u8]) -> Result<Option<PathArg>> {
    let is_unix = sockopt::socket_domain(socket)? == AddressFamily::UNIX;
    let path = address
        .strip_prefix(&(libc::AF_UNIX as u16).to_ne_bytes())
        .and_then(|rest| rest.split(|byte| *byte == 0).next());
    let path = path.filter(|path| is_unix && !path.is_empty());
    Ok(path.map(|path| PathArg { dir: libc::AT_FDCWD, path: path.to_vec(), may_be_empty: false }))
}

pub(super) fn bind(caller: &CallingThread, socket: i32, address: &[u8]) -> Result<CallReply> {
    let socket = caller.get_fd(socket)?;
    let Some(at) = path_in(&socket, address)? else {
        return bind_raw(&socket, address).map(|()| CallReply::Done);
    };
    caller.require_exclusive()?;
    let found = entries::find_vacant(caller, &at)
        .map_err(|errno| if errno == Errno::EXIST { Errno::ADDRINUSE } else { errno })?;
    entries::may_add(caller, &found, fs::FileType::Socket)?;
    let (dir, name) = found.entry()?;
    caller.adopt_umask()?;
    // A program may ask for the name back and hand it on, so an absolute one stays whole.
    let whole = SocketAddrUnix::new(&found.path).ok().filter(|_| at.path.starts_with(b"/"));
    let address = whole.map_or_else(|| SocketAddrUnix::new(name.as_bytes()), Ok)?;
    rustix::process::fchdir(dir)?;
    let bound = net::bind(&socket, &address);
    rustix::process::fchdir(&caller.guard.proc).and(bound)?;
    if caller.guard.spec.holds_sockets {
        let file = found.open(caller, OFlags::PATH, Mode::empty())?;
        let stat = fs::fstat(&file)?;
        let mut all = lock(&caller.guard.sockets);
        all.retain(|_, held| fs::fstat(held).is_ok_and(|stat| stat.st_nlink > 0));
        all.insert(file_id(&stat), file);
    }
    Ok(CallReply::Done)
}

/// Every kind of socket is connected by us, since the caller could swap its descriptor after a check.
pub(super) fn connect(caller: &CallingThread, socket: i32, address: &[u8]) -> Result<CallReply> {
    // It was trapped only to ask. The gateway decides.
    if !caller.guard.spec.holds_sockets {
        return Ok(CallReply::Continue);
    }
    let (socket, address) = (caller.get_fd(socket)?, address.to_vec());
    let server = match path_in(&socket, &address)? {
        Some(at) => {
            let server = caller.find(&at, true)?.open(caller, OFlags::PATH, Mode::empty())?;
            let stat = fs::fstat(&server)?;
            if !lock(&caller.guard.sockets).contains_key(&file_id(&stat)) {
                return Err(Errno::ACCESS);
            }
            Some(server)
        }
        // An abstract name belongs to the network namespace.
        None if caller.guard.spec.shares_network && sockopt::socket_domain(&socket)? == AddressFamily::UNIX => {
            return Err(Errno::PERM);
        }
        None => None,
    };
    let blocks = !fs::fcntl_getfl(&socket)?.contains(OFlags::NONBLOCK);
    let connect = move |_: &CallingThread| {
        match &server {
            Some(server) => net::connect(&socket, &SocketAddrUnix::new(own_fd_path(server))?),
            None => connect_raw(&socket, &address),
        }
        .map(|()| CallReply::Done)
    };
    if blocks { Ok(CallReply::Deferred(Box::new(connect))) } else { connect(caller) }
}
