//! The jail's own network namespace.

use std::os::fd::AsFd;

use rustix::io::{Errno, Result};
use rustix::thread::UnshareFlags;

use super::channel::{Channel, Message};
use crate::plan::PrivateNetwork;
use crate::sys::net;
use crate::sys::process::{self, Copy};

pub(super) fn build(copy: &Copy, network: &PrivateNetwork, channel: &Channel) -> Result<()> {
    process::unshare(copy, UnshareFlags::NEWNET)?;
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
