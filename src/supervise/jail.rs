//! A running jail, and the loop that serves it until it ends.

use std::marker::PhantomData;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use libc::{
    SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU, SIGUSR1, SIGUSR2, SIGWINCH,
};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::termios::Winsize;

use super::audit::Audit;
use super::registry::Registration;
use super::relay::Relay;
use super::report::{Enforced, Report};
use super::terminal::Terminal;
use crate::cgroup::Cgroup;
use crate::enter::{Channel, END_SIGNAL, Message, Whom};
use crate::error::{Context, Result};
use crate::gateway::Gateway;
use crate::plan::GRACE;
use crate::sys::process::Child;
use crate::sys::signal::{self, Signals};

/// The signals that a supervisor in front catches.
pub(super) const FORWARDED: [i32; 12] =
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGTSTP, SIGCONT, SIGTTIN, SIGTTOU];

/// What a start has made. The order is that of dropping: the processes go before their cgroup.
pub(super) struct Parts {
    pub init: Child,
    pub cgroup: Cgroup,
    pub channel: Channel,
    pub signals: Option<Signals>,
    pub registration: Registration,
    pub relays: Vec<Relay>,
    pub terminal: Option<Terminal>,
    pub gateway: Gateway,
}

/// A jail whose command has started. Dropping it kills every process in it.
///
/// It stays on the thread that started it, because the kernel ends it with that thread.
pub struct Jail {
    init: Child,
    cgroup: Cgroup,
    channel: Arc<Channel>,
    signals: Option<Signals>,
    registration: Registration,
    relays: Vec<Relay>,
    terminal: Option<Terminal>,
    gateway: Gateway,
    audit: Arc<Audit>,
    started: Instant,
    deadline: Option<Instant>,
    timed_out: bool,
    revision: String,
    enforced: Enforced,
    _on_this_thread: PhantomData<*const ()>,
}

/// Acts on a jail from any thread. Once the jail has ended, it does nothing.
#[derive(Debug, Clone)]
pub struct Remote {
    channel: Weak<Channel>,
    master: Weak<OwnedFd>,
}

impl Remote {
    /// Sends a signal to the command.
    pub fn signal(&self, signal: i32) {
        self.send(Message::Signal(signal, Whom::Command));
    }

    /// Kills every process of the jail.
    pub fn kill(&self) {
        self.send(Message::Signal(libc::SIGKILL, Whom::Everyone));
    }

    /// Resizes the jail's terminal, if it has one.
    pub fn resize(&self, rows: u16, columns: u16) {
        let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        let _ = self.master.upgrade().map(|master| rustix::termios::tcsetwinsize(&*master, size));
    }

    fn send(&self, message: Message) {
        let _ = self.channel.upgrade().map(|channel| channel.send(message, &[]));
    }
}

impl Jail {
    pub(super) fn new(
        parts: Parts,
        audit: Arc<Audit>,
        started: Instant,
        deadline: Option<Instant>,
        revision: String,
        enforced: Enforced,
    ) -> Self {
        let Parts { init, cgroup, channel, signals, registration, relays, terminal, gateway } = parts;
        let channel = Arc::new(channel);
        Self {
            init,
            cgroup,
            channel,
            signals,
            registration,
            relays,
            terminal,
            gateway,
            audit,
            started,
            deadline,
            timed_out: false,
            revision,
            enforced,
            _on_this_thread: PhantomData,
        }
    }

    pub fn remote(&self) -> Remote {
        Remote {
            channel: Arc::downgrade(&self.channel),
            master: self.terminal.as_ref().map_or_else(Weak::new, Terminal::master),
        }
    }

    /// Serves the jail until its command ends. By then no process of it is left.
    pub fn wait(mut self) -> Result<Report> {
        let status = self.serve().cannot("supervise the jail")?;
        let (wall, counters) = (self.started.elapsed(), self.cgroup.counters());
        let usage = self.init.wait().cannot("wait for the jail")?;
        let status = status.unwrap_or(libc::SIGKILL);
        // If we were stopped at the deadline, the init kept it.
        let timed_out = self.timed_out
            || status == libc::SIGKILL && self.deadline.is_some_and(|deadline| deadline <= Instant::now());
        self.drain(true).cannot("pass the last output on")?;
        self.gateway.finish();
        let report = Report::new(status, timed_out, wall, usage, counters, self.revision, self.enforced);
        self.audit.ended(&report)?;
        self.relays.into_iter().try_for_each(Relay::finish)?;
        Ok(report)
    }

    /// Returns the command's wait status. There is none if the init was killed.
    fn serve(&mut self) -> rustix::io::Result<Option<i32>> {
        loop {
            let tick = self.terminal.as_mut().and_then(Terminal::adjust);
            let left = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let keys = self.terminal.as_ref().and_then(Terminal::interest);
            let has_keys = keys.is_some();
            let mut fds =
                vec![PollFd::new(&*self.channel, PollFlags::IN), PollFd::new(&self.registration, PollFlags::IN)];
            fds.extend(self.signals.iter().map(|signals| PollFd::new(signals, PollFlags::IN)));
            fds.extend(keys.into_iter().chain(self.relays.iter().flat_map(Relay::interests)));
            fds.extend(self.gateway.interests());
            let mut happened = poll(fds, tick.into_iter().chain(left).chain(self.gateway.tick()).min())?;
            let mut next = || happened.next().unwrap_or(PollFlags::empty());
            let (has_message, has_visitor) = (!next().is_empty(), !next().is_empty());
            let has_signal = self.signals.is_some() && !next().is_empty();

            if has_keys && self.terminal.as_mut().is_some_and(|terminal| terminal.advance(next())) {
                self.send(SIGHUP, Whom::Foreground);
            }
            self.relays.iter_mut().for_each(|relay| relay.advance(&mut happened));
            self.gateway.advance(&mut happened);
            if has_visitor {
                self.registration.answer(&self.init.pidfd);
            }
            if let Some(received) = self.signals.as_ref().filter(|_| has_signal).and_then(Signals::take) {
                self.forward(received.signal)?;
            }
            match has_message.then(|| self.channel.receive()).transpose()? {
                Some(Some((Message::Ended(status), _))) => return Ok(Some(status)),
                Some(Some((Message::Stopped, _))) => self.follow_stop()?,
                Some(_) => return Ok(None),
                None => self.keep_deadline(),
            }
        }
    }

    fn send(&self, signal: i32, whom: Whom) {
        // It fails only if the init has gone, which the loop is about to see.
        let _ = self.channel.send(Message::Signal(signal, whom), &[]);
    }

    fn forward(&mut self, signal: i32) -> rustix::io::Result<()> {
        match (signal, &mut self.terminal) {
            (SIGTTIN | SIGTTOU, _) => {}
            (SIGWINCH, Some(terminal)) => terminal.resize(),
            (SIGTSTP, _) => {
                // The jail is a session of its own, where nothing could take SIGTSTP as a job does.
                self.send(SIGSTOP, Whom::Everyone);
                self.suspend(rustix::process::getpid().as_raw_nonzero().get())?;
                self.send(SIGCONT, Whom::Everyone);
            }
            (SIGCONT, terminal) => {
                // After SIGSTOP the shell has had the terminal, and left its own modes on it.
                terminal.iter_mut().for_each(Terminal::restore);
                self.send(signal, Whom::Foreground);
            }
            // A key press reaches a whole job, and a shell script counts on that.
            (SIGINT | SIGQUIT | SIGWINCH, _) => self.send(signal, Whom::Foreground),
            _ => self.send(signal, Whom::Command),
        }
        Ok(())
    }

    /// Ctrl-Z stopped the command on its own terminal, so the caller's job stops with it.
    fn follow_stop(&mut self) -> rustix::io::Result<()> {
        if self.signals.is_some() && self.terminal.as_ref().is_some_and(Terminal::is_raw) {
            self.drain(false)?;
            self.suspend(0)?;
            self.send(SIGCONT, Whom::Foreground);
        }
        Ok(())
    }

    /// Stops `whom`, which includes this process, and returns when that goes on.
    fn suspend(&mut self, whom: i32) -> rustix::io::Result<()> {
        self.terminal.iter_mut().for_each(Terminal::restore);
        signal::send(whom, SIGTSTP)?;
        signal::let_through(SIGTSTP)
    }

    /// At the deadline every process gets SIGTERM, and after the grace period SIGKILL.
    fn keep_deadline(&mut self) {
        let Some(now) = Some(Instant::now()).filter(|now| self.deadline.is_some_and(|deadline| deadline <= *now))
        else {
            return;
        };
        if self.timed_out {
            self.deadline = None;
            let _ = rustix::process::pidfd_send_signal(&self.init.pidfd, END_SIGNAL);
        } else {
            (self.timed_out, self.deadline) = (true, Some(now + GRACE));
            self.send(SIGTERM, Whom::Everyone);
            self.send(SIGCONT, Whom::Everyone);
        }
    }

    /// Passes on what the jail has written: `all` of it, or as much as its terminal holds.
    /// A signal to end cuts that short, as it would a command that waits for its reader.
    fn drain(&mut self, all: bool) -> rustix::io::Result<()> {
        for _ in 0..if all { usize::MAX } else { 64 } {
            let mut waiting: Vec<&mut Relay> =
                self.relays.iter_mut().filter_map(|relay| relay.has_more().then_some(relay)).collect();
            if waiting.is_empty() {
                break;
            }
            let signals = self.signals.iter().filter(|_| all).map(|signals| PollFd::new(signals, PollFlags::IN));
            let mut happened = poll(waiting.iter().flat_map(|relay| relay.interests()).chain(signals).collect(), None)?;
            let stuck = happened.as_slice().iter().take(waiting.len()).all(PollFlags::is_empty);
            waiting.iter_mut().for_each(|relay| relay.advance(&mut happened));
            let received = self.signals.as_ref().filter(|_| stuck).and_then(Signals::take);
            if received.is_some_and(|received| [SIGHUP, SIGINT, SIGQUIT, SIGTERM].contains(&received.signal)) {
                return Err(rustix::io::Errno::INTR);
            }
        }
        Ok(())
    }
}

/// What happened to each of `fds`.
fn poll(mut fds: Vec<PollFd>, wait: Option<Duration>) -> rustix::io::Result<std::vec::IntoIter<PollFlags>> {
    let wait = wait.and_then(|wait| Timespec::try_from(wait).ok());
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, wait.as_ref()))?;
    Ok(fds.iter().map(PollFd::revents).collect::<Vec<_>>().into_iter())
}
