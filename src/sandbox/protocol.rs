//! The messages between the supervisor and the jail's init.

use rustix::io::Errno;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use super::cgroup::Mechanism;
use super::counters::IoCounters;
use super::spec::CommandSpec;
use super::stdio::TerminalSpec;
use crate::sys::process::Usage;

pub(crate) type CommandId = u64;

/// The command of the spec. Its processes are all of the jail's.
pub(crate) const MAIN: CommandId = 0;

/// This signal makes the init kill everything. SIGKILL would too, but the kernel would then reap the
/// processes without counting their time. No program uses it, and it counts whoever sends it: one
/// from inside could otherwise swallow ours, since a signal is pending only once.
pub(super) const END_SIGNAL: Signal = Signal::STKFLT;

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum ToInit {
    IdsMapped,
    /// With the network namespace to join, if one is due, and then the cgroups' lists of tasks.
    Proceed(Option<Mechanism>),
    Signal(CommandId, i32, SignalTarget),
    /// SIGTERM to all of the command's processes. Those that outlive it are killed.
    Terminate(CommandId),
    /// That of a command which has ended.
    KillSession(i32),
    /// With a socket on which the init sends a `Measurement`.
    Measure,
    /// With a socket on which the guard gets its new rules.
    ChangeRules,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum FromInit {
    /// With the socket on which the service notifies.
    NotifySocket,
    /// With the jail's mount namespace, if it takes grants.
    MountNamespace,
    /// With the master and the slave side of its terminal, if it has one. A jail with no main command
    /// sends this for [`MAIN`] when it is ready.
    Started(CommandId),
    Failed(CommandId, StepError),
    Stopped(CommandId),
    /// A command that ends at once may skip `Started`.
    Ended(CommandId, CommandEnd),
    /// The last message.
    Counters(IoCounters),
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct CommandEnd {
    /// The wait status.
    pub status: i32,
    pub usage: Usage,
    pub session: Option<i32>,
}

/// Asks for a command, on a socket of its own. The streams that are not on the terminal come with it.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct SpawnRequest {
    pub id: CommandId,
    pub command: CommandSpec,
    pub terminal: Option<TerminalSpec>,
}

/// It comes with the jail's root directory, and with its `/proc` if the init has one.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Measurement {
    /// The init's own, which include every process that has been waited for.
    pub counters: IoCounters,
    /// The session leaders, which are ours and share the init's memory.
    pub leaders: Vec<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum SignalTarget {
    Command,
    /// Those whom a key press would reach.
    Foreground,
    /// All of the command's processes.
    Everyone,
}

pub(crate) type StepResult<T> = Result<T, StepError>;

/// A step in the child that failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StepError {
    pub stage: Stage,
    errno: i32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Stage {
    Descriptors,
    IdMap,
    Identity,
    Network,
    Hostname,
    DisableUserns,
    Root,
    /// With the index of the step.
    Mount(usize),
    NotifySocket,
    Cgroup,
    AssertNoUserns,
    Capabilities,
    Landlock,
    Seccomp,
    Session,
    /// With the index of the file.
    Lock(usize),
    Terminal,
    Directory,
    Spawn,
    Execute,
}

impl StepError {
    pub fn new(stage: Stage, errno: Errno) -> Self {
        Self { stage, errno: errno.raw_os_error() }
    }

    pub fn errno(&self) -> Errno {
        Errno::from_raw_os_error(self.errno.clamp(1, 4095))
    }
}

/// Names the stage on a failed call.
pub(super) trait During<T> {
    fn during(self, stage: Stage) -> StepResult<T>;
}

impl<T> During<T> for rustix::io::Result<T> {
    fn during(self, stage: Stage) -> StepResult<T> {
        self.map_err(|errno| StepError::new(stage, errno))
    }
}
