//! Resolves a host, checks it against the policy and connects, in the supervisor.

use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::{Arc, Mutex};

use super::connect::connect;
use super::intercept::Route;
use super::probe::IndexProbe;
use super::proxy::Proxies;
use super::resolver::RESOLVER;
use crate::error::{quoted, reason};
use crate::rules::{AddressClass, Host, Hosts, Intercepted, LOOPBACK};
use crate::sandbox::{Event, EventSink, Refusal, Subject};
use crate::sys::net::own_addresses;
use crate::util::sync::lock;

pub(super) struct Connector {
    /// A grant replaces them.
    pub hosts: Mutex<Arc<Hosts>>,
    pub intercepted: Intercepted,
    pub probe: Option<Arc<IndexProbe>>,
    pub proxies: Proxies,
    pub events: Arc<dyn EventSink>,
}

pub(super) struct Dialed {
    /// It does not block.
    pub stream: TcpStream,
    pub route: Route,
}

impl Connector {
    pub fn hosts(&self) -> Arc<Hosts> {
        lock(&self.hosts).clone()
    }

    /// A failure has been reported. The error is what the jail may know of it.
    pub fn dial(&self, host: &Host, port: u16) -> Result<Dialed, String> {
        const REFUSED: &str = "the policy does not allow its address";
        tracing::debug!(%host, port, "dialing");
        if !self.hosts().decide(host, port).allowed {
            self.refuse_name(host, Some(port));
            return Err(REFUSED.into());
        }
        if let Some(name) = self.name_with_rules(host, port) {
            self.refuse(host, Some(port), format!("it may be the address of {name}, which has rules"), None);
            return Err(REFUSED.into());
        }
        let resolved = resolve(host, port);
        let (addresses, hosts) = self.permitted(host, port, resolved.as_deref().unwrap_or_default()).ok_or(REFUSED)?;
        let direct = || {
            let stream = resolved.and_then(|_| connect(&addresses))?;
            let is_to_named_address = hosts.decide(&Host::Address(stream.peer_addr()?.ip()), port).allowed;
            Ok(Dialed { stream, route: Route { proxy: None, is_to_named_address } })
        };
        let through = |(stream, proxy)| Dialed { stream, route: Route { proxy, is_to_named_address: false } };
        let dialed = match self.proxies.for_target(host, port, &addresses) {
            // Outside a jail, only web clients would have used the proxy.
            Some(proxy) if port != 80 && port != 443 => proxy.connect(host, port).map(through).or_else(|_| direct()),
            Some(proxy) => proxy.connect(host, port).map(through),
            None => direct(),
        };
        let dialed = dialed.and_then(|dialed| dialed.stream.set_nonblocking(true).map(|()| dialed));
        // The jail may see only a reset, which says nothing of the cause.
        dialed.map_err(|error| reason(&error)).inspect_err(|why| self.unreachable(host, port, why.clone()))
    }

    /// A name on the LAN needs an entry for its address, which must not be a way around the name's rules.
    fn name_with_rules(&self, host: &Host, port: u16) -> Option<String> {
        let Host::Address(address) = host else { return None };
        if self.intercepted.has_rules(host, port) {
            return None;
        }
        let hosts = self.hosts();
        let has_rules = |name: &Host| self.intercepted.has_rules(name, port) && hosts.decide(name, port).allowed;
        let leads_there = |name: &Host| {
            resolve(name, port).unwrap_or_default().iter().any(|found| Host::Address(found.ip()).is_same(host))
        };
        for domain in self.intercepted.with_rules.iter().chain(&hosts.allow).filter_map(|entry| entry.domain()) {
            let (name, beneath) = (Host::Name(domain.into()), Host::Name(format!("*.{domain}")));
            // Nobody can list the addresses of the names beneath it.
            if has_rules(&beneath) && !address.is_loopback() {
                return Some(beneath.to_string());
            }
            if has_rules(&name) && leads_there(&name) {
                return Some(name.to_string());
            }
        }
        None
    }

    /// Those of `addresses` that the jail may reach, and the entries that say so. `None` if that leaves none of them.
    fn permitted(&self, host: &Host, port: u16, addresses: &[SocketAddr]) -> Option<(Vec<SocketAddr>, Arc<Hosts>)> {
        let (own, written) = (own_addresses().ok()?, self.hosts());
        let hosts = match &self.probe {
            Some(probe) => Arc::new(probe.visit(host, port, addresses, &own, &written)),
            None => written.clone(),
        };
        let permitted: Vec<SocketAddr> =
            addresses.iter().filter(|address| hosts.refuses(**address, &own).is_none()).copied().collect();
        let Some(first) = addresses.first().filter(|_| permitted.is_empty()) else { return Some((permitted, hosts)) };
        let opens = AddressClass::of(first.ip(), &own).can_be_opened()
            && written.decide(&Host::Address(first.ip()), port).rule.is_none();
        self.refuse(
            host,
            Some(port),
            hosts.refuses(*first, &own).unwrap_or_default(),
            opens.then(|| first.to_string()),
        );
        None
    }

    pub fn unreachable(&self, host: &Host, port: u16, why: String) {
        self.events.unreachable(format!("{host}:{port}"), why);
    }

    pub fn refuse_name(&self, host: &Host, port: Option<u16>) {
        if *host == Host::Address(RESOLVER.ip()) && port == Some(RESOLVER.port()) {
            return self.refuse(host, port, "the jail's resolver answers over UDP, and not over TCP".into(), None);
        }
        let hosts = self.hosts();
        let decision = hosts.decide(host, port.unwrap_or(443));
        let entry = host.entry(port.filter(|port| ![80, 443].contains(port)));
        self.refuse(host, port, decision.to_string(), decision.rule.is_none().then_some(entry));
    }

    pub fn refuse(&self, host: &Host, port: Option<u16>, rule: String, entry: Option<String>) {
        let fix = entry.as_ref().map(|entry| format!("--allow-host {}", quoted(entry)));
        self.events.emit(Event::Refused(Refusal::new(
            Subject::Host { host: host.to_string(), port, entry },
            rule,
            fix,
        )));
    }
}

/// The one look-up whose answer is both checked and connected to.
fn resolve(host: &Host, port: u16) -> std::io::Result<Vec<SocketAddr>> {
    let at = |address: IpAddr| SocketAddr::new(address, port);
    match host {
        Host::Name(name) => (name.as_str(), port).to_socket_addrs().map(Iterator::collect),
        // A server on `localhost` may have either family. Each is checked like any address.
        Host::Address(address) if LOOPBACK.contains(address) => Ok(LOOPBACK.map(at).to_vec()),
        Host::Address(address) => Ok(vec![at(*address)]),
    }
}
