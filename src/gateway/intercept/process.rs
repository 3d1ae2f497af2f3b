//! Starts and confines the interceptor. It can make no socket, and so reaches only what it is handed.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use libc::*;
use rustix::io::Errno;
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use rustix::thread::CapabilitySet;
use tokio::sync::Semaphore;

use super::connection;
use super::protocol::{FromInterceptor, InterceptorSetup, Vault};
use super::state::State;
use super::supervisor::SupervisorLink;
use crate::gateway::confine;
use crate::sys::exec::run_instead_of_main;
use crate::sys::process::{Child, raise_descriptor_limit};
use crate::sys::signal::Blocked;
use crate::sys::users;
use crate::util::seqpacket::SeqPacket;

/// With this variable, the program is the interceptor.
const VARIABLE: &str = "JAIL_GATEWAY_INTERCEPTOR";
const NAME: &CStr = c"jail-secrets";
/// What it may allocate.
const MAX_MEMORY: u64 = 512 << 20;
const MAX_CONNECTIONS: usize = 512;
const CALLS: &[c_long] = &[
    SYS_read,
    SYS_writev,
    SYS_clock_gettime,
    // For a long message.
    SYS_memfd_create,
    #[cfg(target_arch = "x86_64")]
    SYS_epoll_wait,
];

run_instead_of_main!(VARIABLE, main);

pub(in crate::gateway) fn start(setup: &InterceptorSetup, vault: &OwnedFd) -> io::Result<(Child, SeqPacket)> {
    let (process, channel) = confine::spawn(VARIABLE, NAME)?;
    channel.send(setup, [vault.as_fd()])?;
    Ok((process, channel))
}

fn main() -> i32 {
    run().is_err().into()
}

fn run() -> io::Result<()> {
    let _blocked = Blocked::all()?;
    let channel = confine::take_channel()?;
    confine::limit_memory(MAX_MEMORY)?;
    // Those two read files in `/proc` that this closes to an ordinary user. No secret has been read yet.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let (setup, vault): (InterceptorSetup, _) = channel.receive().ok_or(Errno::PIPE)?;
    let vault = Vault::load(&vault.ok_or(Errno::BADF)?)?;
    raise_descriptor_limit()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    if let Some((uid, gid)) = setup.user {
        users::switch_to(uid, gid)?;
    }
    confine::restrict(NAME, setup.supervisor, CapabilitySet::empty(), confine::allowed_calls(CALLS))?;
    runtime.block_on(async { serve(Arc::new(State::new(SupervisorLink::new(channel)?, setup, vault)?)).await })
}

async fn serve(state: Arc<State>) -> io::Result<()> {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Some((host, port, socket)) = state.supervisor.next_connection().await {
        if places.available_permits() == 0 {
            state.supervisor.tell(&FromInterceptor::Notice(format!(
                "the jail has reached its limit of {MAX_CONNECTIONS} connections to hosts with secrets or rules, so new ones wait"
            )));
        }
        let (state, places) = (state.clone(), places.clone());
        tokio::spawn(async move {
            if let Ok(place) = places.acquire_owned().await {
                // The jail sees its connection close.
                let _ = Box::pin(connection::serve(state, host, port, socket, place)).await;
            }
        });
    }
    Ok(())
}
