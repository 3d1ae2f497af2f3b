//! The disk limit: how much the jail has added to its writable paths.
//!
//! No counter says that, so it is the lesser of two figures that each count too much: what has
//! appeared there, which includes the work of others, and what the jail's processes have written,
//! which includes overwriting. While the jail runs, neither is worked out until the free space has dropped.

use std::collections::HashSet;
use std::fs::File;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::SeekFrom;

use crate::plan::DiskPlan;

/// A file's times come from a clock that lags by a tick.
const CLOCK_LAG: Duration = Duration::from_millis(10);
/// Smaller files are not searched for space that was reserved and never written.
const LARGE: u64 = 64 << 10;

pub(crate) struct Disk {
    plan: DiskPlan,
    since: SystemTime,
    free: u64,
    /// How much further the free space may drop before we measure. What others free does not offset it.
    slack: u64,
    was_measured: bool,
}

impl Disk {
    pub fn new(plan: DiskPlan) -> Self {
        Self { since: SystemTime::now() - CLOCK_LAG, free: plan.free, slack: plan.limit / 2, was_measured: false, plan }
    }

    pub fn limit(&self) -> u64 {
        self.plan.limit
    }

    /// Whether it is time to ask what the jail has written.
    pub fn is_due(&mut self) -> bool {
        let free = self.plan.free_now();
        self.slack = self.slack.saturating_sub(std::mem::replace(&mut self.free, free).saturating_sub(free));
        self.slack == 0
    }

    /// Whether to measure once more, with the jail gone. Its last step may have been too small to be due.
    pub fn is_due_at_the_end(&mut self, written: u64) -> bool {
        self.is_due() || self.was_measured || written >= self.plan.limit
    }

    /// Given the bytes that the jail's processes have written, whether it has reached its limit.
    pub fn is_reached(&mut self, written: u64) -> bool {
        let (mut new, mut changed, mut reserved, mut seen) = (0, 0, 0, HashSet::new());
        let mut ahead: Vec<PathBuf> = self.plan.places.clone();
        while let Some(path) = ahead.pop() {
            let Some(found) = path.symlink_metadata().ok().filter(|found| seen.insert((found.dev(), found.ino())))
            else {
                continue;
            };
            if found.created().is_ok_and(|born| born >= self.since) {
                new += found.blocks() * 512;
                reserved += if found.is_file() { unwritten(&path, found.blocks() * 512) } else { found.blocks() * 512 };
            }
            if SystemTime::UNIX_EPOCH + Duration::new(found.ctime().max(0) as u64, found.ctime_nsec() as u32)
                >= self.since
            {
                changed += found.blocks() * 512;
            }
            if found.is_dir() {
                ahead.extend(path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
            }
        }
        // The drop in free space also covers files that grew, and open ones that were removed.
        let appeared = new.max(self.plan.free.saturating_sub(self.free));
        // The kernel does not count writes to a tmpfs. And a process can shed its count, so once
        // the disk is half gone the jail no longer gets the benefit of the doubt.
        let suspected = if self.plan.in_memory || self.free <= self.plan.free / 2 { changed } else { 0 };
        let added = appeared.min(suspected.max(written + reserved));
        self.slack = (self.plan.limit.saturating_sub(added) / 2).max(self.plan.limit / 16).max(1);
        self.was_measured = true;
        added >= self.plan.limit
    }
}

/// How much of the `allocated` bytes of a file came from `fallocate`, which no counter sees.
fn unwritten(path: &Path, allocated: u64) -> u64 {
    let open = || File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path).ok();
    let written = || open().and_then(|file| rustix::fs::seek(file, SeekFrom::Hole(0)).ok()).unwrap_or(0);
    if allocated < LARGE { 0 } else { allocated.saturating_sub(written()) }
}
