//! The cgroups that this process is in.

use std::path::{Path, PathBuf};

use crate::error::{Context, Error, Result};
use crate::sys::mountinfo::Mount;

/// The content of `/proc/self/cgroup`.
pub(crate) struct Membership(String);

/// Where one hierarchy is mounted, and our own cgroup's directory in it.
pub(super) struct Location {
    pub top: PathBuf,
    pub own: PathBuf,
}

impl Membership {
    pub(super) fn read() -> Result<Self> {
        std::fs::read_to_string("/proc/self/cgroup").map(Self).cannot("read /proc/self/cgroup")
    }

    pub(super) fn has_v1(&self) -> bool {
        self.path("memory").is_some()
    }

    pub(super) fn is_in(&self, name: &str) -> bool {
        self.path("").is_some_and(|path| path.ends_with(name))
    }

    /// All controllers of the v1 hierarchy that has `controller`, and our cgroup in it. An empty name is the v2 one.
    pub(super) fn hierarchy(&self, controller: &str) -> Option<(&str, &str)> {
        let mut lines = self.0.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        lines.find(|(controllers, _)| controllers.split(',').any(|name| name == controller))
    }

    fn path(&self, controller: &str) -> Option<&Path> {
        self.hierarchy(controller).map(|(_, path)| Path::new(path))
    }

    pub(super) fn locate(&self, controller: &str, mounts: &[Mount]) -> Result<Location> {
        let fits = |mount: &&Mount| match controller {
            "" => mount.kind == "cgroup2",
            _ => mount.kind == "cgroup" && mount.options.split(',').any(|option| option == controller),
        };
        let found = self.path(controller).and_then(|path| {
            let within = |mount: &Mount| Some(mount.point.iter().chain(path.strip_prefix(&mount.root).ok()?).collect());
            mounts
                .iter()
                .rev()
                .filter(fits)
                .find_map(|mount| Some(Location { top: mount.point.clone(), own: within(mount)? }))
        });
        let name = if controller.is_empty() { "cgroup2" } else { controller };
        found.ok_or_else(|| {
            Error::new(format_args!("no {name} hierarchy is mounted here"))
                .with_fix("mount /sys/fs/cgroup; in a container, make it writable (`--privileged`)")
        })
    }
}
