//! Keeps what the kernel does not: the deadline, the disk limit and the watched paths.

use std::time::{Duration, Instant};

use super::audit::Audit;
use super::disk::Disk;
use super::relay::Relay;
use super::report::Outcome;
use super::watch::Watch;
use crate::plan::GRACE;
use crate::policy::{Size, Span};
use crate::sys::process::Usage;

/// How often to look at the disk and the watched paths.
pub(super) const ROUND: Duration = Duration::from_millis(100);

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
        self.round(audit)
    }

    /// Looks at the watched paths and the disk.
    pub fn round(&mut self, audit: &Audit) -> Option<Order> {
        if self.watch.look(audit, true) { self.disk.is_due().then_some(Order::Measure) } else { Some(Order::Kill) }
    }

    /// Takes the answer to `Measure`.
    pub fn written(&mut self, bytes: u64) -> Option<Order> {
        let is_reached = self.stopped_by.is_none() && self.disk.is_reached(bytes);
        self.stop_for_disk(is_reached)
    }

    /// What we write to a file for the jail is in none of its counters.
    pub fn relayed(&mut self, relays: &[Relay]) -> Option<Order> {
        self.stop_for_disk(self.stopped_by.is_none() && relays.iter().any(Relay::has_overflowed))
    }

    fn stop_for_disk(&mut self, is_reached: bool) -> Option<Order> {
        is_reached.then(|| self.stopped_by = Some(Outcome::Disk)).map(|()| Order::Kill)
    }

    /// With the jail gone.
    pub fn last_round(&mut self, audit: &Audit, status: i32, usage: &Usage) {
        self.watch.look(audit, false);
        if self.disk.is_due_at_the_end(usage.written_bytes) {
            self.written(usage.written_bytes);
        }
        // If we were stopped at the deadline, the init kept it.
        let is_overdue = status == libc::SIGKILL && self.deadline.is_some_and(|deadline| deadline <= Instant::now());
        self.stopped_by = self.stopped_by.or(is_overdue.then_some(Outcome::Timeout));
    }

    /// Returns the limit that stopped the jail, if one of ours did.
    pub fn finish(&self, audit: &Audit, status: i32) -> Option<Outcome> {
        if self.stopped_by == Some(Outcome::Disk) || status & 0x7f == libc::SIGXFSZ {
            audit.notice(format_args!(
                "the disk limit of {} was reached; raise it with --disk",
                Size(self.disk.limit())
            ));
        }
        self.stopped_by
    }
}
