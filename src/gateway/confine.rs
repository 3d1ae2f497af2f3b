//! Starts the relay: in the jail's network namespace, as the jail's user, with no files, no way to start a
//! program, and bounded memory.
//!
//! It is a fresh exec of this program, so that it has none of the caller's memory or variables.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use libc::*;
use rustix::io::{Errno, Result};
use rustix::process::{self, DumpableBehavior, Pid, Resource, Signal};
use rustix::thread::{self, CapabilitySet};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};
use serde::{Deserialize, Serialize};

use super::relay::{Listeners, RelayLoop};
use crate::rules::Hosts;
use crate::sandbox::capabilities;
use crate::sandbox::spec::Ids;
use crate::sys::exec::run_instead_of_main;
use crate::sys::process::{Child, join, lower_limit, raise_descriptor_limit};
use crate::sys::seccomp::{self, Instruction};
use crate::sys::signal::Blocked;
use crate::sys::{inherited, net, users};
use crate::util::seqpacket::SeqPacket;

/// With this variable, the program is the relay. Its standard input leads to the supervisor.
const VARIABLE: &str = "JAIL_GATEWAY_RELAY";
const NAME: &CStr = c"jail-gateway";
/// What it may allocate.
const MAX_MEMORY: u64 = 48 << 20;
/// All that it does: move bytes between sockets, and allocate.
#[rustfmt::skip]
const CALLS: [c_long; 28] = [
    SYS_bind, SYS_listen, SYS_accept4, SYS_getsockname, SYS_getsockopt, SYS_setsockopt, SYS_shutdown,
    SYS_recvfrom, SYS_recvmsg, SYS_sendto, SYS_sendmsg, SYS_write, SYS_pread64, SYS_splice, SYS_pipe2, SYS_fcntl, SYS_close,
    SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_exit_group,
    SYS_brk, SYS_mmap, SYS_mremap, SYS_munmap, SYS_madvise, SYS_mprotect, SYS_futex,
];

run_instead_of_main!(VARIABLE, main);

/// The supervisor's first message. One follows for each listener, which comes with it.
#[derive(Serialize, Deserialize)]
struct RelaySetup {
    hosts: Hosts,
    asks: bool,
    user: Option<Ids>,
    supervisor: i32,
    inside: usize,
    /// The jail's port for each listener on the host.
    published: Vec<u16>,
}

pub(super) fn start(
    listeners: Listeners,
    hosts: &Hosts,
    asks: bool,
    user: Option<Ids>,
) -> std::io::Result<(Child, SeqPacket)> {
    let (channel, theirs) = SeqPacket::pair()?;
    let mut command = std::process::Command::new("/proc/self/exe");
    command.arg0(&*NAME.to_string_lossy()).env_clear().env(VARIABLE, "1").current_dir("/");
    // A program that links this library may need it to start at all.
    command.envs(std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)));
    // In a process group of its own, it gets none of the terminal's signals.
    command.process_group(0).stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
    let relay = Child::of(Pid::from_child(&command.spawn()?))?;
    drop(command);
    let (inside, published) = (listeners.inside.len(), listeners.published.iter().map(|(_, port)| *port).collect());
    channel.send(
        &RelaySetup { hosts: hosts.clone(), asks, user, supervisor: process::getpid().as_raw_pid(), inside, published },
        None,
    )?;
    for listener in listeners.iter() {
        channel.send(&(), [listener.as_fd()])?;
    }
    Ok((relay, channel))
}

fn main() -> i32 {
    let serve = || {
        let _blocked = Blocked::all()?;
        let channel = SeqPacket::from(inherited::take(0)?);
        inherited::close_all();
        let (setup, _): (RelaySetup, _) = channel.receive().ok_or(Errno::PIPE)?;
        let files = raise_descriptor_limit()?;
        let receive = |count| {
            (0..count)
                .map(|_| channel.receive::<()>().and_then(|(_, fd)| fd).ok_or(Errno::PIPE))
                .collect::<Result<Vec<_>>>()
        };
        let inside = receive(setup.inside)?;
        let published = receive(setup.published.len())?.into_iter().zip(setup.published.iter().copied()).collect();
        let listeners = Listeners { inside, published };
        let syns = confine(&listeners, &setup)?;
        RelayLoop::new(listeners, syns, channel, setup.hosts, setup.asks, files)?.serve()
    };
    serve().is_err().into()
}

/// Returns a socket that sees every attempt to connect in the jail, which takes a capability to make.
fn confine(listeners: &Listeners, setup: &RelaySetup) -> Result<OwnedFd> {
    let pages =
        std::fs::read_to_string("/proc/self/statm").ok().and_then(|sizes| sizes.split(' ').nth(5)?.parse::<u64>().ok());
    lower_limit(Resource::Data, pages.ok_or(Errno::NOENT)? * rustix::param::page_size() as u64 + MAX_MEMORY)?;
    join(&net::namespace_of(listeners.inside.first().ok_or(Errno::NOTSOCK)?)?, thread::LinkNameSpaceType::Network)?;
    if let Some((uid, gid)) = setup.user {
        users::switch_to(uid, gid)?;
    }
    let syns = net::watch_connects()?;
    capabilities::keep_only(CapabilitySet::NET_BIND_SERVICE)?;
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    if process::getppid() != Pid::from_raw(setup.supervisor) {
        return Err(Errno::SRCH);
    }
    thread::set_name(NAME)?;
    thread::set_no_new_privs(true)?;
    let filter = filter(!setup.published.is_empty()).or(Err(Errno::INVAL))?;
    let instruction =
        |each: seccompiler::sock_filter| Instruction { code: each.code, jt: each.jt, jf: each.jf, k: each.k };
    // The crate's own call would turn on speculation barriers before Linux 5.16.
    seccomp::install(&Vec::from_iter(filter.into_iter().map(instruction))).map(|()| syns)
}

/// It connects only to bring a published port's visitors in.
fn filter(publishes: bool) -> std::result::Result<BpfProgram, seccompiler::BackendError> {
    let calls = CALLS.into_iter().chain([SYS_getrandom]).chain(publishes.then_some(SYS_connect));
    let mut rules: BTreeMap<i64, Vec<SeccompRule>> = calls.map(|call| (call, Vec::new())).collect();
    for family in [AF_INET, AF_INET6] {
        let is_family = SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, family as u64)?;
        rules.entry(SYS_socket).or_default().push(SeccompRule::new(vec![is_family])?);
    }
    SeccompFilter::new(
        rules,
        SeccompAction::Errno(EPERM as u32),
        SeccompAction::Allow,
        std::env::consts::ARCH.try_into()?,
    )?
    .try_into()
}
