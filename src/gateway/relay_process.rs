//! Starts the relay, in the jail's network namespace and as the jail's user.

use std::ffi::CStr;
use std::os::fd::{AsFd, OwnedFd};

use libc::*;
use rustix::io::{Errno, Result};
use rustix::process;
use rustix::thread::{CapabilitySet, LinkNameSpaceType};
use seccompiler::{BackendError, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompRule};
use serde::{Deserialize, Serialize};

use super::confine::{self, AllowedCalls};
use super::relay::{Listeners, RelayLoop, RelayRules};
use crate::sandbox::spec::Ids;
use crate::sys::exec::run_instead_of_main;
use crate::sys::process::{Child, join, raise_descriptor_limit};
use crate::sys::signal::Blocked;
use crate::sys::{net, users};
use crate::util::seqpacket::SeqPacket;

/// With this variable, the program is the relay.
const VARIABLE: &str = "JAIL_GATEWAY_RELAY";
const NAME: &CStr = c"jail-gateway";
/// What it may allocate.
const MAX_MEMORY: u64 = 48 << 20;
const CALLS: [c_long; 7] =
    [SYS_bind, SYS_listen, SYS_accept4, SYS_getsockname, SYS_splice, SYS_pipe2, SYS_epoll_create1];

run_instead_of_main!(VARIABLE, main);

/// The supervisor's first message. One follows for each listener, which comes with it.
#[derive(Serialize, Deserialize)]
struct RelaySetup {
    rules: RelayRules,
    user: Option<Ids>,
    supervisor: i32,
    inside: usize,
    /// The jail's port for each listener on the host.
    published: Vec<u16>,
}

pub(super) fn start(listeners: Listeners, rules: RelayRules, user: Option<Ids>) -> std::io::Result<(Child, SeqPacket)> {
    let (relay, channel) = confine::spawn(VARIABLE, NAME)?;
    let (inside, published) = (listeners.inside.len(), listeners.published.iter().map(|(_, port)| *port).collect());
    channel.send(&RelaySetup { rules, user, supervisor: process::getpid().as_raw_pid(), inside, published }, None)?;
    for listener in listeners.iter() {
        channel.send(&(), [listener.as_fd()])?;
    }
    Ok((relay, channel))
}

fn main() -> i32 {
    let serve = || {
        let _blocked = Blocked::all()?;
        let channel = confine::take_channel()?;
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
        let syns = enter(&listeners, &setup)?;
        RelayLoop::new(listeners, syns, channel, setup.rules, files)?.serve()
    };
    serve().is_err().into()
}

/// Returns a socket that sees every attempt to connect in the jail, which takes a capability to make.
fn enter(listeners: &Listeners, setup: &RelaySetup) -> Result<OwnedFd> {
    confine::limit_memory(MAX_MEMORY)?;
    join(&net::namespace_of(listeners.inside.first().ok_or(Errno::NOTSOCK)?)?, LinkNameSpaceType::Network)?;
    if let Some((uid, gid)) = setup.user {
        users::switch_to(uid, gid)?;
    }
    let syns = net::watch_connects()?;
    let calls = calls(!setup.published.is_empty()).or(Err(Errno::INVAL))?;
    confine::restrict(NAME, setup.supervisor, CapabilitySet::NET_BIND_SERVICE, calls).map(|()| syns)
}

/// It connects only to bring a published port's visitors in.
fn calls(publishes: bool) -> std::result::Result<AllowedCalls, BackendError> {
    let mut calls = confine::allowed_calls(&CALLS);
    if publishes {
        calls.insert(SYS_connect, Vec::new());
    }
    for family in [AF_INET, AF_INET6] {
        let is_family = SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, family as u64)?;
        calls.entry(SYS_socket).or_default().push(SeccompRule::new(vec![is_family])?);
    }
    Ok(calls)
}
