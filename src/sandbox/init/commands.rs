//! The commands that run in the jail. The init's threads share this table.

use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use rustix::process::{self, Pid, Signal};

use super::program::{ProcessSetup, Program};
use super::session;
use crate::sandbox::guard::Guard;
use crate::sandbox::protocol::{
    CommandEnd, CommandId, During, FromInit, MAIN, SignalTarget, Stage, StepError, StepResult,
};
use crate::sys::process::{ChildExit, ForkedChild, Usage, spawn};
use crate::sys::signal;
use crate::util::seqpacket::SeqPacket;
use crate::util::sync::lock;

/// One command. Its process writes `pid` and `failure` itself, before its exec.
#[derive(Default)]
pub(super) struct RunningCommand {
    pub id: CommandId,
    pub pid: AtomicI32,
    /// The pid of its session's leader, if that is not the command.
    pub leader: AtomicI32,
    pub failure: OnceLock<StepError>,
    /// How it has ended, if its leader has waited for it.
    pub exit: OnceLock<ChildExit>,
    /// The slave side.
    pub terminal: Option<OwnedFd>,
    pub has_executed: AtomicBool,
    pub is_terminating: AtomicBool,
}

pub(super) struct Commands {
    pub channel: Arc<SeqPacket>,
    /// A `/proc` of the jail's processes.
    pub proc: Option<OwnedFd>,
    pub guard: Option<&'static Guard>,
    pub running: Mutex<BTreeMap<CommandId, Arc<RunningCommand>>>,
    /// The jail is ending, so no command may start.
    pub is_closed: AtomicBool,
}

impl RunningCommand {
    pub fn new(id: CommandId, terminal: Option<OwnedFd>) -> Self {
        Self { id, terminal, ..Self::default() }
    }

    pub fn pid(&self) -> Option<Pid> {
        Pid::from_raw(self.pid.load(SeqCst))
    }

    pub fn leader(&self) -> Option<Pid> {
        Pid::from_raw(self.leader.load(SeqCst))
    }

    /// For one that has a session of its own.
    fn session(&self) -> Option<Pid> {
        self.leader().or(self.pid())
    }
}

impl Commands {
    fn running(&self) -> MutexGuard<'_, BTreeMap<CommandId, Arc<RunningCommand>>> {
        lock(&self.running)
    }

    pub fn add(&self, command: RunningCommand) -> Arc<RunningCommand> {
        self.running().entry(command.id).insert_entry(Arc::new(command)).get().clone()
    }

    pub fn with_pid(&self, pid: Pid) -> Option<Arc<RunningCommand>> {
        self.running().values().find(|command| [command.pid(), command.leader()].contains(&Some(pid))).cloned()
    }

    pub fn is_empty(&self) -> bool {
        self.running().is_empty()
    }

    /// With no process left. No command starts meanwhile.
    pub fn close_records_if_idle(&self) {
        let running = self.running();
        if let Some(guard) = self.guard.filter(|_| running.is_empty()) {
            guard.close_records();
        }
    }

    pub fn leaders(&self) -> Vec<u32> {
        self.running().values().filter_map(|command| Some(command.leader()?.as_raw_pid() as u32)).collect()
    }

    /// Returns once the process has executed `program` or has ended. It allocates nothing.
    pub fn spawn(
        &self,
        forked: &ForkedChild,
        command: &RunningCommand,
        (program, setup): (&Program, &ProcessSetup),
        stack: &mut [MaybeUninit<u8>],
    ) -> StepResult<Pid> {
        let child = spawn(forked, stack, || {
            command.pid.store(process::getpid().as_raw_pid(), SeqCst);
            // A process that was born after the last SIGKILL sees this.
            if self.is_closed.load(SeqCst) {
                let _ = process::kill_process(process::getpid(), Signal::KILL);
            }
            let Err(failure) = program.exec(forked, setup);
            let _ = command.failure.set(failure);
            125
        });
        command.has_executed.store(true, SeqCst);
        command.failure.get().map_or(child.during(Stage::Spawn), |failure| Err(*failure))
    }

    /// Tells the supervisor how a command has ended, unless another thread has.
    pub fn finish(&self, command: &RunningCommand, status: i32, usage: Usage) {
        if self.running().remove(&command.id).is_none() {
            return;
        }
        if command.is_terminating.load(SeqCst) {
            self.signal_all(command, libc::SIGKILL);
        }
        let message = match command.failure.get() {
            Some(failure) => FromInit::Failed(command.id, *failure),
            None => FromInit::Ended(
                command.id,
                CommandEnd { status, usage, session: command.session().map(Pid::as_raw_pid) },
            ),
        };
        // It fails only if the supervisor has gone.
        let _ = self.channel.send(&message, None);
    }

    pub fn terminate(&self, id: CommandId) {
        if let Some(command) = self.running().get(&id) {
            command.is_terminating.store(true, SeqCst);
        }
        for signal in [libc::SIGTERM, libc::SIGCONT] {
            self.signal(id, signal, SignalTarget::Everyone);
        }
    }

    pub fn signal(&self, id: CommandId, signal: i32, target: SignalTarget) {
        if (id, target) == (MAIN, SignalTarget::Everyone) {
            return signal_whole_jail(signal);
        }
        let Some(command) = self.running().get(&id).cloned() else { return };
        let Some(pid) = command.pid() else { return };
        let receiver = match (target, &command.terminal) {
            (SignalTarget::Command, _) => pid.as_raw_pid(),
            (SignalTarget::Everyone, _) => {
                self.signal_all(&command, signal);
                return;
            }
            (SignalTarget::Foreground, Some(_)) if command.leader().is_some() => {
                -self.proc.as_ref().and_then(|proc| session::foreground_group(proc, pid)).unwrap_or(pid).as_raw_pid()
            }
            (SignalTarget::Foreground, Some(terminal)) => {
                -rustix::termios::tcgetpgrp(terminal).unwrap_or(pid).as_raw_pid()
            }
            // The main command stays in our process group, unless it has made its own.
            (SignalTarget::Foreground, None) => match process::getpgid(Some(pid)) {
                Ok(group) if !group.is_init() => -group.as_raw_pid(),
                _ => 0,
            },
        };
        // It fails only if nobody is left to get it.
        let _ = signal::send(receiver, signal);
    }

    /// What is left of a command that has ended.
    pub fn kill_session(&self, session: i32) {
        if let Some((proc, session)) = self.proc.as_ref().zip(Pid::from_raw(session)) {
            session::signal(proc, session, false, libc::SIGKILL);
        }
    }

    /// Returns whether none of its processes was alive.
    pub fn signal_all(&self, command: &RunningCommand, signal: i32) -> bool {
        match (&self.proc, command.session()) {
            (Some(proc), Some(session)) if command.id != MAIN => {
                session::signal(proc, session, command.leader().is_some(), signal)
            }
            _ => true,
        }
    }
}

pub(super) fn signal_whole_jail(signal: i32) {
    // With no pid namespace of our own, this would reach every process of the user.
    if process::getpid().is_init() {
        let _ = signal::send(-1, signal);
    }
}
