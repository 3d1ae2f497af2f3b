//! Puts the jail under its limits.

use std::os::fd::OwnedFd;

use rustix::fs::{CWD, Mode};
use rustix::io::{Errno, Result};
use rustix::mount::MountAttrFlags;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::UnshareFlags;

use super::channel::{Channel, Message};
use crate::plan::Plan;
use crate::sandbox::cgroup::{InnerMount, Mechanism};
use crate::sys::{mount, process};

/// Waits until the supervisor has made the cgroups. `mounts` show a nesting jail its part of them.
pub(super) fn apply(plan: &Plan, channel: &Channel, mounts: &[InnerMount]) -> Result<()> {
    let Some((Message::Limited(mechanism), lists)) = channel.receive()? else {
        return Err(Errno::PIPE);
    };
    // No CPU limit holds a real-time process.
    process::leave_real_time().and_then(|()| lower((Resource::Rtprio, 0)))?;
    // A thread that moves itself on v1 needs no system-wide lock, which would take milliseconds.
    let join = || lists.iter().flatten().try_for_each(|list: &OwnedFd| rustix::io::write(list, b"0").map(drop));
    let make_root = || process::unshare(UnshareFlags::NEWCGROUP);
    match mechanism {
        Mechanism::Cgroup1 => join().and_then(|()| make_root())?,
        // We were born in the cgroup. A nesting jail then moves down to its leaf.
        Mechanism::Cgroup2 => make_root().and_then(|()| join())?,
        // None for memory: runtimes and sanitizers map far more than they use. The supervisor samples it.
        Mechanism::Rlimit => make_root().and_then(|()| lower((Resource::Nproc, plan.max_tasks)))?,
    }
    mounts.iter().filter(|_| mechanism != Mechanism::Rlimit).try_for_each(show)?;
    if let Some(size) = plan.disk.max_file_size {
        lower((Resource::Fsize, size))?;
    }
    Ok(())
}

fn show(InnerMount { kind, options, point }: &InnerMount) -> Result<()> {
    let flags =
        MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV | MountAttrFlags::MOUNT_ATTR_NOEXEC;
    let mut named = [(c"", c""); 16];
    named.iter_mut().zip(options).for_each(|((key, _), option)| *key = option);
    // On v2 it is there already.
    let _ = rustix::fs::mkdir(point, Mode::from_raw_mode(0o755));
    mount::attach(mount::create(kind, named.get(..options.len()).ok_or(Errno::TOOBIG)?, flags)?, CWD, point)
}

pub(crate) fn lower((resource, most): (Resource, u64)) -> Result<()> {
    let (old, lower) = (getrlimit(resource), |old: Option<u64>| Some(old.map_or(most, |old| old.min(most))));
    setrlimit(resource, Rlimit { current: lower(old.current), maximum: lower(old.maximum) })
}
