//! The disk limit: how much the jail has added to its writable paths.
//!
//! It is the jail's [`Share`] of two kinds of growth. That of the filesystems is quick to measure, but
//! takes in what others write anywhere on them. That of the writable paths decides, and takes a
//! scan, so it is measured only when the limit may be near.

use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant, SystemTime};

use rustix::fs::{self, Mode, OFlags};

use super::filesystems::Filesystems;
use super::interval::time_to_take;
use super::processes::Processes;
use super::scan::{FIELDS, Scan, Totals};
use super::share::Share;
use super::writes::Writes;
use crate::sandbox::counters::IoCounters;
use crate::sandbox::spec::{DiskLimit, default_limit};

/// A file's times come from a clock that lags by a tick.
const CLOCK_LAG: Duration = Duration::from_millis(10);
/// How far past the limit a jail may get between two samples, or while a scan is under way.
const MARGIN: u64 = 24 << 20;
/// How long a scan goes on between two samples.
const SLICE: Duration = Duration::from_millis(4);
/// How long the last scan may keep the caller waiting.
const LAST_SCAN: Duration = Duration::from_millis(200);
/// How often to read the counters while the free space stays the same.
const QUIET_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct Disk {
    limit: u64,
    /// Nobody has set the limit, so it follows the filesystems.
    is_default: bool,
    since: SystemTime,
    counts_reserved: bool,
    /// The writable paths, and the files that the jail has as its streams.
    places: Vec<OwnedFd>,
    filesystems: Filesystems,
    writes: Writes,
    due: Instant,
    counted_at: Instant,
    /// The share of the filesystems' growth, and their used space when it was last settled.
    on_filesystems: (Share, i64),
    /// The share of the writable paths' growth, and the scan that last settled it.
    in_places: (Share, Reading),
    /// The last scan that was finished.
    scanned: Reading,
    scan: Option<(Scan, Reading)>,
    next_scan: Instant,
}

/// One scan.
#[derive(Default, Clone, Copy)]
struct Reading {
    /// The figures at its start.
    used: i64,
    written: i64,
    on_filesystems: u64,
    estimate: u64,
    took: Duration,
    /// What it found, and the jail's share of that.
    totals: Totals,
    added: u64,
}

impl Disk {
    /// `streams` are the files that the jail gets open for writing.
    pub fn new(spec: &DiskLimit, streams: Vec<OwnedFd>) -> rustix::io::Result<Self> {
        let (mut places, mut filesystems) = (Vec::new(), Filesystems::default());
        for path in &spec.places {
            // What cannot be opened is no part of the jail's view either.
            let Ok(place) = fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) else { continue };
            if let Some((_, free)) = spec.filesystems.iter().find(|(first, _)| first == path) {
                filesystems.add(duplicate(&place)?, Some(*free))?;
            }
            places.push(place);
        }
        for stream in streams {
            filesystems.add(duplicate(&stream)?, None)?;
            places.push(stream);
        }
        let now = Instant::now();
        Ok(Self {
            limit: spec.limit,
            is_default: spec.max_file_size.is_none(),
            since: spec.started - CLOCK_LAG,
            counts_reserved: spec.counts_reserved,
            places,
            writes: Writes::new(!filesystems.are_counted()),
            filesystems,
            due: now + time_to_take(spec.limit.saturating_add(MARGIN)),
            counted_at: now,
            on_filesystems: Default::default(),
            in_places: Default::default(),
            scanned: Default::default(),
            scan: None,
            next_scan: now,
        })
    }

    /// For a path that the jail is granted while it runs.
    pub fn add_place(&mut self, place: OwnedFd) -> rustix::io::Result<()> {
        self.filesystems.add(duplicate(&place)?, None)?;
        if self.is_default {
            self.limit = default_limit(self.filesystems.free_at_start());
        }
        self.writes.counts_calls |= !self.filesystems.are_counted();
        self.places.push(place);
        self.due = Instant::now();
        Ok(())
    }

    /// When `is_reached` has work to do.
    pub fn due(&self) -> Instant {
        self.due
    }

    /// Takes a sample if one is due, and a few milliseconds more of a scan.
    pub fn is_reached(&mut self, processes: &mut Processes) -> bool {
        if Instant::now() < self.due {
            return false;
        }
        self.sample(processes, QUIET_INTERVAL);
        if self.scan.is_none() && Instant::now() >= self.next_scan && self.needs_scan() {
            self.begin_scan();
        }
        if let Some((mut scan, reading)) = self.advance_scan(SLICE) {
            for process in processes.list().iter().flat_map(|listing| listing.iter()) {
                for file in process.unlinked_files(FIELDS).iter().filter(|file| self.filesystems.hold(file)) {
                    scan.add_unlinked(file);
                }
            }
            self.sample(processes, Duration::ZERO);
            self.end_scan(Reading { totals: scan.totals, ..reading });
        }
        let room = self.limit.saturating_sub(self.estimate());
        let pause = if self.scan.is_some() { SLICE } else { time_to_take(room.saturating_add(MARGIN)) };
        self.due = Instant::now() + pause;
        self.is_over(self.limit.saturating_add(MARGIN))
    }

    /// With the jail gone, whether its last step took it to the limit. `total` is all that it wrote.
    pub(super) fn was_reached_by(&mut self, total: IoCounters) -> bool {
        self.writes.take(total);
        if self.upper_bound() < self.limit {
            return false;
        }
        self.filesystems.measure();
        self.begin_scan();
        let Some((scan, reading)) = self.advance_scan(LAST_SCAN) else { return self.is_over(self.limit) };
        self.end_scan(Reading { totals: scan.totals, ..reading });
        self.is_over(u64::MAX)
    }

    /// Reads the counters if the free space has changed, or if they are older than `max_age`.
    fn sample(&mut self, processes: &mut Processes, max_age: Duration) {
        let (used_before, before) = (self.filesystems.used(), self.writes.total());
        self.filesystems.measure();
        let used = self.filesystems.used();
        if used == used_before && self.counted_at.elapsed() < max_age {
            return;
        }
        self.counted_at = Instant::now();
        self.writes.sample(processes, (used - used_before).max(0) as u64);
        // A missing count comes later, and must then find its growth.
        if self.writes.is_complete {
            let (share, settled_at) = &mut self.on_filesystems;
            // Only a write that took space can have crossed the measurement.
            let before = if used > *settled_at { before } else { self.writes.total() };
            share.settle(used - std::mem::replace(settled_at, used), before, self.writes.total());
        }
    }

    fn share_of_filesystems(&self) -> u64 {
        let (share, settled_at) = &self.on_filesystems;
        share.with(self.filesystems.used() - settled_at, self.writes.total())
    }

    /// The last scan's result, and what the jail has taken of the filesystems since that began.
    fn estimate(&self) -> u64 {
        let Reading { added, estimate, on_filesystems, .. } = self.scanned;
        added.max(estimate.min(added) + self.share_of_filesystems().saturating_sub(on_filesystems))
    }

    /// As if all that the jail has written since the last scan had been added.
    fn upper_bound(&self) -> u64 {
        self.in_places.0.with(i64::MAX / 2, self.writes.total() + self.scanned.totals.reserved)
    }

    /// `unscanned` is the estimate at which not to wait for a scan.
    fn is_over(&self, unscanned: u64) -> bool {
        // A file can be kept out of a scan's sight. That must not be a way to fill the disk.
        let is_blind = self.scanned.totals.is_partial || self.filesystems.are_low();
        self.scanned.added >= self.limit
            || self.estimate() >= unscanned
            || is_blind && self.share_of_filesystems() >= self.limit
    }

    /// Also when only others have written: a later scan could not tell their files from the jail's.
    fn needs_scan(&self) -> bool {
        let Reading { added, written, used, .. } = self.scanned;
        let step = (self.limit.saturating_sub(added) / 2).max(self.limit / 16).max(1);
        let moved = (self.writes.total() - written).max(self.filesystems.used() - used);
        moved.max(0) as u64 >= step
    }

    fn begin_scan(&mut self) {
        let reading = Reading {
            used: self.filesystems.used(),
            written: self.writes.total(),
            on_filesystems: self.share_of_filesystems(),
            estimate: self.estimate(),
            ..Reading::default()
        };
        self.scan = Some((Scan::new(&self.places, self.since, self.counts_reserved), reading));
    }

    /// Returns the scan once it is done.
    fn advance_scan(&mut self, time: Duration) -> Option<(Scan, Reading)> {
        let (began, (scan, reading)) = (Instant::now(), self.scan.as_mut()?);
        let is_done = scan.advance(&self.places, began + time);
        reading.took += began.elapsed();
        self.scan.take_if(|_| is_done)
    }

    fn end_scan(&mut self, mut reading: Reading) {
        let ((share, earlier), totals) = (&mut self.in_places, reading.totals);
        let new = totals.new - earlier.totals.new;
        let mut growth = new + totals.changed - earlier.totals.changed;
        // An old file that is met for the first time has not grown by all of its size.
        if totals.changed_files != earlier.totals.changed_files {
            growth = growth.min(self.filesystems.used() - earlier.used).max(new);
        }
        let (before, after) = (reading.written + totals.reserved, self.writes.total() + totals.reserved);
        reading.added = share.with(growth, after);
        if self.writes.is_complete {
            share.settle(growth, before, after);
            *earlier = reading;
        }
        self.scanned = reading;
        // Scanning takes a fifth of a processor at most.
        self.next_scan = Instant::now() + reading.took * 4;
    }
}

fn duplicate(fd: impl AsFd) -> rustix::io::Result<OwnedFd> {
    rustix::io::fcntl_dupfd_cloexec(fd, 3)
}
