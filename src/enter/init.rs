//! The jail's init: reaps, passes signals on, and takes every process along when it ends.

use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result, retry_on_intr};
use rustix::process::{self, Pid, WaitOptions};

use super::channel::{Channel, Message, SignalTarget};
use super::counters::OwnCounters;
use super::guard::Starter;
use crate::sys::process::ForkedChild;
use crate::sys::signal::{self, Signals};

/// This signal makes the init kill everything. SIGKILL would too, but the kernel would then reap the
/// processes without counting their time. No program uses it, and it counts whoever sends it: one
/// from inside could otherwise swallow ours, since a signal is pending only once.
pub(crate) const END_SIGNAL: process::Signal = process::Signal::STKFLT;

/// To `kill`: every process of this namespace but the init.
const EVERYONE: i32 = -1;

pub(super) struct Init<'a> {
    channel: &'a Channel,
    command: Pid,
    guard: Option<Starter>,
    terminal: Option<OwnedFd>,
    counters: OwnCounters,
    children: Signals,
    end: Signals,
    backstop: Option<Instant>,
}

impl<'a> Init<'a> {
    pub fn new(
        channel: &'a Channel,
        command: Pid,
        guard: Option<Starter>,
        terminal: Option<OwnedFd>,
        counters: OwnCounters,
        backstop: Option<Duration>,
    ) -> Result<Self> {
        channel.send(Message::Started, &[])?;
        let (children, end) = (Signals::catch(&[libc::SIGCHLD])?, Signals::catch(&[END_SIGNAL.as_raw()])?);
        let backstop = backstop.map(|wait| Instant::now() + wait);
        Ok(Self { channel, command, guard, terminal, counters, children, end, backstop })
    }

    /// Returns when the command has ended or the supervisor has gone.
    pub fn serve(mut self, copy: &ForkedChild) -> Result<()> {
        loop {
            let guard_due = self.guard.as_ref().and_then(|starter| starter.due);
            let left =
                self.backstop.into_iter().chain(guard_due).min().map(|at| at.saturating_duration_since(Instant::now()));
            let left = left.and_then(|left| Timespec::try_from(left).ok());
            let first_call = self.guard.as_ref().and_then(Starter::first_call);
            let inputs =
                [self.channel.as_fd(), self.children.as_fd(), self.end.as_fd(), first_call.unwrap_or(self.end.as_fd())];
            let mut fds = inputs.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            retry_on_intr(|| rustix::event::poll(&mut fds, left.as_ref()))?;
            if let Some((starter, due)) = self.guard.as_mut().zip(guard_due)
                && (fds[3].revents().contains(PollFlags::IN) || due <= Instant::now())
            {
                starter.start(copy)?;
            }
            if !fds[0].revents().is_empty() {
                match self.channel.receive()? {
                    Some((Message::Signal(number, whom), _)) => self.pass_on(number, whom),
                    Some((Message::Measure, [Some(asker), ..])) => self.answer(&Channel::from(asker)),
                    _ => return Ok(()),
                }
            }
            self.children.take();
            if self.end.take().is_some() || self.backstop.take_if(|at| *at <= Instant::now()).is_some() {
                self.pass_on(libc::SIGKILL, SignalTarget::Everyone);
            }
            if let Some(status) = self.reap()? {
                self.pass_on(libc::SIGKILL, SignalTarget::Everyone);
                while process::wait(WaitOptions::empty()).is_ok() {}
                if let Some(starter) = &self.guard {
                    starter.guard.finish();
                }
                self.channel.send(Message::Ended(status), &[])?;
                // The supervisor finds this once we have gone, and can do without it.
                let _ = self.channel.send(Message::Counters(self.counters.read()), &[]);
                return Ok(());
            }
        }
    }

    /// The command's wait status, once it has ended.
    fn reap(&self) -> Result<Option<i32>> {
        while let Some((pid, status)) = process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)? {
            match pid == self.command {
                // Only a terminal has job control, and so only then does anyone need to know.
                true if status.stopped() && self.terminal.is_some() => self.tell(Message::Stopped)?,
                true if !status.stopped() => return Ok(Some(status.as_raw())),
                _ => {}
            }
        }
        Ok(None)
    }

    /// Sends what the supervisor's monitor cannot get by itself. That asks again if this fails.
    fn answer(&self, asker: &Channel) {
        if let Ok(root) = rustix::fs::open(c"/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) {
            let _ = asker.send(Message::Counters(self.counters.read()), &[root.as_fd()]);
        }
    }

    /// For news that a stopped supervisor can do without.
    fn tell(&self, message: Message) -> Result<()> {
        self.channel.send(message, &[]).or_else(|errno| if errno == Errno::AGAIN { Ok(()) } else { Err(errno) })
    }

    fn pass_on(&self, number: i32, whom: SignalTarget) {
        let command = self.command.as_raw_nonzero().get();
        let target = match (whom, &self.terminal) {
            (SignalTarget::Command, _) => command,
            (SignalTarget::Everyone, _) => EVERYONE,
            (SignalTarget::Foreground, Some(terminal)) => {
                -rustix::termios::tcgetpgrp(terminal).map_or(command, |group| group.as_raw_nonzero().get())
            }
            // With no terminal the command stays in our process group, unless it has made its own.
            (SignalTarget::Foreground, None) => match process::getpgid(Some(self.command)) {
                Ok(group) if !group.is_init() => -group.as_raw_nonzero().get(),
                _ => 0,
            },
        };
        // It fails only if nobody is left to get it.
        let _ = signal::send(target, number);
    }
}
