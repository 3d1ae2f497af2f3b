//! The filesystems that a jail can write to, and their free space.

use std::os::fd::OwnedFd;

use rustix::fs::{self, Statx};

use crate::sandbox::spec::free_bytes;

/// ext4, XFS, Btrfs and F2FS, whose writes the kernel counts as dirtied.
const COUNTED: [u32; 4] = [0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010];

#[derive(Default)]
pub(super) struct Filesystems(Vec<Filesystem>);

struct Filesystem {
    /// Any file on it. A path could be renamed.
    file: OwnedFd,
    device: u64,
    free_at_start: u64,
    free: u64,
}

impl Filesystems {
    /// Adds that of `file`, unless it is there. Its free space is measured if none is given.
    pub fn add(&mut self, file: OwnedFd, free: Option<u64>) -> rustix::io::Result<()> {
        let device = fs::fstat(&file)?.st_dev;
        if self.0.iter().all(|known| known.device != device) {
            let free = free.unwrap_or_else(|| fs::fstatvfs(&file).map_or(0, free_bytes));
            self.0.push(Filesystem { file, device, free_at_start: free, free });
        }
        Ok(())
    }

    pub fn hold(&self, file: &Statx) -> bool {
        self.0.iter().any(|each| each.device == fs::makedev(file.stx_dev_major, file.stx_dev_minor))
    }

    /// Whether the kernel counts what is written to each.
    pub fn are_counted(&self) -> bool {
        self.0.iter().all(|each| fs::fstatfs(&each.file).is_ok_and(|found| COUNTED.contains(&(found.f_type as u32))))
    }

    pub fn measure(&mut self) {
        for each in &mut self.0 {
            each.free = fs::fstatvfs(&each.file).map_or(each.free, free_bytes);
        }
    }

    /// How far the free space had dropped since the start, when it was last measured.
    pub fn used(&self) -> i64 {
        self.0.iter().map(|each| each.free_at_start.wrapping_sub(each.free) as i64).fold(0, i64::saturating_add)
    }

    pub fn free_at_start(&self) -> u64 {
        self.0.iter().map(|each| each.free_at_start).fold(0, u64::saturating_add)
    }

    /// Whether one has lost half of its free space.
    pub fn are_low(&self) -> bool {
        self.0.iter().any(|each| each.free < each.free_at_start / 2)
    }
}
