//! A running jail, and the loop that serves it until it ends.

use std::marker::PhantomData;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use libc::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::termios::Winsize;

use super::audit::Audit;
use super::guard_link::GuardLink;
use super::keeper::{Keeper, Order};
use super::monitor::Monitor;
use super::registry::Registration;
use super::relay::Relay;
use super::report::{Enforced, Report};
use super::service::Notifier;
use super::terminal::Terminal;
use super::unguarded::Missing;
use crate::enter::{Channel, END_SIGNAL, IoCounters, Message, SignalTarget};
use crate::error::{Context, Result};
use crate::gateway::Gateway;
use crate::sandbox::cgroup::Cgroup;
use crate::sys::descriptors::becomes_readable;
use crate::sys::process::{Child, Usage, shed_code};
use crate::sys::signal::Signals;

/// A jail that has run this long is likely to stay.
const SETTLED: Duration = Duration::from_millis(50);

/// A jail whose command has started. Dropping it kills every process in it.
///
/// It stays on the thread that started it, because the kernel ends it with that thread.
pub struct Jail {
    // In the order of dropping: the processes go before their cgroup.
    pub(super) init: Child,
    pub(super) cgroup: Cgroup,
    pub(super) channel: Arc<Channel>,
    pub(super) signals: Option<Signals>,
    pub(super) registration: Option<Registration>,
    pub(super) relays: Vec<Relay>,
    pub(super) terminal: Option<Terminal>,
    pub(super) gateway: Gateway,
    pub(super) notifier: Option<Notifier>,
    pub(super) guard: GuardLink,
    pub(super) missing: Missing,
    pub(super) keeper: Keeper,
    pub(super) monitor: Monitor,
    pub(super) audit: Arc<Audit>,
    pub(super) started: Instant,
    pub(super) revision: String,
    pub(super) enforced: Enforced,
    pub(super) on_this_thread: PhantomData<*const ()>,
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
        self.send(Message::Signal(signal, SignalTarget::Command));
    }

    /// Kills every process of the jail.
    pub fn kill(&self) {
        self.send(Message::Signal(libc::SIGKILL, SignalTarget::Everyone));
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
    pub fn remote(&self) -> Remote {
        Remote {
            channel: Arc::downgrade(&self.channel),
            master: self.terminal.as_ref().map_or_else(Weak::new, Terminal::master),
        }
    }

    /// Serves the jail until its command ends. By then no process of it is left.
    pub fn wait(mut self) -> Result<Report> {
        // With no status, the init was killed, and the command with it.
        let status = self.serve().cannot("supervise the jail")?.unwrap_or(libc::SIGKILL);
        let (wall, mut counters) = (self.started.elapsed(), self.cgroup.counters());
        let usage = self.init.wait().cannot("wait for the jail")?;
        self.notifier.iter().for_each(Notifier::pass_on);
        self.guard.finish(&self.audit);
        self.missing.name_those_that_appeared(&self.audit);
        // Before the output, whose reader may take any time.
        self.keeper.last_round(status);
        self.drain(true).cannot("pass the last output on")?;
        self.keeper.relayed(&self.relays);
        let kills = self.monitor.finish(self.last_counters(&usage));
        counters.oom_kills += kills.for_memory;
        let stopped_by = self.keeper.finish(&self.audit, status, kills.for_disk);
        self.gateway.finish();
        let report = Report::new(status, stopped_by, wall, usage, counters, self.revision, self.enforced);
        self.audit.ended(&report)?;
        self.relays.into_iter().try_for_each(Relay::finish)?;
        Ok(report)
    }

    /// What all of the jail's processes wrote. An init that was killed has not said.
    fn last_counters(&self, usage: &Usage) -> IoCounters {
        if becomes_readable(&*self.channel, Duration::ZERO)
            && let Ok(Some((Message::Counters(counters), _))) = self.channel.receive()
        {
            return counters;
        }
        IoCounters { dirtied: usage.written_bytes, ..IoCounters::default() }
    }

    /// Returns the command's wait status.
    fn serve(&mut self) -> rustix::io::Result<Option<i32>> {
        let mut is_new = self.signals.is_some();
        loop {
            // A supervisor that stays needs little of the code that started the jail.
            if is_new && self.started.elapsed() >= SETTLED {
                is_new = false;
                shed_code();
            }
            let tick = self.terminal.as_mut().and_then(Terminal::adjust);
            self.monitor.tick(&self.init, &self.channel)?;
            let ticks =
                [tick, self.gateway.tick(), self.monitor.timeout(), self.keeper.timeout(), is_new.then_some(SETTLED)];
            let patience = ticks.into_iter().flatten().min();
            let inputs = [
                Some(self.channel.as_fd()),
                self.registration.as_ref().map(AsFd::as_fd),
                self.signals.as_ref().map(AsFd::as_fd),
                self.notifier.as_ref().map(|notifier| notifier.inside.as_fd()),
                self.guard.fd(),
            ];
            let keys = self.terminal.as_ref().and_then(Terminal::interest);
            let has_keys = keys.is_some();
            let fds = inputs.iter().flatten().map(|fd| PollFd::new(fd, PollFlags::IN)).chain(keys);
            let fds = fds.chain(self.relays.iter().flat_map(Relay::interests)).chain(self.gateway.interests());
            let mut happened = poll(fds.collect(), patience)?;
            let mut next = || happened.next().unwrap_or(PollFlags::empty());
            let [message, visitor, signal, notification, report] = inputs.map(|fd| fd.is_some() && !next().is_empty());

            if has_keys && self.terminal.as_mut().is_some_and(|terminal| terminal.advance(next())) {
                self.send(SIGHUP, SignalTarget::Foreground);
            }
            self.relays.iter_mut().for_each(|relay| relay.advance(&mut happened));
            self.gateway.advance(&mut happened);
            self.notifier.iter().filter(|_| notification).for_each(Notifier::pass_on);
            if report {
                self.guard.receive(&self.audit);
            }
            self.registration.iter().filter(|_| visitor).for_each(|registration| registration.answer(&self.init.pidfd));
            if let Some(signal) = self.signals.as_ref().filter(|_| signal).and_then(Signals::take) {
                self.forward(signal)?;
            }
            match message.then(|| self.channel.receive()).transpose()? {
                Some(Some((Message::Ended(status), _))) => return Ok(Some(status)),
                Some(Some((Message::Stopped, _))) => self.follow_stop()?,
                Some(_) => return Ok(None),
                None => {}
            }
            let orders = [self.keeper.relayed(&self.relays), self.keeper.check()];
            orders.iter().flatten().for_each(|order| self.obey(order));
        }
    }

    pub(super) fn send(&self, signal: i32, whom: SignalTarget) {
        // It fails only if the init has gone, which the loop is about to see.
        let _ = self.channel.send(Message::Signal(signal, whom), &[]);
    }

    pub(super) fn obey(&self, order: &Order) {
        match order {
            Order::Terminate => {
                [SIGTERM, SIGCONT].into_iter().for_each(|signal| self.send(signal, SignalTarget::Everyone))
            }
            Order::Kill => rustix::process::pidfd_send_signal(&self.init.pidfd, END_SIGNAL).unwrap_or_default(),
        }
    }

    /// Passes on what the jail has written: `all` of it, or as much as its terminal holds.
    /// A signal to end cuts that short, as it would a command that waits for its reader.
    pub(super) fn drain(&mut self, all: bool) -> rustix::io::Result<()> {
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
            if received.is_some_and(|signal| [SIGHUP, SIGINT, SIGQUIT, SIGTERM].contains(&signal)) {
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
