//! The disk limit, and the filesystems that it is about.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::view::View;
use crate::policy::{Access, Policy, Size};

/// The default on a disk that is full already, so that a command can still clean up.
const LEAST: u64 = 16 << 20;

#[derive(Debug, Clone, Default)]
pub(crate) struct DiskPlan {
    pub limit: u64,
    /// The writable paths, and one of them for each filesystem.
    pub places: Vec<PathBuf>,
    filesystems: Vec<PathBuf>,
    /// The free space on those, at the start.
    pub free: u64,
    /// One of them is a tmpfs.
    pub in_memory: bool,
}

impl DiskPlan {
    pub(super) fn new(policy: &Policy, view: &View) -> Self {
        let writable = view.places.iter().filter(|place| place.access == Access::Write && !place.devices);
        Self::over(writable.map(|place| &*place.path), policy.limits().disk)
    }

    pub fn over<'a>(places: impl Iterator<Item = &'a Path>, limit: Option<Size>) -> Self {
        let (mut plan, mut devices) = (Self::default(), Vec::new());
        for place in places {
            plan.places.push(place.to_owned());
            if let Some(device) =
                place.metadata().ok().map(|found| found.dev()).filter(|device| !devices.contains(device))
            {
                devices.push(device);
                plan.filesystems.push(place.to_owned());
                plan.in_memory |=
                    rustix::fs::statfs(place).is_ok_and(|filesystem| filesystem.f_type == libc::TMPFS_MAGIC);
            }
        }
        plan.free = plan.free_now();
        let default = if plan.filesystems.is_empty() { u64::MAX / 2 } else { (plan.free / 2).max(LEAST) };
        Self { limit: limit.map_or(default, |limit| limit.0), ..plan }
    }

    pub fn free_now(&self) -> u64 {
        let free = |path: &Path| {
            rustix::fs::statvfs(path).map_or(0, |filesystem| filesystem.f_bavail.saturating_mul(filesystem.f_frsize))
        };
        self.filesystems.iter().map(|path| free(path)).fold(0, u64::saturating_add)
    }
}
