//! A jail from its clone to its end. The supervisor works while the child does, so the order is for speed.

use std::cell::Cell;
use std::ffi::CStr;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::fs::CWD;
use rustix::process::Pid;
use rustix::thread::UnshareFlags;

use super::deadline::{Deadline, Escalation};
use super::guard_link::GuardLink;
use super::monitor::{Monitor, Processes, memory_in_use};
use super::namespaces::Namespaces;
use super::{diagnose, ids, network};
use crate::error::{Context, Error, Result};
use crate::sandbox::cgroup::{Cgroup, Counters, Mechanism};
use crate::sandbox::child::ChildSetup;
use crate::sandbox::counters::IoCounters;
use crate::sandbox::init::InitFds;
use crate::sandbox::protocol::{CommandId, FromInit, MAIN, SignalTarget, SpawnRequest, Stage, StepError, ToInit};
use crate::sandbox::spec::{CommandSpec, IdMap, InitMode, Spec};
use crate::sandbox::stdio::{CommandControl, TerminalSpec};
use crate::sys::descriptors::becomes_readable;
use crate::sys::mount::locate;
use crate::sys::process::{self, Child, Usage};
use crate::util::poller::Poller;
use crate::util::seqpacket::SeqPacket;

/// A jail, and its only connection to the host. Dropping it kills every process in the jail.
///
/// It stays on the thread that created it, because the kernel ends the jail with that thread.
pub(crate) struct Supervisor {
    // In the order of dropping: the processes go before their cgroup.
    init: Child,
    cgroup: Option<Cgroup>,
    pub spec: Spec,
    pub channel: Arc<SeqPacket>,
    requests: Option<SeqPacket>,
    pub guard: GuardLink,
    pub namespaces: Namespaces,
    monitor: Option<Monitor>,
    deadline: Deadline,
    /// What we wrote to a file for the jail reached the disk limit.
    has_overflowed: bool,
    /// The init's last counters.
    written: Cell<Option<IoCounters>>,
    on_this_thread: PhantomData<*const ()>,
}

pub(crate) enum StartError {
    /// The caller knows best how to put this in words.
    Step(StepError),
    Other(Error),
}

impl From<Error> for StartError {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

/// What is known of a jail once it has gone.
pub(crate) struct JailEnd {
    pub is_timed_out: bool,
    pub is_disk_full: bool,
    pub usage: Usage,
    pub counters: Counters,
}

impl Supervisor {
    /// Clones the child, which builds the jail's filesystem and then waits for `start`.
    pub fn create(spec: Spec, id: &str, mut fds: InitFds) -> Result<Self> {
        let pair_if = |is_needed: bool| match is_needed {
            true => SeqPacket::pair().map(|(ours, theirs)| (Some(ours), Some(theirs))).cannot("make a socket pair"),
            false => Ok((None, None)),
        };
        let (channel, childs_channel) = SeqPacket::pair().cannot("make a socket pair")?;
        let (guard, guard_channel) = pair_if(spec.guard.is_some())?;
        let (requests, childs_requests) = pair_if(spec.init == InitMode::UntilStopped)?;
        fds.withheld.push(channel.as_fd().as_raw_fd());
        let trees = ids::copy_trees(&spec.root.trees)?;
        let cgroup = spec.limits.cgroup.map(|limits| Cgroup::prepare(id, limits)).transpose()?;
        let mounts_cgroup = spec.limits.cgroup.is_some_and(|limits| limits.is_mounted);
        let setup = ChildSetup {
            spec: &spec,
            fds: &fds,
            channel: childs_channel,
            guard_channel,
            requests: childs_requests,
            trees: &trees,
            cgroup_mounts: cgroup.iter().filter(|_| mounts_cgroup).flat_map(Cgroup::inner_mounts).collect(),
        };
        let initial_cgroup = cgroup.as_ref().and_then(Cgroup::initial);
        let init = process::fork_into(spec.namespaces_at_birth(), initial_cgroup, |forked| setup.run(forked));
        let supervisor = Self {
            init: init.map_err(diagnose::clone)?,
            cgroup,
            channel: Arc::new(channel),
            requests,
            guard: GuardLink::new(guard, spec.guard.as_deref()),
            namespaces: Namespaces::new(&spec),
            monitor: None,
            deadline: Deadline::new(None, Duration::ZERO),
            has_overflowed: false,
            written: Cell::new(None),
            on_this_thread: PhantomData,
            spec,
        };
        tracing::debug!(pid = supervisor.pid().as_raw_pid(), "cloned the child");
        if matches!(supervisor.spec.ids, IdMap::Other(_) | IdMap::All) {
            ids::map(supervisor.pid(), supervisor.spec.ids)?;
            ids::restrict_trees(&trees, &supervisor.spec.root.trees)?;
            supervisor.tell(&ToInit::IdsMapped, &[]);
        }
        Ok(supervisor)
    }

    /// Lets the child go on. `files` are the streams that it writes to. Returns the network's listeners.
    pub fn start(&mut self, files: Vec<OwnedFd>) -> Result<Vec<OwnedFd>, StartError> {
        if self.spec.ids == IdMap::External {
            self.tell(&ToInit::IdsMapped, &[]);
        }
        let (mut namespace, mut listeners) = (None, Vec::new());
        if self.spec.late_namespaces().contains(UnshareFlags::NEWNET) {
            let made = network::make_for(&self.init, &self.spec.network);
            let made = made.map_err(|errno| {
                self.cause_of(diagnose::step(StepError::new(Stage::Network, errno), &self.spec, None))
            })?;
            (namespace, listeners) = (Some(made.0), made.1);
        }
        if let Some(cgroup) = &mut self.cgroup {
            cgroup.complete()?;
        }
        if let Some(disk) = &self.spec.limits.disk {
            let memory = self.spec.limits.cgroup.filter(|_| self.mechanism() == Some(Mechanism::Rlimit));
            let monitor = Monitor::new(disk, files, memory.map(|limits| limits.memory), &self.init, self.processes());
            self.monitor = Some(monitor.cannot("open the writable paths for the disk limit")?);
        }
        let task_lists = self.cgroup.as_ref().map(Cgroup::task_lists).unwrap_or_default();
        let fds: Vec<BorrowedFd> = task_lists.into_iter().chain(namespace.iter().map(AsFd::as_fd)).collect();
        self.tell(&ToInit::Proceed(self.mechanism()), &fds);
        self.namespaces.network = namespace.filter(|_| self.spec.options.takes_grants);
        tracing::debug!(limits = ?self.mechanism(), "the child may proceed");
        self.deadline = Deadline::new(self.spec.limits.timeout, self.spec.limits.grace);
        if let Some(cgroup) = &self.cgroup {
            cgroup.sweep();
        }
        Ok(listeners)
    }

    /// If the child cannot be told, it must not wait for it. One that has failed has said why.
    fn tell(&self, message: &ToInit, fds: &[BorrowedFd]) {
        if self.channel.send(message, fds.iter().copied()).is_err() {
            self.channel.shut_down();
        }
    }

    /// A failure that the child has reported already is the cause of whatever failed next.
    fn cause_of(&self, error: Error) -> StartError {
        while becomes_readable(&self.channel, Duration::ZERO) {
            match self.receive() {
                Some((FromInit::Failed(_, failure), _)) => return StartError::Step(failure),
                Some(_) => {}
                None => break,
            }
        }
        StartError::Other(error)
    }

    pub fn pid(&self) -> Pid {
        self.init.pid
    }

    pub fn mechanism(&self) -> Option<Mechanism> {
        self.cgroup.as_ref().map(Cgroup::mechanism)
    }

    pub fn holds_cpu(&self) -> bool {
        self.cgroup.as_ref().is_some_and(Cgroup::holds_cpu)
    }

    fn processes(&self) -> Processes {
        Processes::new(self.pid(), (self.spec.init != InitMode::None).then(|| Arc::downgrade(&self.channel)))
    }

    pub fn memory_in_use(&self) -> u64 {
        self.cgroup.as_ref().and_then(Cgroup::memory_in_use).unwrap_or_else(|| memory_in_use(&mut self.processes()))
    }

    /// What the process that has this UDP port calls itself.
    pub fn program_on_udp_port(&self, port: u16) -> Option<String> {
        self.processes().program_on_udp_port(port)
    }

    /// Has the disk limit cover one more writable path.
    pub fn add_writable_place(&mut self, path: &CStr) -> Result<()> {
        let Some(monitor) = &mut self.monitor else { return Ok(()) };
        locate(CWD, path).and_then(|place| monitor.add_place(place)).cannot("put it under the disk limit")
    }

    /// How many processes and threads the task limit has refused. Only a cgroup counts them.
    pub fn refused_tasks(&self) -> u64 {
        self.cgroup.as_ref().map_or(0, Cgroup::refused_tasks)
    }

    /// How many processes the memory limit has killed so far.
    pub fn oom_kills(&mut self) -> u64 {
        let sampled = self.monitor.as_mut().map_or(0, |monitor| monitor.kills().for_memory);
        sampled + self.cgroup.as_ref().map_or(0, Cgroup::oom_kills)
    }

    /// Waits for a message. There is none once the init has gone.
    pub fn receive(&self) -> Option<(FromInit, Vec<OwnedFd>)> {
        let received = self.channel.receive_all();
        if let Some((FromInit::Counters(counters), _)) = received {
            self.written.set(Some(counters));
        }
        received
    }

    /// Asks the init of a jail that stays for a command. It answers under `id`.
    pub fn exec(
        &self,
        id: CommandId,
        command: CommandSpec,
        terminal: Option<TerminalSpec>,
        streams: &[OwnedFd],
    ) -> rustix::io::Result<()> {
        self.requests
            .as_ref()
            .ok_or(rustix::io::Errno::NOTSUP)?
            .try_send(&SpawnRequest { id, command, terminal }, streams)
    }

    pub fn terminate(&self, id: CommandId) {
        // It fails only if the init has gone or is stuck, and the next step sees to that.
        let _ = self.channel.try_send(&ToInit::Terminate(id), &[]);
    }

    pub fn kill_session(&self, session: i32) {
        let _ = self.channel.try_send(&ToInit::KillSession(session), &[]);
    }

    /// Sends SIGTERM to every process, and kills them after `grace`.
    pub fn stop(&mut self, grace: Duration) {
        if !grace.is_zero() {
            self.terminate(MAIN);
        }
        self.deadline.kill_within(grace);
    }

    /// What we write to a file for the jail is in none of its counters.
    pub fn stop_for_disk(&mut self) {
        self.has_overflowed = true;
        self.stop(Duration::ZERO);
    }

    /// When `tick` has work to do.
    pub fn due(&self) -> Option<Instant> {
        self.monitor.as_ref().and_then(Monitor::due).into_iter().chain(self.deadline.due()).min()
    }

    pub fn tick(&mut self) {
        if let Some(monitor) = &mut self.monitor {
            monitor.tick();
        }
        match self.deadline.take_due() {
            Some(Escalation::Terminate) => self.terminate(MAIN),
            Some(Escalation::Kill) => self.processes().end(&self.init.pidfd),
            Some(Escalation::KillAgain) => self.init.kill(),
            None => {}
        }
    }

    /// Keeps the limits until the main command ends, for a caller with nothing else to do. Returns its wait status.
    pub fn wait_for_main(&mut self) -> Result<i32, StartError> {
        let mut is_connected = true;
        loop {
            let mut poller = Poller::<()>::new();
            poller.wake_at(self.due());
            let source = if is_connected { self.channel.as_fd() } else { self.init.pidfd.as_fd() };
            poller.add((), &source, PollFlags::IN);
            if poller.wait().cannot("wait for the command")?.is_empty() {
                self.tick();
            } else if !is_connected {
                return Ok(self.init.wait().cannot("wait for the command")?.status);
            } else {
                match self.receive() {
                    Some((FromInit::Ended(_, end), _)) => return Ok(end.status),
                    Some((FromInit::Failed(_, failure), _)) => return Err(StartError::Step(failure)),
                    Some(_) => {}
                    // The child has become the command, or has been killed.
                    None => is_connected = false,
                }
            }
        }
    }

    /// Waits for the init, which must be ending. `status` is the main command's.
    pub fn finish(&mut self, status: i32) -> Result<JailEnd> {
        let mut counters = self.cgroup.as_ref().map(Cgroup::counters).unwrap_or_default();
        let usage = self.init.wait().cannot("wait for the jail")?.usage;
        while becomes_readable(&self.channel, Duration::ZERO) && self.receive().is_some() {}
        // An init that was killed has not said what the jail wrote.
        let written =
            self.written.get().unwrap_or(IoCounters { dirtied: usage.written_bytes, ..IoCounters::default() });
        let kills = self.monitor.as_mut().map(|monitor| monitor.finish(written)).unwrap_or_default();
        counters.oom_kills += kills.for_memory;
        // If we were stopped at the deadline, the init kept it.
        if status == libc::SIGKILL {
            self.deadline.take_due();
        }
        // With our cap on files, SIGXFSZ comes from that, and not from one of the caller's or the command's.
        let caps_files = self.spec.limits.disk.as_ref().is_some_and(|disk| disk.max_file_size.is_some());
        let is_disk_full = self.has_overflowed || kills.for_disk || caps_files && status & 0x7f == libc::SIGXFSZ;
        Ok(JailEnd { is_timed_out: self.deadline.has_expired, is_disk_full, usage, counters })
    }

    /// Leaves what still runs, so that nobody waits while the kernel takes the mounts apart. Only a cgroup
    /// needs that, since it cannot be removed before it is empty.
    pub fn leave(self) {
        let init = ManuallyDrop::new(self.init);
        let dies_with_us = self.spec.options.dies_with_parent;
        if dies_with_us {
            init.kill();
        }
        if self.cgroup.is_some() {
            becomes_readable(&init.pidfd, if dies_with_us { Duration::MAX } else { Duration::from_millis(100) });
        }
    }
}

/// Sends a signal from any thread. It fails only if the init has gone, which the supervisor is about to see.
pub(crate) fn send_signal(channel: &SeqPacket, id: CommandId, signal: i32, target: SignalTarget) {
    let _ = channel.try_send(&ToInit::Signal(id, signal, target), &[]);
}

impl CommandControl for Supervisor {
    fn signal(&self, signal: i32, target: SignalTarget) {
        send_signal(&self.channel, MAIN, signal, target);
    }

    /// A jail can stop us, and can wake itself.
    fn before_suspend(&mut self) -> rustix::io::Result<Option<Child>> {
        self.monitor.as_mut().map(Monitor::fork_substitute).transpose()
    }
}

/// Random, and so unique on the host.
pub(crate) fn new_id() -> Result<String> {
    let mut random = [0; 8];
    rustix::rand::getrandom(&mut random[2..], rustix::rand::GetRandomFlags::INSECURE).cannot("get random bytes")?;
    Ok(format!("{:012x}", u64::from_be_bytes(random)))
}
