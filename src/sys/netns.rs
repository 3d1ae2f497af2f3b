//! Makes a child's network namespace for it. That takes about as long as all of its mounts.

use std::mem::MaybeUninit;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, OwnedFd};

use rustix::io::{Errno, Result, retry_on_intr};
use rustix::net::SocketType;
use rustix::process::{WaitOptions, waitpid};
use rustix::thread::{ThreadNameSpaceType, UnshareFlags, move_into_thread_name_spaces};

use super::net;
use super::process::{Child, borrow_memory, unshare};
use super::signal::Blocked;

/// A new network namespace with its loopback up, owned by the user namespace of `child`.
///
/// A helper enters that user namespace in our place. It has gone when this returns, so that
/// nothing in there can reach our mounts through it.
pub fn make_for(child: &Child) -> Result<OwnedFd> {
    let make = || {
        move_into_thread_name_spaces(child.pidfd.as_fd(), ThreadNameSpaceType::USER)?;
        unshare(UnshareFlags::NEWNET)?;
        net::raise_loopback(&[])?;
        net::namespace_of(&net::socket_for(Ipv4Addr::LOCALHOST.into(), SocketType::DGRAM)?)
    };
    let (mut made, mut stack) = (Err(Errno::CHILD), [MaybeUninit::uninit(); 32 << 10]);
    let _blocked = Blocked::all()?;
    let (helper, _) = borrow_memory(libc::CLONE_FILES | libc::SIGCHLD, &mut stack, &mut || {
        made = make();
        0
    })?;
    retry_on_intr(|| waitpid(Some(helper), WaitOptions::empty())).and(made)
}
