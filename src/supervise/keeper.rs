//! Keeps what the kernel does not: the deadline, the disk limit and the watched paths.

use std::time::{Duration, Instant};

use super::audit::Audit;
use super::disk::Disk;
use super::report::Outcome;
use super::watch::Watch;
use crate::plan::GRACE;
use crate::policy::{Size, Span};
use crate::sys::process::Usage;

/// How often to look at the disk and the watched paths.
const ROUND: Duration = Duration::from_millis(100);

pub(super) struct Keeper {
    deadline: Option<Instant>,
    next_round: Instant,
    watch: Watch,
    disk: Disk,
    stopped_by: Option<Outcome>,
}

/// What the keeper wants done.
pub(super) enum Order {
    /// Ask every process to end.
    Terminate,
    Kill,
    /// Ask the init what the jail has written.
    Measure,
}

impl Keeper {
    pub fn new(timeout: Option<Span>, watch: Watch, disk: Disk) -> Self {
        let now = Instant::now();
        Self {
            deadline: timeout.map(|timeout| now + timeout.0),
            next_round: now + ROUND,
            watch,
            disk,
            stopped_by: None,
        }
    }

    /// How soon `check` must be called.
    pub fn patience(&self) -> Duration {
        self.deadline
            .map_or(self.next_round, |deadline| deadline.min(self.next_round))
            .saturating_duration_since(Instant::now())
    }

    pub fn check(&mut self, audit: &Audit) -> Option<Order> {
        let now = Instant::now();
        if self.deadline.take_if(|deadline| *deadline <= now).is_some() {
            if self.stopped_by.is_some() {
                return Some(Order::Kill);
            }
            (self.stopped_by, self.deadline) = (Some(Outcome::Timeout), Some(now + GRACE));
            return Some(Order::Terminate);
        }
        if now < self.next_round {
            return None;
        }
        self.next_round = now + ROUND;
        if self.watch.look(audit, true) { self.disk.is_due().then_some(Order::Measure) } else { Some(Order::Kill) }
    }

    /// Takes the answer to `Measure`.
    pub fn written(&mut self, bytes: u64) -> Option<Order> {
        let is_reached = self.stopped_by.is_none() && self.disk.is_reached(bytes);
        is_reached.then(|| self.stopped_by = Some(Outcome::Disk)).map(|()| Order::Kill)
    }

    /// The last round, with the jail gone. Returns the limit that stopped it, if one of ours did.
    pub fn finish(&mut self, audit: &Audit, status: i32, usage: &Usage) -> Option<Outcome> {
        self.watch.look(audit, false);
        if self.disk.is_due() {
            self.written(usage.written_bytes);
        }
        if self.stopped_by == Some(Outcome::Disk) || status & 0x7f == libc::SIGXFSZ {
            audit.notice(format_args!(
                "the disk limit of {} was reached; raise it with --disk",
                Size(self.disk.limit())
            ));
        }
        // If we were stopped at the deadline, the init kept it.
        let is_overdue = status == libc::SIGKILL && self.deadline.is_some_and(|deadline| deadline <= Instant::now());
        self.stopped_by.or(is_overdue.then_some(Outcome::Timeout))
    }
}
