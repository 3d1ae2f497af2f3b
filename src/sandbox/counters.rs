//! A process's I/O counters, as `/proc/PID/io` has them. They include all of its threads, and the
//! children that it has waited for.

use std::ops::AddAssign;
use std::os::fd::{AsFd, OwnedFd};

use nix::sys::resource::{UsageWho, getrusage};
use rustix::fs::{self, Mode, OFlags};
use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct IoCounters {
    /// The bytes on their way to a block device.
    pub dirtied: u64,
    /// The bytes that never got there, because this process removed or truncated their file.
    pub cancelled: u64,
    /// The most that its calls of `write` can have added to files. Pipes and sockets count too.
    pub passed: u64,
}

impl IoCounters {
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
pub(crate) struct OwnCounters {
    pub file: Option<OwnedFd>,
}

impl OwnCounters {
    pub fn open() -> Self {
        Self { file: fs::open(c"/proc/self/io", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok() }
    }

    pub fn read(&self) -> IoCounters {
        self.file.as_ref().and_then(IoCounters::read).unwrap_or_else(|| {
            let blocks = getrusage(UsageWho::RUSAGE_CHILDREN).map_or(0, |usage| usage.block_writes());
            IoCounters { dirtied: blocks as u64 * 512, ..IoCounters::default() }
        })
    }
}
