//! Adds up the files in the jail's writable paths that are new or changed, a little at a time.

use std::collections::HashSet;
use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Instant, SystemTime};

use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, SeekFrom, Statx, StatxFlags, StatxTimestamp};
use rustix::io::Errno;

pub(super) const FIELDS: StatxFlags = StatxFlags::BASIC_STATS.union(StatxFlags::BTIME);
/// Each level takes a descriptor.
const MAX_DEPTH: usize = 128;
/// A filesystem may report anything, and the sums must not overflow.
const MAX_SIZE: u64 = 1 << 44;
/// Smaller files are not searched for space that was reserved and never written.
const MIN_RESERVED: i64 = 64 << 10;

/// The space that files take, in bytes.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Totals {
    /// Those made since the start.
    pub new: i64,
    /// The part of `new` that came from `fallocate`.
    pub reserved: i64,
    /// Older ones that have changed since, and how many they are.
    pub changed: i64,
    pub changed_files: u64,
    /// A directory that has changed could not be read.
    pub is_partial: bool,
}

pub(super) struct Scan {
    since: (i64, u32),
    finds_reserved: bool,
    /// The directories that are being read, outermost first.
    open: Vec<Dir>,
    /// The places that are still to do, by their index. None is there twice.
    ahead: Vec<usize>,
    /// The places, and each file that has been counted and may have another name.
    seen: HashSet<(u32, u32, u64)>,
    pub totals: Totals,
}

impl Scan {
    pub fn new(places: &[OwnedFd], since: SystemTime, finds_reserved: bool) -> Self {
        let since = since.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let (mut ahead, mut seen) = (Vec::new(), HashSet::new());
        for (index, place) in places.iter().enumerate() {
            if examine(place.as_fd(), c"").is_some_and(|found| seen.insert(identity(&found))) {
                ahead.push(index);
            }
        }
        Self {
            since: (since.as_secs() as i64, since.subsec_nanos()),
            finds_reserved,
            open: Vec::new(),
            ahead,
            seen,
            totals: Totals::default(),
        }
    }

    /// Goes on until the `deadline`. Returns whether it is done.
    pub fn advance(&mut self, places: &[OwnedFd], deadline: Instant) -> bool {
        while Instant::now() < deadline {
            if let Some(mut dir) = self.open.pop() {
                if let (Some(Ok(entry)), Ok(fd)) = (dir.read(), dir.fd()) {
                    let inner = self.visit(fd, entry.file_name());
                    self.open.push(dir);
                    self.open.extend(inner);
                }
            } else if let Some(place) = self.ahead.pop().and_then(|index| places.get(index)) {
                match examine(place.as_fd(), c"") {
                    Some(found) if kind(&found) == FileType::Directory => {
                        let dir = self.enter(place.as_fd(), c".", &found);
                        self.open.extend(dir);
                    }
                    Some(found) => self.count(&found),
                    None => {}
                }
            } else {
                return true;
            }
        }
        false
    }

    /// Counts a file that no directory leads to.
    pub fn add_unlinked(&mut self, file: &Statx) {
        if kind(file) == FileType::RegularFile && self.seen.insert(identity(file)) {
            self.count(file);
        }
    }

    /// Returns the directory to read next, if that is what `name` is.
    fn visit(&mut self, dir: BorrowedFd, name: &CStr) -> Option<Dir> {
        if name == c"." || name == c".." {
            return None;
        }
        let found = examine(dir, name).filter(|found| !self.seen.contains(&identity(found)))?;
        if kind(&found) == FileType::Directory {
            return self.enter(dir, name, &found);
        }
        if self.is_recent(found.stx_ctime) {
            if found.stx_nlink > 1 {
                self.seen.insert(identity(&found));
            }
            self.count(&found);
            if self.finds_reserved && self.is_new(&found) && size(&found) >= MIN_RESERVED {
                self.totals.reserved += (size(&found) - first_hole(dir, name).unwrap_or(0)).max(0);
            }
        }
        None
    }

    fn enter(&mut self, dir: BorrowedFd, name: &CStr, found: &Statx) -> Option<Dir> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let opened =
            if self.open.len() < MAX_DEPTH { fs::openat(dir, name, flags, Mode::empty()) } else { Err(Errno::LOOP) };
        // Listing it takes one right, and examining what it holds another.
        let searched = opened.and_then(|inner| fs::statat(&inner, c".", AtFlags::empty()).and(Dir::new(inner)));
        if searched.as_ref().is_err_and(|errno| *errno != Errno::NOENT) && self.is_recent(found.stx_ctime) {
            self.totals.is_partial = true;
        }
        searched.ok()
    }

    fn count(&mut self, file: &Statx) {
        if self.is_new(file) {
            self.totals.new += size(file);
        } else if self.is_recent(file.stx_ctime) {
            self.totals.changed += size(file);
            self.totals.changed_files += 1;
        }
    }

    fn is_new(&self, file: &Statx) -> bool {
        file.stx_mask & StatxFlags::BTIME.bits() != 0 && self.is_recent(file.stx_btime)
    }

    fn is_recent(&self, time: StatxTimestamp) -> bool {
        (time.tv_sec, time.tv_nsec) >= self.since
    }
}

fn examine(dir: BorrowedFd, name: &CStr) -> Option<Statx> {
    fs::statx(dir, name, AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH | AtFlags::NO_AUTOMOUNT, FIELDS).ok()
}

fn first_hole(dir: BorrowedFd, name: &CStr) -> Option<i64> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    fs::seek(fs::openat(dir, name, flags, Mode::empty()).ok()?, SeekFrom::Hole(0)).ok()?.try_into().ok()
}

fn identity(file: &Statx) -> (u32, u32, u64) {
    (file.stx_dev_major, file.stx_dev_minor, file.stx_ino)
}

fn kind(file: &Statx) -> FileType {
    FileType::from_raw_mode(file.stx_mode.into())
}

fn size(file: &Statx) -> i64 {
    file.stx_blocks.saturating_mul(512).min(MAX_SIZE) as i64
}
