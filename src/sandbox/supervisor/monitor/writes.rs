//! The most that the jail's processes can have added to files, by their own I/O counters.
//!
//! A process can keep its counter from us: by not being dumpable, or by having a parent that does
//! not wait for it. While one does, whatever free space is lost may be the jail's doing.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::processes::Processes;
use crate::sandbox::counters::IoCounters;

/// For how long the counters are not trusted once a process has worked without one.
const DISTRUST: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Writes {
    /// A filesystem counts nothing as dirtied, as a tmpfs does, so every `write` must count.
    pub counts_calls: bool,
    /// The highest sum of the counters, and what has been cancelled of that.
    gross: u64,
    cancelled: u64,
    /// What processes had counted that nobody then waited for.
    orphaned: u64,
    /// What was written, by anyone, while the counters were not trusted.
    uncounted: u64,
    distrusted_until: Option<Instant>,
    /// Since when no sample could be taken.
    failing_since: Option<Instant>,
    /// The CPU time of each process whose counters were closed to the last sample.
    unreadable: BTreeMap<u32, u64>,
    /// The last sample missed no process.
    pub is_complete: bool,
}

impl Writes {
    pub fn new(counts_calls: bool) -> Self {
        Self { counts_calls, is_complete: true, ..Self::default() }
    }

    pub fn total(&self) -> i64 {
        self.gross.saturating_add(self.uncounted).min(i64::MAX as u64 / 2) as i64
            - self.cancelled.min(self.gross) as i64
    }

    /// `lost` is how far the free space has dropped since the last sample.
    pub fn sample(&mut self, processes: &mut Processes, lost: u64) {
        // In this order, and parents first, no process is counted twice or missed without our knowing.
        let Some((listing, mut sum)) = processes.list().zip(processes.counters_of_init()) else {
            // An init that is about to end does not answer either.
            if self.failing_since.get_or_insert_with(Instant::now).elapsed() > DISTRUST {
                self.uncounted += lost;
            }
            self.is_complete = false;
            return;
        };
        self.failing_since = None;
        let (mut unreadable, mut has_vanished) = (BTreeMap::new(), false);
        for process in listing.iter() {
            // Only root can read those of a zombie, or of a process that is not dumpable.
            if let Some(counters) = process.open("io").and_then(IoCounters::read) {
                sum += counters;
            } else if let Some(stat) = process.stat() {
                unreadable.insert(process.pid, stat.ticks);
            } else {
                has_vanished = true;
            }
        }
        let runs_unread = unreadable.iter().any(|(pid, ticks)| self.unreadable.get(pid).is_some_and(|old| old < ticks));
        let is_comparable = !has_vanished && unreadable.keys().eq(self.unreadable.keys());
        let fall = if is_comparable { self.gross.saturating_sub(self.gross_of(sum)) } else { 0 };
        self.orphaned += fall;
        if runs_unread || fall > 0 {
            self.distrusted_until = Some(Instant::now() + DISTRUST);
        }
        if self.is_distrusted() {
            self.uncounted += lost;
        }
        self.take(sum);
        self.is_complete = !has_vanished && unreadable.is_empty();
        self.unreadable = unreadable;
    }

    fn is_distrusted(&self) -> bool {
        self.distrusted_until.is_some_and(|until| Instant::now() < until)
    }

    /// Takes a sum of the counters, which may lack some.
    pub fn take(&mut self, sum: IoCounters) {
        self.gross = self.gross.max(self.gross_of(sum));
        self.cancelled = self.cancelled.max(sum.cancelled);
    }

    fn gross_of(&self, sum: IoCounters) -> u64 {
        sum.dirtied.saturating_add(if self.counts_calls { sum.passed } else { 0 }).saturating_add(self.orphaned)
    }
}
