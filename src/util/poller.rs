//! One round of `poll`, in which each source is registered under a token.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::{Result, retry_on_intr};

pub struct Poller<'a, T> {
    tokens: Vec<T>,
    fds: Vec<PollFd<'a>>,
    timeout: Option<Duration>,
}

impl<'a, T> Poller<'a, T> {
    pub fn new() -> Self {
        Self { tokens: Vec::new(), fds: Vec::new(), timeout: None }
    }

    pub fn add(&mut self, token: impl Into<T>, fd: &'a impl AsFd, interest: PollFlags) {
        self.tokens.push(token.into());
        self.fds.push(PollFd::new(fd, interest));
    }

    pub fn wake_within(&mut self, timeout: Option<Duration>) {
        self.timeout = self.timeout.into_iter().chain(timeout).min();
    }

    pub fn wake_at(&mut self, time: Option<Instant>) {
        self.wake_within(time.map(|time| time.saturating_duration_since(Instant::now())));
    }

    /// The sources that are ready, in the order in which they were added.
    pub fn wait(mut self) -> Result<Vec<(T, PollFlags)>> {
        let timeout = self.timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        retry_on_intr(|| rustix::event::poll(&mut self.fds, timeout.as_ref()))?;
        let events = self.tokens.into_iter().zip(self.fds.iter().map(PollFd::revents));
        Ok(events.filter(|(_, events)| !events.is_empty()).collect())
    }
}
