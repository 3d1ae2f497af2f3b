//! Keeps a command's streams flowing. For a caller in front of the command it also does job control: it
//! passes signals on, and stops when the command does.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Weak;
use std::time::Duration;

use libc::{
    SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU, SIGUSR1, SIGUSR2, SIGWINCH,
};
use rustix::event::PollFlags;
use rustix::io::{Errno, Result};

use super::relay::{Relay, Side};
use super::terminal::Terminal;
use crate::error::Context;
use crate::sandbox::protocol::SignalTarget;
use crate::sys::process::Child;
use crate::sys::signal::{self, Signals};
use crate::util::poller::Poller;

/// The signals that a caller in front catches.
const FORWARDED: [i32; 12] =
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGTSTP, SIGCONT, SIGTTIN, SIGTTOU];
/// How many writes empty the jail's terminal.
const MAX_TERMINAL_WRITES: usize = 64;
/// How long a reader may pause, after the time limit.
const READER_TIMEOUT: Duration = Duration::from_millis(250);

pub(crate) fn catch_signals_if(in_front: bool) -> crate::error::Result<Option<Signals>> {
    if in_front { Signals::catch(&FORWARDED).map(Some).cannot("catch signals") } else { Ok(None) }
}

/// The way to a running command.
pub(crate) trait CommandControl {
    fn signal(&self, signal: i32, target: SignalTarget);

    /// This process is about to stop. Returns one that works in its place until it goes on.
    fn before_suspend(&mut self) -> Result<Option<Child>> {
        Ok(None)
    }
}

#[derive(Default)]
pub(crate) struct Attachment {
    pub(super) relays: Vec<Relay>,
    pub(super) terminal: Option<Terminal>,
    pub(super) signals: Option<Signals>,
}

#[derive(Clone, Copy)]
pub(crate) enum StdioToken {
    Keyboard,
    Relay(usize, Side),
    Signals,
}

impl Attachment {
    /// The master side of the command's terminal.
    pub fn master(&self) -> Weak<OwnedFd> {
        self.terminal.as_ref().map_or_else(Weak::new, Terminal::master)
    }

    pub fn is_in_front(&self) -> bool {
        self.signals.is_some()
    }

    /// Call it before each round of `watch`. Returns how soon to call it again.
    pub fn tick(&mut self) -> Option<Duration> {
        self.terminal.as_mut().and_then(Terminal::adjust)
    }

    pub fn watch<'a, T: From<StdioToken>>(&'a self, poller: &mut Poller<'a, T>) {
        if let Some((fd, interest)) = self.terminal.as_ref().and_then(Terminal::interest) {
            poller.add(StdioToken::Keyboard, fd, interest);
        }
        for (index, relay) in self.relays.iter().enumerate() {
            relay.watch(poller, |side| StdioToken::Relay(index, side));
        }
        if let Some(signals) = &self.signals {
            poller.add(StdioToken::Signals, signals, PollFlags::IN);
        }
    }

    pub fn handle(&mut self, token: StdioToken, events: PollFlags, command: &mut impl CommandControl) -> Result<()> {
        match token {
            StdioToken::Keyboard => {
                if self.terminal.as_mut().is_some_and(|terminal| terminal.advance(events)) {
                    command.signal(SIGHUP, SignalTarget::Foreground);
                }
            }
            StdioToken::Relay(index, side) => self.relays[index].advance(side, events),
            StdioToken::Signals => {
                if let Some(signal) = self.signals.as_ref().and_then(Signals::take) {
                    self.forward(signal, command)?;
                }
            }
        }
        Ok(())
    }

    fn forward(&mut self, signal: i32, command: &mut impl CommandControl) -> Result<()> {
        match (signal, &mut self.terminal) {
            (SIGTTIN | SIGTTOU, _) => {}
            (SIGWINCH, Some(terminal)) => terminal.resize(),
            (SIGTSTP, _) => {
                // The command is in another session, where nothing could take SIGTSTP as a job does.
                command.signal(SIGSTOP, SignalTarget::Everyone);
                self.suspend(rustix::process::getpid().as_raw_pid(), command)?;
                command.signal(SIGCONT, SignalTarget::Everyone);
            }
            (SIGCONT, _) => {
                // After SIGSTOP the shell has had the terminal, and left its own modes on it.
                self.restore_terminal();
                command.signal(signal, SignalTarget::Foreground);
            }
            // A key press reaches a whole job, and a shell script counts on that.
            (SIGINT | SIGQUIT | SIGWINCH, _) => command.signal(signal, SignalTarget::Foreground),
            _ => command.signal(signal, SignalTarget::Command),
        }
        Ok(())
    }

    /// Ctrl-Z stopped the command on its own terminal, so the caller's job stops with it.
    pub fn follow_stop(&mut self, command: &mut impl CommandControl) -> Result<()> {
        if self.signals.is_some() && self.terminal.as_ref().is_some_and(Terminal::is_raw) {
            self.drain(MAX_TERMINAL_WRITES, false, None)?;
            self.suspend(0, command)?;
            command.signal(SIGCONT, SignalTarget::Foreground);
        }
        Ok(())
    }

    /// Stops `target`, which includes this process, and returns when that goes on.
    fn suspend(&mut self, target: i32, command: &mut impl CommandControl) -> Result<()> {
        self.restore_terminal();
        let _substitute = command.before_suspend()?;
        signal::send(target, SIGTSTP)?;
        signal::let_through(SIGTSTP)
    }

    fn restore_terminal(&mut self) {
        if let Some(terminal) = &mut self.terminal {
            terminal.restore();
        }
    }

    /// Whether the command wrote more to a file than the disk limit.
    pub fn has_overflowed(&self) -> bool {
        self.relays.iter().any(Relay::has_overflowed)
    }

    /// Passes on what the command has written. A signal to end cuts that short, as it would a command that
    /// waits for its reader. So does a reader that takes nothing, once the command `is_timed_out`.
    pub fn flush(&mut self, is_timed_out: bool) -> Result<()> {
        self.relays.iter_mut().for_each(Relay::limit_to_what_is_written);
        self.drain(usize::MAX, true, is_timed_out.then_some(READER_TIMEOUT))
    }

    fn drain(&mut self, rounds: usize, is_interruptible: bool, timeout: Option<Duration>) -> Result<()> {
        for _ in 0..rounds {
            let waiting: Vec<usize> = (0..self.relays.len()).filter(|index| self.relays[*index].has_more()).collect();
            if waiting.is_empty() {
                break;
            }
            let mut poller = Poller::new();
            for index in waiting {
                self.relays[index].watch(&mut poller, |side| StdioToken::Relay(index, side));
            }
            if let Some(signals) = self.signals.as_ref().filter(|_| is_interruptible) {
                poller.add(StdioToken::Signals, signals, PollFlags::IN);
            }
            poller.wake_within(timeout);
            let ready = poller.wait()?;
            if ready.is_empty() {
                break;
            }
            let is_stuck = ready.len() == 1;
            for (token, events) in ready {
                if let StdioToken::Relay(index, side) = token {
                    self.relays[index].advance(side, events);
                } else if is_stuck
                    && matches!(
                        self.signals.as_ref().and_then(Signals::take),
                        Some(SIGHUP | SIGINT | SIGQUIT | SIGTERM)
                    )
                {
                    return Err(Errno::INTR);
                }
            }
        }
        Ok(())
    }

    /// After `flush`: where a process in the background may still write.
    pub fn open_outputs(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.relays.iter().filter_map(Relay::open_source)
    }

    /// An error means that bytes were lost, which the command could not know.
    pub fn finish(self) -> crate::error::Result<()> {
        self.relays.into_iter().try_for_each(Relay::finish)
    }
}
