//! The messages between the supervisor and the jail's init.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, Result};
use rustix::net::SendFlags;

use crate::cgroup::Mechanism;
use crate::sys::descriptors::{self, Passed};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Message {
    /// To the init: its ids are mapped.
    Mapped,
    /// To the init: join the cgroups that come with this.
    Limited(Mechanism),
    /// To the init: pass a signal on.
    Signal(i32, Whom),
    /// From the init, with the master side of the jail's terminal.
    Terminal,
    /// From the init, with a socket on which the jail calls the gateway.
    Door,
    /// From the init, with the socket on which the service notifies.
    Notifier,
    /// To the init, which answers with `Written`.
    Measure,
    /// The bytes that the jail has written to disks.
    Written(u64),
    Started,
    Failed(Failure),
    /// The command was stopped.
    Stopped,
    /// The command ended, with this wait status.
    Ended(i32),
}

/// Who gets a signal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Whom {
    Command,
    /// Those whom a key press would reach.
    Foreground,
    Everyone,
}

/// A step of the plan that failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Failure {
    pub stage: Stage,
    /// Which step of the view, or which candidate of the program.
    pub index: usize,
    pub errno: Errno,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    Descriptors,
    Network,
    Identity,
    Root,
    View,
    Terminal,
    Notifier,
    Cgroup,
    Privileges,
    Landlock,
    Seccomp,
    Directory,
    Spawn,
    Execute,
    Supervise,
}

impl Stage {
    #[rustfmt::skip]
    const ALL: [Self; 15] = [
        Self::Descriptors, Self::Network, Self::Identity, Self::Root, Self::View, Self::Terminal, Self::Notifier, Self::Cgroup,
        Self::Privileges, Self::Landlock, Self::Seccomp, Self::Directory, Self::Spawn, Self::Execute, Self::Supervise,
    ];
}

/// Names the stage on a failed call.
pub(crate) trait During<T> {
    fn during(self, stage: Stage) -> std::result::Result<T, Failure>;
}

impl<T> During<T> for Result<T> {
    fn during(self, stage: Stage) -> std::result::Result<T, Failure> {
        self.map_err(|errno| Failure { stage, index: 0, errno })
    }
}

impl Message {
    fn encode(self) -> [i32; 4] {
        match self {
            Self::Mapped => [0; 4],
            Self::Limited(mechanism) => [1, mechanism as i32, 0, 0],
            Self::Signal(signal, whom) => [2, signal, whom as i32, 0],
            Self::Terminal => [3, 0, 0, 0],
            Self::Started => [4, 0, 0, 0],
            Self::Failed(Failure { stage, index, errno }) => [5, stage as i32, index as i32, errno.raw_os_error()],
            Self::Door => [8, 0, 0, 0],
            Self::Notifier => [9, 0, 0, 0],
            Self::Measure => [10, 0, 0, 0],
            Self::Written(bytes) => [11, (bytes >> 32) as i32, bytes as i32, 0],
            Self::Stopped => [6, 0, 0, 0],
            Self::Ended(status) => [7, status, 0, 0],
        }
    }

    fn decode([kind, first, second, third]: [i32; 4]) -> Option<Self> {
        Some(match kind {
            0 => Self::Mapped,
            1 => Self::Limited(*[Mechanism::Cgroup1, Mechanism::Cgroup2, Mechanism::Rlimit].get(first as usize)?),
            2 => Self::Signal(first, *[Whom::Command, Whom::Foreground, Whom::Everyone].get(second as usize)?),
            3 => Self::Terminal,
            4 => Self::Started,
            5 if (1..4096).contains(&third) => {
                let stage = *Stage::ALL.get(first as usize)?;
                Self::Failed(Failure { stage, index: second as usize, errno: Errno::from_raw_os_error(third) })
            }
            6 => Self::Stopped,
            8 => Self::Door,
            9 => Self::Notifier,
            10 => Self::Measure,
            11 => Self::Written((first as u64) << 32 | u64::from(second as u32)),
            7 => Self::Ended(first),
            _ => return None,
        })
    }
}

/// One end of the connection. Each side takes its closing for the other's death.
#[derive(Debug)]
pub(crate) struct Channel(OwnedFd);

impl Channel {
    pub fn pair() -> Result<(Self, Self)> {
        descriptors::message_pair().map(|(one, other)| (Self(one), Self(other)))
    }

    /// Never waits: neither side may be held up by the other being stopped.
    pub fn send(&self, message: Message, fds: &[BorrowedFd]) -> Result<()> {
        descriptors::send(&self.0, message.encode().map(i32::to_ne_bytes).as_flattened(), fds, SendFlags::DONTWAIT)
    }

    pub fn stop_sending(&self) {
        let _ = rustix::net::shutdown(&self.0, rustix::net::Shutdown::Write);
    }

    /// Waits for a message. There is none once the other side has gone.
    pub fn receive(&self) -> Result<Option<(Message, Passed)>> {
        let mut words = [[0; 4]; 4];
        match descriptors::receive(&self.0, words.as_flattened_mut()) {
            // The other side left our last message unread. What it sent is still to come.
            Err(Errno::CONNRESET) => self.receive(),
            Ok((0, _)) => Ok(None),
            Ok((_, passed)) => Ok(Some((Message::decode(words.map(i32::from_ne_bytes)).ok_or(Errno::BADMSG)?, passed))),
            Err(errno) => Err(errno),
        }
    }

    pub(super) fn expect(&self, expected: Message) -> Result<Passed> {
        self.receive()?.filter(|(message, _)| *message == expected).map(|(_, passed)| passed).ok_or(Errno::PIPE)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
