//! Makes the child's network namespace for it. That takes about as long as all of its mounts.

use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::CWD;
use rustix::io::{Errno, Result};
use rustix::thread::{ThreadNameSpaceType, UnshareFlags, move_into_thread_name_spaces};

use crate::sandbox::spec::NetworkSpec;
use crate::sys::process::{self, Child};
use crate::sys::{net, procfs};

/// Returns the namespace, which the user namespace of `child` owns, and the spec's listeners in it.
///
/// A helper enters that user namespace in our place. It has gone when this returns, so that nothing
/// in there can reach our mounts through it.
pub(super) fn make_for(child: &Child, spec: &NetworkSpec) -> Result<(OwnedFd, Vec<OwnedFd>)> {
    let mut listeners = Vec::with_capacity(spec.listeners.len());
    let lowest_port = spec.lowest_port.map(|port| port.to_string());
    let mut make = || {
        move_into_thread_name_spaces(child.pidfd.as_fd(), ThreadNameSpaceType::USER)?;
        process::unshare(UnshareFlags::NEWNET)?;
        let socket = net::raise_loopback(&spec.addresses)?;
        if let Some(port) = &lowest_port {
            // This file is that of the writer's own network namespace.
            procfs::write(CWD, "/proc/sys/net/ipv4/ip_unprivileged_port_start", port)?;
        }
        for (address, kind) in &spec.listeners {
            match net::listen(*address, *kind) {
                // `localhost` stands for both families, and this kernel has only one.
                Err(Errno::AFNOSUPPORT) if address.ip().is_loopback() => {}
                listener => listeners.push(listener?),
            }
        }
        net::namespace_of(&socket)
    };
    let mut namespace = Err(Errno::CHILD);
    process::in_helper(&mut || namespace = make())?;
    Ok((namespace?, listeners))
}
