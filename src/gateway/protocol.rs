//! What the gateway's process and the dialer say to each other.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, SendFlags, SocketFlags, SocketType};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::policy::Host;
use crate::sys::descriptors;

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum ToDialer {
    Dial {
        id: u64,
        host: Host,
        port: u16,
    },
    /// The policy does not allow it. A look-up has no port.
    Refused {
        host: Host,
        port: Option<u16>,
    },
    /// It is allowed, but what the jail sent there is not.
    Stopped {
        host: Host,
        port: u16,
        why: String,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum FromDialer {
    /// With the connection, unless there is none to be had.
    Dialed { id: u64, proxy: Option<ForwardProxy> },
    /// The jail has ended.
    Finish,
}

/// The connection leads to a proxy that takes whole requests, with these header lines added.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct ForwardProxy(pub String);

pub(super) struct Line(OwnedFd);

impl Line {
    pub fn pair() -> Result<(Self, Self)> {
        let (one, other) =
            rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        Ok((Self(one), Self(other)))
    }

    pub fn send(&self, message: &impl Serialize, fd: Option<BorrowedFd>) -> Result<()> {
        descriptors::send(
            &self.0,
            &serde_json::to_vec(message).map_err(|_| Errno::INVAL)?,
            fd.as_slice(),
            SendFlags::empty(),
        )
    }

    /// Waits for a message. There is none once the other side has gone, or talks nonsense.
    pub fn receive<T: DeserializeOwned>(&self) -> Option<(T, Option<OwnedFd>)> {
        let mut bytes = [0; 8192];
        let (length, [fd, ..]) = descriptors::receive(&self.0, &mut bytes).ok()?;
        Some((serde_json::from_slice(bytes.get(..length)?).ok()?, fd))
    }
}

impl AsFd for Line {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
