//! Looks at cgroups from outside a jail.

use std::fs;
use std::path::{Path, PathBuf};

use super::{Background, Machine, is_root};

/// Runs a test that is marked `#[ignore = "needs a cgroup"]`, as the user who runs the tests.
pub fn with_cgroups(test: impl Fn(&Machine)) {
    let host = Machine::new();
    if !is_root() {
        let probe = host.jail(&["--tasks", "9"]).sh("true");
        assert_eq!(probe.status, 0, "this test needs a cgroup: {}", probe.err);
    }
    test(&host);
}

/// The directories of a process's cgroups.
pub fn cgroups(pid: impl std::fmt::Display) -> Vec<PathBuf> {
    let lines = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    let dirs = lines.lines().map(|line| line.splitn(3, ':').collect::<Vec<_>>());
    dirs.map(|fields| Path::new("/sys/fs/cgroup").join(fields[1]).join(&fields[2][1..])).collect()
}

/// The pids of a process's children.
pub fn children(pid: u32) -> Vec<u32> {
    let all = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    all.filter(|child| {
        fs::read_to_string(format!("/proc/{child}/status"))
            .is_ok_and(|status| status.contains(&format!("\nPPid:\t{pid}\n")))
    })
    .collect()
}

/// The cgroups that were made for a running jail.
pub fn cgroups_of(jail: &Background) -> Vec<PathBuf> {
    let own = cgroups(jail.child.id());
    children(jail.child.id()).into_iter().flat_map(cgroups).filter(|dir| !own.contains(dir)).collect()
}
