//! The messages between the supervisor and the jail's init.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, Result};
use rustix::net::SendFlags;

use super::counters::IoCounters;
use crate::sandbox::cgroup::Mechanism;
use crate::sys::descriptors::{self, Passed};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Message {
    /// To the init: its ids are mapped.
    Mapped,
    /// To the init: join the cgroups that come with this.
    Limited(Mechanism),
    /// To the init: pass a signal on.
    Signal(i32, SignalTarget),
    /// From the init, with the master side of the jail's terminal.
    Terminal,
    /// From the init, with a socket on which the jail calls the gateway.
    Door,
    /// From the init, with the socket on which the service notifies.
    Notifier,
    /// To the init, with a channel on which it answers with `Counters` and the jail's root directory.
    Measure,
    /// The init's own, which include every process that has been waited for. They also follow `Ended`.
    Counters(IoCounters),
    Started,
    Failed(Failure),
    /// The command was stopped.
    Stopped,
    /// The command ended, with this wait status.
    Ended(i32),
}

/// Who gets a signal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SignalTarget {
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
    fn encode(self) -> [i64; 4] {
        match self {
            Self::Mapped => [0; 4],
            Self::Limited(mechanism) => [1, mechanism as i64, 0, 0],
            Self::Signal(signal, whom) => [2, signal.into(), whom as i64, 0],
            Self::Terminal => [3, 0, 0, 0],
            Self::Started => [4, 0, 0, 0],
            Self::Failed(Failure { stage, index, errno }) => {
                [5, stage as i64, index as i64, errno.raw_os_error().into()]
            }
            Self::Door => [8, 0, 0, 0],
            Self::Notifier => [9, 0, 0, 0],
            Self::Measure => [10, 0, 0, 0],
            Self::Counters(io) => [11, io.dirtied as i64, io.cancelled as i64, io.passed as i64],
            Self::Stopped => [6, 0, 0, 0],
            Self::Ended(status) => [7, status.into(), 0, 0],
        }
    }

    fn decode([kind, first, second, third]: [i64; 4]) -> Option<Self> {
        Some(match kind {
            0 => Self::Mapped,
            1 => Self::Limited(*[Mechanism::Cgroup1, Mechanism::Cgroup2, Mechanism::Rlimit].get(first as usize)?),
            2 => Self::Signal(
                first as i32,
                *[SignalTarget::Command, SignalTarget::Foreground, SignalTarget::Everyone].get(second as usize)?,
            ),
            3 => Self::Terminal,
            4 => Self::Started,
            5 if (1..4096).contains(&third) => {
                let stage = *Stage::ALL.get(first as usize)?;
                Self::Failed(Failure { stage, index: second as usize, errno: Errno::from_raw_os_error(third as i32) })
            }
            6 => Self::Stopped,
            8 => Self::Door,
            9 => Self::Notifier,
            10 => Self::Measure,
            11 => Self::Counters(IoCounters { dirtied: first as u64, cancelled: second as u64, passed: third as u64 }),
            7 => Self::Ended(first as i32),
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
        descriptors::send(&self.0, message.encode().map(i64::to_ne_bytes).as_flattened(), fds, SendFlags::DONTWAIT)
    }

    pub fn stop_sending(&self) {
        let _ = rustix::net::shutdown(&self.0, rustix::net::Shutdown::Write);
    }

    /// Waits for a message. There is none once the other side has gone.
    pub fn receive(&self) -> Result<Option<(Message, Passed)>> {
        let mut words = [[0; 8]; 4];
        match descriptors::receive(&self.0, words.as_flattened_mut()) {
            // The other side left our last message unread. What it sent is still to come.
            Err(Errno::CONNRESET) => self.receive(),
            Ok((0, _)) => Ok(None),
            Ok((_, passed)) => Ok(Some((Message::decode(words.map(i64::from_ne_bytes)).ok_or(Errno::BADMSG)?, passed))),
            Err(errno) => Err(errno),
        }
    }

    pub(super) fn expect(&self, expected: Message) -> Result<Passed> {
        self.receive()?.filter(|(message, _)| *message == expected).map(|(_, passed)| passed).ok_or(Errno::PIPE)
    }
}

impl From<OwnedFd> for Channel {
    fn from(end: OwnedFd) -> Self {
        Self(end)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
