//! The init's start and its loop.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, Signal};
use rustix::thread::{CapabilitySet, UnshareFlags};

use super::commands::{Commands, RunningCommand, signal_whole_jail};
use super::fds::InitFds;
use super::guard::GuardStarter;
use super::program::{ProcessSetup, Program};
use super::spawner;
use crate::sandbox::capabilities;
use crate::sandbox::counters::OwnCounters;
use crate::sandbox::guard::Guard;
use crate::sandbox::protocol::{During, END_SIGNAL, FromInit, MAIN, Measurement, Stage, StepResult, ToInit};
use crate::sandbox::seccomp::guard_filter;
use crate::sandbox::spec::{CommandSpec, InitMode, Spec};
use crate::sandbox::stdio::{Streams, standard_streams};
use crate::sys::descriptors;
use crate::sys::process::{ChildExit, ForkedChild, wait};
use crate::sys::seccomp::{self, Instruction};
use crate::sys::signal::{self, Signals};
use crate::util::poller::Poller;
use crate::util::seqpacket::SeqPacket;

/// How often a jail that is being stopped looks whether its last command has been reported.
const STOP_INTERVAL: Duration = Duration::from_millis(10);

pub(crate) struct InitSetup<'a> {
    pub spec: &'a Spec,
    pub channel: Arc<SeqPacket>,
    pub guard_channel: Option<SeqPacket>,
    pub requests: Option<SeqPacket>,
    pub fds: &'a InitFds<'a>,
}

/// What the child has made for the init.
pub(crate) struct InitInputs {
    pub proc: Option<OwnedFd>,
    pub counters: OwnCounters,
    /// With a guard, the one that it answers.
    pub filter: Vec<Instruction>,
    /// The files on which it holds a lock.
    pub locks: Vec<OwnedFd>,
}

struct Init<'a> {
    forked: &'a ForkedChild,
    spec: &'a Spec,
    commands: Arc<Commands>,
    guard: Option<GuardStarter>,
    counters: OwnCounters,
    locks: Vec<OwnedFd>,
    has_supervisor: bool,
    /// It ends as soon as no process is left.
    is_stopping: bool,
}

enum InitToken {
    Supervisor,
    Signals,
    FirstCall,
}

impl InitSetup<'_> {
    pub fn run(self, forked: &ForkedChild, inputs: InitInputs) -> StepResult<()> {
        let Self { spec, channel, guard_channel, requests, fds } = self;
        let InitInputs { proc, counters, filter, locks } = inputs;
        // We need to hear of our children, and the Rust runtime ignores SIGPIPE for itself.
        signal::reset(libc::SIGCHLD);
        signal::reset(libc::SIGPIPE);
        if let (InitMode::None, Some(command)) = (spec.init, &spec.command) {
            return become_command(forked, spec, command, fds.sync);
        }
        let mut guard = None;
        if let Some(guard_spec) = &spec.guard {
            let (proc, reports) = proc.as_ref().zip(guard_channel).ok_or(Errno::BADF).during(Stage::Spawn)?;
            let proc = rustix::io::fcntl_dupfd_cloexec(proc, 3).during(Stage::Spawn)?;
            guard = Some(Guard::new(guard_spec, proc, reports).during(Stage::Spawn)?);
        }
        let commands = Arc::new(Commands { channel, proc, guard, running: Mutex::default(), is_closed: false.into() });
        let (guard, is_stopping) = (guard.map(GuardStarter::new), spec.init == InitMode::UntilLastProcessEnds);
        let mut init = Init { forked, spec, commands, guard, counters, locks, has_supervisor: true, is_stopping };
        if let Some(command) = &spec.command {
            init.start_main(command, fds, &filter)?;
        } else if let Some(requests) = requests {
            init.start_spawner(requests, filter)?;
        }
        init.serve().during(Stage::Spawn)
    }
}

fn become_command(
    forked: &ForkedChild,
    spec: &Spec,
    command: &CommandSpec,
    sync: Option<BorrowedFd>,
) -> StepResult<()> {
    if let Some(sync) = sync {
        rustix::io::fcntl_setfd(sync, rustix::io::FdFlags::empty()).during(Stage::Descriptors)?;
    }
    let setup = ProcessSetup { filters: &spec.options.filters, ..ProcessSetup::default() };
    Program::new(command, &spec.environment)?.exec(forked, &setup).map(|never| match never {})
}

impl Init<'_> {
    fn start_main(&mut self, command: &CommandSpec, fds: &InitFds, filter: &[Instruction]) -> StepResult<()> {
        let (spec, forked) = (self.spec, self.forked);
        if let Some(guard) = self.guard.as_mut().filter(|_| spec.guard.as_ref().is_some_and(|guard| guard.starts_first))
        {
            guard.start(forked, false).during(Stage::Spawn)?;
        }
        let terminal_spec = fds.streams.and_then(Streams::terminal);
        let (mut master, mut slave) = (None, None);
        if let Some(terminal) = &terminal_spec {
            let sides = terminal.open().during(Stage::Terminal)?;
            rustix::process::ioctl_tiocsctty(&sides.1).during(Stage::Terminal)?;
            (master, slave) = (Some(sides.0), Some(sides.1));
        }
        let running = self.commands.add(RunningCommand::new(MAIN, slave));
        let terminal = running.terminal.as_ref();
        let mut descriptors: Option<Vec<BorrowedFd>> = None;
        if let Some(streams) = fds.streams {
            let streams =
                standard_streams(streams.inside(), terminal_spec.as_ref().zip(terminal)).during(Stage::Descriptors)?;
            descriptors = Some(streams.into_iter().chain(fds.passed.iter().map(AsFd::as_fd)).collect());
        }
        let setup = ProcessSetup {
            guard: self.commands.guard.map(|guard| (guard, filter)),
            terminal,
            descriptors: descriptors.as_deref(),
            dies_with_parent: spec.options.dies_with_parent && !spec.namespaces.contains(UnshareFlags::NEWPID),
            filters: &spec.options.filters,
            ..ProcessSetup::default()
        };
        let program = Program::new(command, &spec.environment)?;
        self.commands.spawn(forked, &running, (&program, &setup), &mut program.new_stack())?;
        self.close_descriptors_of_main(fds).during(Stage::Descriptors)?;
        if self.guard.is_none() {
            capabilities::keep_only(CapabilitySet::empty()).during(Stage::Capabilities)?;
        }
        // It fails only if the supervisor has gone, which the loop is about to see.
        let _ = self.commands.channel.send(&FromInit::Started(MAIN), master.iter().chain(terminal).map(AsFd::as_fd));
        Ok(())
    }

    /// Only the command decides when they close.
    fn close_descriptors_of_main(&self, fds: &InitFds) -> Result<()> {
        if let Some(streams) = fds.streams {
            descriptors::close(self.forked, streams.inside().iter().chain(fds.passed).map(AsRawFd::as_raw_fd));
            return Ok(());
        }
        let own = self.locks.iter().chain(&self.counters.file).map(AsFd::as_fd).chain([self.commands.channel.as_fd()]);
        descriptors::close_all_but(self.forked, own.chain(fds.sync))
    }

    fn start_spawner(&mut self, requests: SeqPacket, filter: Vec<Instruction>) -> StepResult<()> {
        // What the caller of the start ignores is of no concern to later commands.
        (1..=libc::SIGRTMAX()).for_each(signal::reset);
        spawner::start(self.forked, self.spec, self.commands.clone(), requests, filter)?;
        if let Some(guard) = &mut self.guard {
            seccomp::install(&guard_filter()).during(Stage::Seccomp)?;
            guard.start(self.forked, true).during(Stage::Spawn)?;
        }
        self.commands.channel.send(&FromInit::Started(MAIN), None).during(Stage::Spawn)
    }

    fn serve(&mut self) -> Result<()> {
        let signals = Signals::catch(&[libc::SIGCHLD, END_SIGNAL.as_raw()])?;
        // In case the supervisor is stopped.
        let limits = &self.spec.limits;
        let backstop = limits.timeout.map(|timeout| Instant::now() + timeout + limits.grace + Duration::from_secs(1));
        // The guard's filter hangs up as its last process begins to exit, well before that can be reaped.
        let mut filter_has_hung_up = false;
        loop {
            let (mut poller, first_call) = (Poller::new(), self.guard.as_ref().and_then(GuardStarter::first_call));
            if let Some(calls) = first_call.as_ref().filter(|_| !filter_has_hung_up) {
                poller.add(InitToken::FirstCall, calls, PollFlags::IN);
            }
            if self.has_supervisor {
                poller.add(InitToken::Supervisor, &self.commands.channel, PollFlags::IN);
            }
            poller.add(InitToken::Signals, &signals, PollFlags::IN);
            let guard_due = self.guard.as_ref().and_then(|guard| guard.due);
            poller.wake_at(guard_due);
            poller.wake_at(backstop);
            if self.is_stopping && self.spec.init == InitMode::UntilStopped {
                poller.wake_within(Some(STOP_INTERVAL));
            }
            let ready = poller.wait()?;
            let mut needs_guard = guard_due.is_some_and(|due| due <= Instant::now());
            let mut must_end = backstop.is_some_and(|backstop| backstop <= Instant::now());
            for (token, events) in ready {
                match token {
                    InitToken::FirstCall => {
                        needs_guard |= events.contains(PollFlags::IN);
                        filter_has_hung_up = events.contains(PollFlags::HUP);
                    }
                    InitToken::Supervisor => self.receive(),
                    InitToken::Signals => must_end |= signals.take() == Some(END_SIGNAL.as_raw()),
                }
            }
            if must_end && self.spec.init != InitMode::UntilLastProcessEnds {
                return self.end(None);
            }
            if !self.has_supervisor && self.spec.init != InitMode::UntilLastProcessEnds {
                return Ok(());
            }
            if let Some(guard) = self.guard.as_mut().filter(|_| needs_guard) {
                guard.start(self.forked, false)?;
            }
            loop {
                match wait(None, libc::WNOHANG | libc::WUNTRACED) {
                    Ok(Some(exit)) if self.ends_jail(&exit) => return self.end(Some(exit)),
                    Ok(Some(exit)) => self.report(&exit),
                    Err(Errno::CHILD) if self.is_stopping && self.commands.is_empty() => return self.end(None),
                    Err(Errno::CHILD) => break self.commands.close_records_if_idle(),
                    Ok(None) => break,
                    Err(errno) => return Err(errno),
                }
            }
        }
    }

    fn receive(&mut self) {
        match self.commands.channel.receive() {
            Some((ToInit::Signal(id, signal, target), _)) => self.commands.signal(id, signal, target),
            Some((ToInit::Terminate(id), _)) => {
                if id == MAIN {
                    self.is_stopping = true;
                    self.commands.is_closed.store(true, SeqCst);
                }
                self.commands.terminate(id);
            }
            Some((ToInit::KillSession(session), _)) => self.commands.kill_session(session),
            Some((ToInit::Measure, Some(asker))) => self.measure(&asker.into()),
            Some((ToInit::ChangeRules, supervisor)) => {
                if let Some((guard, supervisor)) = self.commands.guard.zip(supervisor) {
                    guard.change_rules(supervisor.into());
                }
            }
            _ => self.has_supervisor = false,
        }
    }

    /// Sends what the supervisor's monitor cannot get by itself. That asks again if this fails.
    fn measure(&self, asker: &SeqPacket) {
        if let Ok(root) = rustix::fs::open(c"/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) {
            let measurement = Measurement { counters: self.counters.read(), leaders: self.commands.leaders() };
            let _ = asker.send(&measurement, [&root].into_iter().chain(&self.commands.proc).map(AsFd::as_fd));
        }
    }

    fn ends_jail(&self, exit: &ChildExit) -> bool {
        self.spec.init == InitMode::UntilCommandEnds
            && !libc::WIFSTOPPED(exit.status)
            && self.commands.with_pid(exit.pid).is_some()
    }

    fn report(&self, exit: &ChildExit) {
        let command = self.commands.with_pid(exit.pid);
        if libc::WIFSTOPPED(exit.status) && self.is_ours(exit.pid, command.as_deref()) {
            let _ = rustix::process::kill_process(exit.pid, Signal::CONT);
            return;
        }
        let Some(command) = command else { return };
        let is_leader = command.leader() == Some(exit.pid);
        if !libc::WIFSTOPPED(exit.status) {
            let Some(exit) = (if is_leader { command.exit.get() } else { Some(exit) }) else { return };
            if let Some(guard) = self.commands.guard {
                guard.settle_closed_drafts();
                guard.name_discarded();
            }
            self.commands.finish(&command, exit.status, exit.usage);
        } else if command.terminal.is_some() {
            // Only a terminal has job control. A stopped supervisor can do without this.
            let _ = self.commands.channel.try_send(&FromInit::Stopped(command.id), &[]);
        }
    }

    /// Whether a process is a session leader of ours, or has yet to execute its command. Others wait for both.
    fn is_ours(&self, pid: Pid, command: Option<&RunningCommand>) -> bool {
        match command {
            _ if self.spec.init != InitMode::UntilStopped => false,
            Some(command) => command.leader() == Some(pid) || !command.has_executed.load(SeqCst),
            None => rustix::process::getsid(Some(pid)).is_ok_and(Pid::is_init),
        }
    }

    /// Kills and reaps every process. The `main` command is reported after that.
    fn end(&self, mut main: Option<ChildExit>) -> Result<()> {
        self.commands.is_closed.store(true, SeqCst);
        signal_whole_jail(libc::SIGKILL);
        while let Ok(Some(exit)) = wait(None, 0) {
            if main.is_none() && self.ends_jail(&exit) {
                main = Some(exit);
            }
        }
        match (main, self.commands.guard) {
            (Some(exit), _) => self.report(&exit),
            (None, Some(guard)) => guard.settle_closed_drafts(),
            (None, None) => {}
        }
        // The supervisor finds this once we have gone, and can do without it.
        let _ = self.commands.channel.try_send(&FromInit::Counters(self.counters.read()), &[]);
        Ok(())
    }
}
