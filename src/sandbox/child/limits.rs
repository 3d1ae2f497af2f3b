//! Puts the jail under its limits.

use std::os::fd::OwnedFd;

use rustix::fs::{CWD, Mode};
use rustix::io::Result;
use rustix::process::Resource;
use rustix::thread::UnshareFlags;

use crate::sandbox::cgroup::{InnerMount, Mechanism};
use crate::sandbox::spec::{NO_DEVICES, NO_PROGRAMS, Spec};
use crate::sys::{mount, process};

/// `task_lists` are the files through which we join the cgroups. `mounts` show a nesting jail its part of them.
pub(super) fn apply(
    spec: &Spec,
    mechanism: Option<Mechanism>,
    task_lists: &[OwnedFd],
    mounts: &[InnerMount],
) -> Result<()> {
    if let Some((mechanism, limits)) = mechanism.zip(spec.limits.cgroup) {
        // No CPU limit holds a real-time process.
        process::leave_real_time()?;
        process::lower_limit(Resource::Rtprio, 0)?;
        // A thread that moves itself on v1 needs no system-wide lock, which would take milliseconds.
        let join = || task_lists.iter().try_for_each(|list| rustix::io::write(list, b"0").map(drop));
        let make_namespace = || process::unshare(spec.late_namespaces() & UnshareFlags::NEWCGROUP);
        if mechanism == Mechanism::Cgroup2 && !mounts.is_empty() {
            // We were born in the cgroup that a nesting jail divides, and move down to its leaf.
            make_namespace()?;
            join()?;
        } else {
            join()?;
            make_namespace()?;
        }
        match mechanism {
            // None for memory: runtimes and sanitizers map far more than they use. The supervisor samples it.
            Mechanism::Rlimit => process::lower_limit(Resource::Nproc, limits.tasks)?,
            _ => mounts.iter().try_for_each(mount_hierarchy)?,
        }
    }
    if let Some(size) = spec.limits.disk.as_ref().and_then(|disk| disk.max_file_size) {
        process::lower_limit(Resource::Fsize, size)?;
    }
    Ok(())
}

fn mount_hierarchy(InnerMount { kind, options, point }: &InnerMount) -> Result<()> {
    // On v2 it is there already.
    let _ = rustix::fs::mkdir(point, Mode::from_raw_mode(0o755));
    let flags = options.iter().map(|option| (&**option, c""));
    mount::attach(mount::create(kind, flags, NO_DEVICES | NO_PROGRAMS)?, CWD, point)
}
