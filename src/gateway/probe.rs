//! Notes the hosts that a package tool visits.

use std::net::{IpAddr, SocketAddr};
use std::sync::Mutex;

use crate::rules::{AddressClass, Host, HostRule, Hosts, Origin};
use crate::util::sync::lock;

pub(crate) struct IndexProbe {
    origin: Origin,
    /// What the tool is set to use.
    configured: Hosts,
    entries: Mutex<Vec<String>>,
}

impl IndexProbe {
    pub fn new(origin: Origin, configured: Hosts) -> Self {
        Self { origin, configured, entries: Mutex::default() }
    }

    pub fn take_entries(&self) -> Vec<String> {
        std::mem::take(&mut *lock(&self.entries))
    }

    /// Returns `hosts` with what has been noted. The index itself may be a mirror on the LAN, but
    /// it cannot send the tool to any other address there.
    pub fn visit(&self, host: &Host, port: u16, addresses: &[SocketAddr], own: &[IpAddr], hosts: &Hosts) -> Hosts {
        let mut entries = lock(&self.entries);
        if entries.is_empty() || self.configured.decide(host, port).allowed {
            entries.extend(local_entries(addresses.iter().copied(), own));
        }
        entries.push(format!("{host}:{port}"));
        Hosts { allow: [hosts.allow.clone(), allowing(&entries, &self.origin)].concat(), deny: Vec::new() }
    }
}

pub(crate) fn allowing(entries: &[String], origin: &Origin) -> Vec<HostRule> {
    entries.iter().filter_map(|entry| HostRule::allowing(entry, origin).ok()).collect()
}

/// An entry for each of `addresses` that needs one.
pub(crate) fn local_entries(
    addresses: impl Iterator<Item = SocketAddr>,
    own: &[IpAddr],
) -> impl Iterator<Item = String> {
    addresses
        .filter(|address| AddressClass::of(address.ip(), own) != AddressClass::Public)
        .map(|address| address.to_string())
}
