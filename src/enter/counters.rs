//! A process's I/O counters, as `/proc/PID/io` has them. They include all of its threads, and the
//! children that it has waited for.

use std::ops::AddAssign;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{self, Mode, OFlags};

use crate::sys::process::written_by_reaped_children;

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub(crate) struct IoCounters {
    /// The bytes on their way to a block device.
    pub dirtied: u64,
    /// The bytes that never got there, because this process removed or truncated their file.
    pub cancelled: u64,
    /// The most that its calls of `write` can have added to files. Pipes and sockets count too.
    pub passed: u64,
}

impl IoCounters {
    /// Allocates nothing.
    pub fn read(file: impl AsFd) -> Option<Self> {
        let mut text = [0; 512];
        let length = rustix::io::pread(file, &mut text, 0).ok()?;
        let text = str::from_utf8(text.get(..length)?).ok()?;
        let count = |name| text.lines().find_map(|line| line.strip_prefix(name)?.parse::<u64>().ok());
        // One byte can take a page, which is how `posix_fallocate` reserves space.
        let pages = count("syscw: ")?.saturating_mul(rustix::param::page_size() as u64);
        Some(Self {
            dirtied: count("write_bytes: ")?,
            cancelled: count("cancelled_write_bytes: ")?,
            passed: count("wchar: ")?.saturating_add(pages),
        })
    }
}

impl AddAssign for IoCounters {
    fn add_assign(&mut self, other: Self) {
        self.dirtied = self.dirtied.saturating_add(other.dirtied);
        self.cancelled = self.cancelled.saturating_add(other.cancelled);
        self.passed = self.passed.saturating_add(other.passed);
    }
}

/// The init's own. Once it is not dumpable, nobody else can read them, and it cannot open them.
pub(super) struct OwnCounters(Option<OwnedFd>);

impl OwnCounters {
    pub fn open() -> Self {
        Self(fs::open(c"/proc/self/io", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok())
    }

    pub fn read(&self) -> IoCounters {
        let from_rusage = || IoCounters { dirtied: written_by_reaped_children(), ..IoCounters::default() };
        self.0.as_ref().and_then(IoCounters::read).unwrap_or_else(from_rusage)
    }
}
