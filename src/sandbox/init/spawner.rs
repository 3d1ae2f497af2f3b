//! Starts the commands of a jail that stays.
//!
//! It is a thread of the init, for two reasons. All commands must inherit the one filter that the guard
//! answers. And the jail can stop a process before its exec, which holds up the thread that started it.

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::SendFlags;
use rustix::process::{self, Resource, Rlimit};
use rustix::thread::CapabilitySet;

use super::commands::{Commands, RunningCommand};
use super::program::{ProcessSetup, Program};
use crate::sandbox::capabilities;
use crate::sandbox::protocol::{CommandId, During, FromInit, SpawnRequest, Stage, StepResult};
use crate::sandbox::spec::Spec;
use crate::sandbox::stdio::standard_streams;
use crate::sys::process::{ForkedChild, Usage, raise_descriptor_limit, spawn, spawn_thread, wait};
use crate::sys::seccomp::Instruction;
use crate::util::seqpacket::{SeqPacket, encode};

const STACK: usize = 256 << 10;

struct Spawner {
    forked: ForkedChild,
    commands: Arc<Commands>,
    environment: Vec<(OsString, OsString)>,
    descriptor_limit: Option<Rlimit>,
}

/// Returns once the thread is as confined as a command. `filter` is the guard's.
pub(super) fn start(
    forked: &ForkedChild,
    spec: &Spec,
    commands: Arc<Commands>,
    requests: SeqPacket,
    filter: Vec<Instruction>,
) -> StepResult<()> {
    // Each command on a terminal takes some of the init's descriptors.
    let descriptor_limit = Some(process::getrlimit(Resource::Nofile));
    raise_descriptor_limit().during(Stage::Descriptors)?;
    let spawner =
        Arc::new(Spawner { forked: *forked, commands, environment: spec.environment.clone(), descriptor_limit });
    let (sender, confined) = mpsc::channel();
    let serve = move || {
        let result = spawner.confine(&filter);
        let _ = sender.send(result);
        while let (Ok(()), Some((request, streams))) = (result, requests.receive_all()) {
            spawner.serve(request, streams);
        }
    };
    spawn_thread(STACK, serve).during(Stage::Spawn)?;
    confined.recv().unwrap_or(Err(Errno::PIPE).during(Stage::Spawn))
}

impl Spawner {
    fn confine(&self, filter: &[Instruction]) -> StepResult<()> {
        capabilities::keep_only(CapabilitySet::empty()).during(Stage::Capabilities)?;
        match self.commands.guard {
            Some(guard) => guard.attach(filter).during(Stage::Seccomp),
            None => Ok(()),
        }
    }

    fn serve(self: &Arc<Self>, request: SpawnRequest, streams: Vec<OwnedFd>) {
        if let Some(guard) = self.commands.guard {
            guard.forget_reports();
        }
        let (id, spawner) = (request.id, self.clone());
        let result = if request.terminal.is_some() {
            let run = move || spawner.report(id, spawner.run_on_terminal(&request, streams));
            spawn_thread(STACK, run).during(Stage::Spawn)
        } else {
            self.start(&request, &streams)
        };
        self.report(id, result);
    }

    /// For a command that got no process.
    fn report(&self, id: CommandId, result: StepResult<()>) {
        if let Err(failure) = result {
            let _ = self.commands.channel.send(&FromInit::Failed(id, failure), None);
        }
    }

    fn start(&self, request: &SpawnRequest, streams: &[OwnedFd]) -> StepResult<()> {
        let program = Program::new(&request.command, &self.environment)?;
        let standard = standard_streams(streams, None).during(Stage::Descriptors)?;
        let descriptors = Some(&standard[..]);
        let setup = ProcessSetup {
            new_session: true,
            descriptors,
            descriptor_limit: self.descriptor_limit,
            ..ProcessSetup::default()
        };
        let command = self.commands.add(RunningCommand::new(request.id, None));
        match self.commands.spawn(&self.forked, &command, (&program, &setup), &mut program.new_stack()) {
            Ok(_) if command.pid().is_some() => drop(self.commands.channel.send(&FromInit::Started(request.id), None)),
            result => self.finish_unstarted(&command, result.map(drop)),
        }
        Ok(())
    }

    /// With no error, it was killed before its first step.
    fn finish_unstarted(&self, command: &RunningCommand, result: StepResult<()>) {
        if let Err(failure) = result {
            let _ = command.failure.set(failure);
        }
        self.commands.finish(command, libc::SIGKILL, Usage::default());
    }

    /// Ctrl-Z stops only a job whose parent is in its session. So this thread waits, and shares its memory with a session
    /// leader, which starts the command and waits for it. The leader allocates nothing.
    fn run_on_terminal(&self, request: &SpawnRequest, mut streams: Vec<OwnedFd>) -> StepResult<()> {
        let program = Program::new(&request.command, &self.environment)?;
        let spec = request.terminal.as_ref().ok_or(Errno::NOTTY).during(Stage::Terminal)?;
        let (master, slave) = spec.open().during(Stage::Terminal)?;
        let terminal = rustix::io::fcntl_dupfd_cloexec(&slave, 3).during(Stage::Terminal)?;
        let command = self.commands.add(RunningCommand::new(request.id, Some(terminal)));
        let [started, stopped] =
            [FromInit::Started(request.id), FromInit::Stopped(request.id)].map(|message| encode(&message));
        let (mut stack, channel, mut master) = (program.new_stack(), &self.commands.channel, Some(master));

        let mut lead = || {
            command.leader.store(process::getpid().as_raw_pid(), SeqCst);
            process::setsid().during(Stage::Session)?;
            process::ioctl_tiocsctty(&slave).during(Stage::Terminal)?;
            let standard = standard_streams(&streams, Some((spec, &slave))).during(Stage::Descriptors)?;
            let (descriptors, descriptor_limit) = (Some(&standard[..]), self.descriptor_limit);
            let setup =
                ProcessSetup { terminal: Some(&slave), descriptors, descriptor_limit, ..ProcessSetup::default() };
            let pid = self.commands.spawn(&self.forked, &command, (&program, &setup), &mut stack)?;
            // Only the command decides when they close.
            streams.clear();
            // Only the client may hold the master side, or the terminal would not hang up with it.
            if let Some(master) = master.take() {
                let _ = channel.send_bytes(&started, &[master.as_fd(), slave.as_fd()], SendFlags::empty());
            }
            loop {
                match wait(Some(pid), libc::WUNTRACED).during(Stage::Spawn)? {
                    Some(exit) if !libc::WIFSTOPPED(exit.status) => {
                        // Otherwise our own end would send SIGHUP to what the command left in the background.
                        let _ = rustix::termios::tcsetpgrp(&slave, process::getpid());
                        let _ = command.exit.set(exit);
                        return Ok(());
                    }
                    _ => drop(channel.send_bytes(&stopped, &[], SendFlags::DONTWAIT)),
                }
            }
        };
        let mut ended = None;
        let leader = spawn(&self.forked, &mut Box::new_uninit_slice(STACK), || {
            ended = Some(lead());
            0
        });
        match ended {
            // The init's loop reports it, when it reaps the leader.
            Some(Ok(())) => {}
            Some(Err(failure)) => self.finish_unstarted(&command, Err(failure)),
            None => {
                // The jail has killed the leader. The command's process may still run on this thread's memory.
                while !self.commands.signal_all(&command, libc::SIGKILL) {
                    std::thread::sleep(Duration::from_millis(10));
                }
                self.finish_unstarted(&command, leader.map(drop).during(Stage::Spawn));
            }
        }
        Ok(())
    }
}
