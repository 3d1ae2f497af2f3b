//! The jail's own network namespace, and the sockets on which it calls the supervisor.

use std::os::fd::AsFd;

use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::thread::UnshareFlags;

use super::channel::{Channel, Message};
use crate::plan::{NOTIFY_PATH, PrivateNetwork};
use crate::sys::net;
use crate::sys::process;

pub(super) fn build(network: &PrivateNetwork, channel: &Channel) -> Result<()> {
    process::unshare(UnshareFlags::NEWNET)?;
    net::raise_loopback(&network.addresses)?;
    for (address, kind) in &network.doors {
        match net::listen(*address, *kind) {
            // `localhost` stands for both families, and this kernel has only one.
            Err(Errno::AFNOSUPPORT) if address.ip().is_loopback() => {}
            door => channel.send(Message::Door, &[door?.as_fd()])?,
        }
    }
    Ok(())
}

pub(super) fn open_notifier(channel: &Channel) -> Result<()> {
    let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    rustix::net::bind(&socket, &SocketAddrUnix::new(NOTIFY_PATH)?)?;
    channel.send(Message::Notifier, &[socket.as_fd()])
}
