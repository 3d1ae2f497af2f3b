//! The caller's side: starts the child, tells of it, keeps the limits, and gets the exit status.

use std::fs::File;
use std::io::Write;
use std::mem::ManuallyDrop;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use rustix::io::retry_on_intr;
use rustix::process::{self, Pid, Signal, WaitOptions};
use rustix::thread::UnshareFlags;

use super::sandbox::{Ids, Sandbox};
use super::{Ending, diagnose, enter, limits};
use crate::enter::{Channel, Message};
use crate::error::{Context, Result};
use crate::sandbox::cgroup::Cgroup;
use crate::supervise::{self, Disk, Processes};
use crate::sys::descriptors::becomes_readable;
use crate::sys::process::Child;
use crate::sys::{inherited, netns, signal, users};

/// How often to look at the clock.
const ROUND: Duration = Duration::from_millis(100);

const TIMED_OUT: u8 = 124;

pub(super) fn run(mut sandbox: Sandbox) -> Result<Ending> {
    // If the caller ignores it, the kernel would discard the exit status.
    signal::reset(libc::SIGCHLD);
    if sandbox.conduct.dies_with_parent {
        process::set_parent_process_death_signal(Some(Signal::KILL)).cannot("tie ourselves to our parent")?;
    }
    let (channel, childs_end) = Channel::pair().cannot("make a socket pair")?;
    let cgroup = limits::need_cgroup(&sandbox.limits).then(|| make_cgroup(&sandbox)).transpose()?;
    let birthplace = cgroup.as_ref().and_then(Cgroup::birthplace);
    let child = enter::begin(&sandbox, [&channel, &childs_end], birthplace).map_err(supervise::diagnose::clone)?;
    drop(childs_end);
    let is_awaited = sandbox.awaits_supervisor();
    if sandbox.awaits_network {
        match netns::make_for(&child) {
            Ok(network) => channel.send(Message::Mapped, &[network.as_fd()]).unwrap_or_default(),
            // The child has failed, which is the cause, and is about to be heard.
            Err(_) if becomes_readable(&channel, Duration::ZERO) => {}
            Err(errno) => return Err(diagnose::network(errno)),
        }
    }
    if let Ids::All = sandbox.ids {
        map_all_ids(child.pid).map_err(|error| diagnose::mapping(&error))?;
    }
    announce(&mut sandbox, child.pid)?;
    if let Ids::ByCaller(done) = &sandbox.ids {
        retry_on_intr(|| rustix::io::read(done, &mut [0])).cannot("wait on the --userns-block-fd")?;
    }
    if is_awaited {
        // A child that has failed no longer listens, and has said why.
        channel.send(Message::Mapped, &cgroup.as_ref().map(Cgroup::task_lists).unwrap_or_default()).unwrap_or_default();
    }
    // From here on only the sandbox decides when the caller's descriptors close.
    (sandbox.conduct.sync, sandbox.conduct.block) = (None, None);
    inherited::close_all();
    cgroup.iter().for_each(Cgroup::sweep);

    let (status, mut notice) = match wait(&sandbox, &channel, &child) {
        Ok(status) => (status, None),
        Err(Stop::Failed(error)) => return Err(error),
        Err(Stop::Limit(status, notice)) => (status, Some(notice)),
    };
    if let Some(report) = &mut sandbox.conduct.status {
        // Its reader need not stay to the end.
        report.write_all(format!("{{ \"exit-code\": {status} }}\n").as_bytes()).unwrap_or_default();
    }
    if let Some((cgroup, limit)) = cgroup.as_ref().zip(sandbox.limits.memory)
        && status == 128 + libc::SIGKILL as u8
        && cgroup.counters().oom_kills > 0
    {
        notice.get_or_insert(format!("the site's memory limit of {limit} was reached"));
    }
    match notice {
        Some(_) => drop(child),
        None => leave(child, cgroup, sandbox.conduct.dies_with_parent),
    }
    Ok(Ending::Ran(status, notice))
}

fn make_cgroup(sandbox: &Sandbox) -> Result<Cgroup> {
    let (id, limits) = (supervise::new_id()?, limits::for_cgroup(&sandbox.limits));
    // One level below the limits, since the command may make namespaces and so mount its cgroup.
    let owner = (process::geteuid().as_raw(), process::getegid().as_raw());
    let mut cgroup = Cgroup::with_limits(&id, &limits, sandbox.has_init().into(), Some(owner))?;
    cgroup.complete(&id, &limits).map(|()| cgroup)
}

/// What the command left running lives on, and nobody waits while the kernel takes the mounts
/// apart. Only a cgroup needs that, since it cannot be removed before it is empty.
fn leave(child: Child, cgroup: Option<Cgroup>, dies_with_us: bool) {
    let child = ManuallyDrop::new(child);
    if dies_with_us {
        child.kill();
    }
    if cgroup.is_some() {
        becomes_readable(&child.pidfd, if dies_with_us { Duration::MAX } else { ROUND });
    }
}

fn map_all_ids(child: Pid) -> std::io::Result<()> {
    ["uid_map", "gid_map"].into_iter().try_for_each(|file| {
        let lines = users::id_ranges(file).into_iter().map(|[first, _, count]| format!("{first} {first} {count}\n"));
        std::fs::write(format!("/proc/{}/{file}", child.as_raw_nonzero()), lines.collect::<String>())
    })
}

/// Serves `--info-fd` and `--json-status-fd`.
fn announce(sandbox: &mut Sandbox, child: Pid) -> Result<()> {
    if !sandbox.is_announced() {
        return Ok(());
    }
    let pid = child.as_raw_nonzero();
    let mut members = vec![format!("\"child-pid\": {pid}")];
    for (name, kind) in [
        ("cgroup", UnshareFlags::NEWCGROUP),
        ("ipc", UnshareFlags::NEWIPC),
        ("mnt", UnshareFlags::NEWNS),
        ("net", UnshareFlags::NEWNET),
        ("pid", UnshareFlags::NEWPID),
        ("uts", UnshareFlags::NEWUTS),
    ] {
        let found = sandbox.namespaces.contains(kind).then(|| std::fs::metadata(format!("/proc/{pid}/ns/{name}")));
        members.extend(found.and_then(|found| Some(format!("\"{name}-namespace\": {}", found.ok()?.ino()))));
    }
    let tell = |mut file: &File, text: String| file.write_all(text.as_bytes()).cannot("tell of the sandbox");
    let (info, status) = (sandbox.conduct.info.take(), &sandbox.conduct.status);
    info.iter().try_for_each(|file| tell(file, format!("{{\n    {}\n}}\n", members.join(",\n    "))))?;
    status.iter().try_for_each(|file| tell(file, format!("{{ {} }}\n", members.join(", "))))
}

/// Why there is no status of the command's own.
enum Stop {
    Failed(crate::Error),
    Limit(u8, String),
}

fn wait(sandbox: &Sandbox, channel: &Channel, child: &Child) -> Result<u8, Stop> {
    let disk = sandbox.disk.as_ref().map(|plan| Disk::new(plan, Vec::new())).transpose();
    let mut disk = disk.cannot("open the writable paths for the disk limit").map_err(Stop::Failed)?;
    let (started, mut processes) = (Instant::now(), Processes::beneath(child.pid));
    let pause = |disk: &Option<Disk>| {
        disk.as_ref().map_or(ROUND, |disk| disk.due().saturating_duration_since(Instant::now()).min(ROUND))
    };
    let mut watch_until = |ready: &dyn AsFd| {
        while limits::need_watching(&sandbox.limits) && !becomes_readable(ready, pause(&disk)) {
            if let Some(limit) = sandbox.limits.timeout.filter(|limit| started.elapsed() >= limit.0) {
                return Err(Stop::Limit(TIMED_OUT, format!("the site's time limit of {limit} was reached")));
            }
            if let Some((disk, limit)) = disk.as_mut().zip(sandbox.limits.disk)
                && disk.is_reached(&mut processes)
            {
                let notice = format!("the site's disk limit of {limit} was reached");
                return Err(Stop::Limit(128 + libc::SIGKILL as u8, notice));
            }
        }
        Ok(())
    };
    watch_until(channel)?;
    let status = match channel.receive().cannot("hear from the sandbox").map_err(Stop::Failed)? {
        Some((Message::Failed(failure), _)) => return Err(Stop::Failed(diagnose::failure(failure, sandbox))),
        Some((Message::Ended(status), _)) => status,
        // The child has become the command, or has been killed.
        _ => {
            watch_until(&child.pidfd)?;
            let any_kind = WaitOptions::from_bits_retain(libc::__WALL as u32);
            let ended = retry_on_intr(|| process::waitpid(Some(child.pid), any_kind)).cannot("wait for the command");
            ended.map_err(Stop::Failed)?.map_or(libc::SIGKILL, |(_, status)| status.as_raw())
        }
    };
    Ok(if libc::WIFSIGNALED(status) { 128 + libc::WTERMSIG(status) } else { libc::WEXITSTATUS(status) } as u8)
}
