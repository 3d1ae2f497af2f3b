//! The jail's own network: a loopback, and the sockets on which it calls the gateway.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use rustix::net::SocketType;

use crate::policy::{Hosts, NetworkMode, Policy, UnixSockets};

/// The loopback's address in the range whose others stand for allowed names, and its prefix length.
pub(crate) const NAMES_RANGE: (Ipv4Addr, u8) = (Ipv4Addr::new(198, 18, 0, 1), 15);

#[derive(Debug, Default)]
pub(crate) struct PrivateNetwork {
    /// More addresses for the loopback, with their prefix lengths.
    pub addresses: Vec<(IpAddr, u8)>,
    /// The sockets to make and hand to the supervisor, the resolver's first.
    pub doors: Vec<(SocketAddr, SocketType)>,
}

impl PrivateNetwork {
    /// There is none if the jail shares the host's.
    pub(super) fn new(policy: &Policy, hosts: &Hosts) -> Option<Self> {
        let switches = policy.switches();
        let mut network = Self::default();
        // With no host allowed, the resolver is there only to say which one was asked for.
        if switches.unix_sockets != UnixSockets::Listen {
            network.doors.push(((Ipv4Addr::LOCALHOST, 53).into(), SocketType::DGRAM));
        }
        if policy.network().allows_any() {
            network.addresses.push((NAMES_RANGE.0.into(), NAMES_RANGE.1));
        }
        for address in hosts.addresses() {
            let single = (address.ip(), if address.is_ipv4() { 32 } else { 128 });
            if !address.ip().is_loopback() && !network.addresses.contains(&single) {
                network.addresses.push(single);
            }
            network.doors.push((address, SocketType::STREAM));
        }
        (switches.network_mode == NetworkMode::Private).then_some(network)
    }
}
