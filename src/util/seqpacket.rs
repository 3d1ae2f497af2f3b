//! A connection between two of our own processes, for typed messages with descriptors.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;

use rustix::io::{Errno, Result};
use rustix::net::SendFlags;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::memory_file;
use crate::sys::descriptors;
use crate::sys::result::from_io;

/// A longer message goes in a file in memory, and the packet holds only its length.
const MAX_INLINE_LEN: usize = 4096;
const MAX_LEN: usize = 32 << 20;
const IN_FILE: u8 = b'@';

#[derive(Debug)]
pub(crate) struct SeqPacket(OwnedFd);

impl SeqPacket {
    pub fn pair() -> Result<(Self, Self)> {
        descriptors::message_pair().map(|(one, other)| (Self(one), Self(other)))
    }

    pub fn send<'a>(&self, message: &impl Serialize, fds: impl IntoIterator<Item = BorrowedFd<'a>>) -> Result<()> {
        self.send_bytes(&encode(message), &Vec::from_iter(fds), SendFlags::empty())
    }

    /// Never waits, for a peer that may be stopped.
    pub fn try_send(&self, message: &impl Serialize, fds: &[OwnedFd]) -> Result<()> {
        self.send_bytes(&encode(message), &Vec::from_iter(fds.iter().map(AsFd::as_fd)), SendFlags::DONTWAIT)
    }

    /// Sends what `encode` has made. For a short message it allocates nothing.
    pub fn send_bytes(&self, bytes: &[u8], fds: &[BorrowedFd], flags: SendFlags) -> Result<()> {
        if bytes.len() <= MAX_INLINE_LEN {
            return descriptors::send(&self.0, bytes, fds, flags);
        }
        if bytes.len() > MAX_LEN {
            return Err(Errno::TOOBIG);
        }
        let file = memory_file::create(bytes).map_err(from_io)?;
        descriptors::send(
            &self.0,
            &[&[IN_FILE][..], &encode(&bytes.len())].concat(),
            &[fds, &[file.as_fd()]].concat(),
            flags,
        )
    }

    /// As `receive_all`, for a message with one descriptor at most.
    pub fn receive<T: DeserializeOwned>(&self) -> Option<(T, Option<OwnedFd>)> {
        self.receive_all().map(|(message, mut fds)| (message, fds.pop()))
    }

    /// Waits for a message. There is none once the other side has gone, or has sent something malformed.
    pub fn receive_all<T: DeserializeOwned>(&self) -> Option<(T, Vec<OwnedFd>)> {
        let mut bytes = [0; MAX_INLINE_LEN];
        let (length, fds) = match descriptors::receive(&self.0, &mut bytes) {
            // The other side left our last message unread. What it sent is still to come.
            Err(Errno::CONNRESET) => return self.receive_all(),
            received => received.ok()?,
        };
        let mut fds: Vec<OwnedFd> = fds.into_iter().flatten().collect();
        let message = match bytes.get(..length)? {
            [IN_FILE, length @ ..] => {
                let mut bytes = vec![0; serde_json::from_slice(length).ok().filter(|length| *length <= MAX_LEN)?];
                File::from(fds.pop()?).read_exact_at(&mut bytes, 0).ok()?;
                serde_json::from_slice(&bytes)
            }
            bytes => serde_json::from_slice(bytes),
        };
        Some((message.ok()?, fds))
    }

    /// The peer sees the end even if another process has a copy of this descriptor.
    pub fn shut_down(&self) {
        let _ = rustix::net::shutdown(&self.0, rustix::net::Shutdown::Write);
    }
}

/// What cannot be encoded becomes an empty packet, which the peer takes for the end.
pub(crate) fn encode(message: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(message).unwrap_or_default()
}

impl From<OwnedFd> for SeqPacket {
    fn from(socket: OwnedFd) -> Self {
        Self(socket)
    }
}

impl From<SeqPacket> for OwnedFd {
    fn from(socket: SeqPacket) -> Self {
        socket.0
    }
}

impl AsFd for SeqPacket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
