//! Starts the gateway's process: in the jail's network namespace, as the jail's user, with no
//! files, no way to start a program, and bounded memory.

use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};

use rustix::io::{Errno, Result};
use rustix::process::{self, DumpableBehavior, Gid, Pid, Resource, Rlimit, Signal, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use super::Doors;
use super::process::Process;
use crate::plan::{Identity, gateway_filter};
use crate::policy::Hosts;
use crate::sys::process::{Child, ForkedChild, fork, join};
use crate::sys::{descriptors, net, seccomp};
use crate::util::seqpacket::SeqPacket;

/// What it may allocate, beyond its copy of the caller.
const MAX_MEMORY: u64 = 48 << 20;

pub(super) fn start(doors: Doors, line: SeqPacket, hosts: &Hosts, identity: &Identity) -> Result<Child> {
    let (supervisor, files) = (process::getpid(), process::getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX));
    fork(|copy| {
        let serve = || {
            let syns = confine(copy, &doors, &line, identity, supervisor)?;
            Process::new(doors, syns, line, hosts, files)?.serve()
        };
        serve().is_err().into()
    })
}

/// Returns a socket that sees every attempt to connect in the jail, which takes a capability to make.
fn confine(
    copy: &ForkedChild,
    doors: &Doors,
    line: &SeqPacket,
    identity: &Identity,
    supervisor: Pid,
) -> Result<OwnedFd> {
    let all = doors.inside.iter().chain(&doors.published).map(AsFd::as_fd).chain([line.as_fd()]);
    let mut kept: Vec<RawFd> = all.map(|fd| fd.as_raw_fd()).collect();
    kept.sort_unstable();
    descriptors::close_all_but(copy, &kept)?;
    let pages =
        std::fs::read_to_string("/proc/self/statm").ok().and_then(|sizes| sizes.split(' ').nth(5)?.parse::<u64>().ok());
    let most = pages.ok_or(Errno::NOENT)? * rustix::param::page_size() as u64 + MAX_MEMORY;
    let most = Some(process::getrlimit(Resource::Data).maximum.map_or(most, |ceiling| ceiling.min(most)));
    process::setrlimit(Resource::Data, Rlimit { current: most, maximum: most })?;
    let files = process::getrlimit(Resource::Nofile).maximum;
    process::setrlimit(Resource::Nofile, Rlimit { current: files, maximum: files })?;

    join(&net::namespace_of(doors.inside.first().ok_or(Errno::NOTSOCK)?)?, thread::LinkNameSpaceType::Network)?;
    if identity.by_root {
        let (uid, gid) = (Uid::from_raw(identity.uid), Gid::from_raw(identity.gid));
        thread::set_thread_groups(&[])?;
        thread::set_thread_res_gid(gid, gid, gid)?;
        thread::set_thread_res_uid(uid, uid, uid)?;
    }
    let syns = net::watch_connects()?;
    let binding = CapabilitySet::NET_BIND_SERVICE;
    thread::set_capabilities(
        None,
        CapabilitySets { effective: binding, permitted: binding, inheritable: CapabilitySet::empty() },
    )?;
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    if process::getppid() != Some(supervisor) {
        return Err(Errno::SRCH);
    }
    thread::set_name(c"jail-gateway")?;
    thread::set_no_new_privs(true)?;
    seccomp::install(&gateway_filter(!doors.published.is_empty())).map(|()| syns)
}
