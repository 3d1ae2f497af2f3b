//! Runs the sandbox, and serves the descriptors on which the caller hears of it.

use std::io::Write;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;

use rustix::io::retry_on_intr;
use rustix::process::Signal;
use rustix::thread::UnshareFlags;

use super::options::{CallerFds, Options};
use super::{diagnose, spec};
use crate::error::{Context, Result};
use crate::sandbox::InitFds;
use crate::sandbox::supervisor::{Supervisor, new_id};
use crate::sys::{inherited, signal};

const TIMED_OUT: u8 = 124;

/// Returns the exit status, and the limit that ended the command, if one did.
pub(super) fn run(options: Options, mut fds: CallerFds) -> Result<(u8, Option<String>)> {
    let (spec, limits) = spec::compile(options, &fds)?;
    // If the caller ignores it, the kernel would discard the exit status.
    signal::reset(libc::SIGCHLD);
    if spec.options.dies_with_parent {
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL)).cannot("tie ourselves to our parent")?;
    }
    let for_child = InitFds {
        sync: fds.sync.as_ref().map(AsFd::as_fd),
        block: fds.block.as_ref().map(AsFd::as_fd),
        // Their readers wait for our copies to close.
        withheld: fds.info.iter().chain(&fds.status).map(AsRawFd::as_raw_fd).collect(),
        ..InitFds::default()
    };
    let mut supervisor = Supervisor::create(spec, &new_id()?, for_child)?;
    if supervisor.spec.options.reveals_pid {
        announce(&supervisor, &mut fds).cannot("report the sandbox's pid")?;
    }
    if let Some(mapper) = &fds.mapper {
        retry_on_intr(|| rustix::io::read(mapper, &mut [0])).cannot("wait on the --userns-block-fd")?;
    }
    let waited = supervisor.start(Vec::new()).and_then(|_| {
        // From here on only the sandbox decides when the caller's descriptors close.
        (fds.sync, fds.block) = (None, None);
        inherited::close_all();
        supervisor.wait_for_main()
    });
    let waited = waited.map_err(|error| diagnose::explain(error, &supervisor.spec))?;
    let mut status =
        if libc::WIFSIGNALED(waited) { 128 + libc::WTERMSIG(waited) } else { libc::WEXITSTATUS(waited) } as u8;
    let mut reached = limits
        .memory
        .filter(|_| waited == libc::SIGKILL && supervisor.oom_kills() > 0)
        .map(|limit| format!("memory limit of {limit}"));
    if limits.timeout.is_some() || limits.disk.is_some() {
        let ending = supervisor.finish(waited)?;
        if let Some(limit) = limits.timeout.filter(|_| ending.is_timed_out) {
            (status, reached) = (TIMED_OUT, Some(format!("time limit of {limit}")));
        } else if let Some(limit) = limits.disk.filter(|_| ending.is_disk_full) {
            reached = Some(format!("disk limit of {limit}"));
        }
    }
    if let Some(report) = &mut fds.status {
        // Its reader need not stay to the end.
        let _ = report.write_all(format!("{{ \"exit-code\": {status} }}\n").as_bytes());
    }
    if reached.is_none() {
        supervisor.leave();
    }
    Ok((status, reached.map(|limit| format!("the site's {limit} was reached"))))
}

/// Serves `--info-fd` and `--json-status-fd`.
fn announce(supervisor: &Supervisor, fds: &mut CallerFds) -> std::io::Result<()> {
    let pid = supervisor.pid().as_raw_pid();
    let mut members = vec![format!("\"child-pid\": {pid}")];
    for (name, kind) in [
        ("cgroup", UnshareFlags::NEWCGROUP),
        ("ipc", UnshareFlags::NEWIPC),
        ("mnt", UnshareFlags::NEWNS),
        ("net", UnshareFlags::NEWNET),
        ("pid", UnshareFlags::NEWPID),
        ("uts", UnshareFlags::NEWUTS),
    ] {
        if supervisor.spec.namespaces_at_birth().contains(kind)
            && let Ok(found) = std::fs::metadata(format!("/proc/{pid}/ns/{name}"))
        {
            members.push(format!("\"{name}-namespace\": {}", found.ino()));
        }
    }
    if let Some(mut info) = fds.info.take() {
        info.write_all(format!("{{\n    {}\n}}\n", members.join(",\n    ")).as_bytes())?;
    }
    if let Some(status) = &mut fds.status {
        status.write_all(format!("{{ {} }}\n", members.join(", ")).as_bytes())?;
    }
    Ok(())
}
