//! The disk limit, and the filesystems that it is about.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::StatVfs;

/// The default on a disk that is full already, so that a command can still clean up.
const MIN_DEFAULT: u64 = 16 << 20;

#[derive(Debug, Clone)]
pub(crate) struct DiskLimit {
    pub limit: u64,
    /// RLIMIT_FSIZE. The default limit has none: an old or a sparse file may be of any size.
    pub max_file_size: Option<u64>,
    /// The writable paths.
    pub places: Vec<PathBuf>,
    /// One of those for each filesystem, with its free space at the start.
    pub filesystems: Vec<(PathBuf, u64)>,
    pub started: SystemTime,
    /// The jail may call `fallocate`, which no counter sees, and the limit was asked for. So all space
    /// that is reserved in those paths counts.
    pub counts_reserved: bool,
}

impl DiskLimit {
    pub fn new<'a>(places: impl Iterator<Item = &'a Path>, asked: Option<u64>) -> Self {
        let places: Vec<PathBuf> = places.map(Path::to_owned).collect();
        let (mut filesystems, mut devices) = (Vec::new(), Vec::new());
        for place in &places {
            if let Ok(found) = place.metadata()
                && !devices.contains(&found.dev())
            {
                devices.push(found.dev());
                filesystems.push((place.clone(), rustix::fs::statvfs(place).map_or(0, free_bytes)));
            }
        }
        let free = filesystems.iter().map(|(_, free)| *free).reduce(u64::saturating_add);
        Self {
            limit: asked.unwrap_or(default_limit(free.unwrap_or(u64::MAX))),
            max_file_size: asked,
            places,
            filesystems,
            started: SystemTime::now(),
            counts_reserved: asked.is_some(),
        }
    }
}

pub(crate) fn free_bytes(filesystem: StatVfs) -> u64 {
    filesystem.f_bavail.saturating_mul(filesystem.f_frsize)
}

/// For filesystems with this many `free` bytes.
pub(crate) fn default_limit(free: u64) -> u64 {
    (free / 2).max(MIN_DEFAULT)
}
