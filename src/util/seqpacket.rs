//! A connection between two of our own processes, for typed messages with a descriptor at most.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, Result};
use rustix::net::SendFlags;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::sys::descriptors;

/// Room for the longest path, written as a list of numbers, and its rule.
const MAX_LEN: usize = 48 << 10;

#[derive(Debug)]
pub(crate) struct SeqPacket(OwnedFd);

impl SeqPacket {
    pub fn pair() -> Result<(Self, Self)> {
        descriptors::message_pair().map(|(one, other)| (Self(one), Self(other)))
    }

    pub fn send(&self, message: &impl Serialize, fd: Option<BorrowedFd>) -> Result<()> {
        let bytes = serde_json::to_vec(message).ok().filter(|bytes| bytes.len() <= MAX_LEN).ok_or(Errno::MSGSIZE)?;
        descriptors::send(&self.0, &bytes, fd.as_slice(), SendFlags::empty())
    }

    /// Waits for a message. There is none once the other side has gone, or talks nonsense.
    pub fn receive<T: DeserializeOwned>(&self) -> Option<(T, Option<OwnedFd>)> {
        let mut bytes = [0; MAX_LEN];
        let (length, [fd, ..]) = descriptors::receive(&self.0, &mut bytes).ok()?;
        Some((serde_json::from_slice(bytes.get(..length)?).ok()?, fd))
    }
}

impl AsFd for SeqPacket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
