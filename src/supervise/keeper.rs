//! Keeps what the kernel does not: the deadline. It knows which limit ended a jail.

use std::time::{Duration, Instant};

use super::audit::Audit;
use super::relay::Relay;
use super::report::Outcome;
use crate::plan::{DiskLimit, GRACE};
use crate::policy::{Size, Span};

pub(super) struct Keeper {
    deadline: Option<Instant>,
    disk_limit: Size,
    /// Then SIGXFSZ comes from our limit, and not from one of the caller's or the command's.
    caps_files: bool,
    stopped_by: Option<Outcome>,
}

/// What the keeper wants done.
pub(super) enum Order {
    /// Ask every process to end.
    Terminate,
    Kill,
}

impl Keeper {
    pub fn new(timeout: Option<Span>, disk: &DiskLimit) -> Self {
        Self {
            deadline: timeout.map(|timeout| Instant::now() + timeout.0),
            disk_limit: Size(disk.limit),
            caps_files: disk.max_file_size.is_some(),
            stopped_by: None,
        }
    }

    /// How soon `check` must be called.
    pub fn timeout(&self) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    pub fn check(&mut self) -> Option<Order> {
        let now = Instant::now();
        self.deadline.take_if(|deadline| *deadline <= now)?;
        if self.stopped_by.is_some() {
            return Some(Order::Kill);
        }
        (self.stopped_by, self.deadline) = (Some(Outcome::Timeout), Some(now + GRACE));
        Some(Order::Terminate)
    }

    /// What we write to a file for the jail is in none of its counters.
    pub fn relayed(&mut self, relays: &[Relay]) -> Option<Order> {
        if self.stopped_by.is_some() || !relays.iter().any(Relay::has_overflowed) {
            return None;
        }
        self.stopped_by = Some(Outcome::Disk);
        Some(Order::Kill)
    }

    /// With the jail gone.
    pub fn last_round(&mut self, status: i32) {
        // If we were stopped at the deadline, the init kept it.
        let is_overdue = status == libc::SIGKILL && self.deadline.is_some_and(|deadline| deadline <= Instant::now());
        self.stopped_by = self.stopped_by.or(is_overdue.then_some(Outcome::Timeout));
    }

    /// Returns the limit that stopped the jail, if one of ours did. `is_full` is the monitor's finding.
    pub fn finish(&self, audit: &Audit, status: i32, is_full: bool) -> Option<Outcome> {
        let is_full = is_full || self.caps_files && status & 0x7f == libc::SIGXFSZ;
        let stopped_by = self.stopped_by.or(is_full.then_some(Outcome::Disk));
        if stopped_by == Some(Outcome::Disk) {
            audit.notice(format_args!("the disk limit of {} was reached; raise it with --disk", self.disk_limit));
        }
        stopped_by
    }
}
