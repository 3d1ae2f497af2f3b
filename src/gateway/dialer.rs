//! Makes the gateway's connections, in the supervisor. It takes nothing on the relay's word.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};

use super::connect::connect;
use super::probe::IndexProbe;
use super::protocol::{ForwardProxy, FromDialer, ToDialer};
use super::proxy::Proxies;
use super::resolver::RESOLVER;
use crate::error::{quoted, reason};
use crate::policy::{AddressClass, Host, Hosts};
use crate::sandbox::{Event, EventSink, Refusal, Subject};
use crate::sys::net::{own_addresses, resolve_without_modules};
use crate::util::seqpacket::SeqPacket;
use crate::util::sync::lock;

/// Resolving and connecting block, so each takes a thread for as long as that lasts.
const MAX_THREADS: usize = 64;
const MAX_WAITING: usize = 8192;

/// Gets the name of a look-up that waits, and the UDP port that it came from.
pub(crate) type LookUpListener = Box<dyn Fn(Host, u16) + Send + Sync>;

pub(super) struct Dialer {
    pub channel: SeqPacket,
    /// A grant replaces them.
    pub hosts: Mutex<Arc<Hosts>>,
    pub probe: Option<Arc<IndexProbe>>,
    pub proxies: Proxies,
    pub events: Arc<dyn EventSink>,
    pub on_look_up: Option<LookUpListener>,
    /// The dials that have been asked for and not answered.
    pub busy: AtomicUsize,
}

impl Dialer {
    fn hosts(&self) -> Arc<Hosts> {
        lock(&self.hosts).clone()
    }

    /// Returns when the relay has gone. A thread that is still connecting ends by itself. `answers` gets those of the
    /// relay to the supervisor's own messages.
    pub fn serve(self: Arc<Self>, answers: &mpsc::SyncSender<ToDialer>) {
        resolve_without_modules();
        let (queue, jobs) = mpsc::sync_channel(MAX_WAITING);
        let (jobs, mut threads) = (Arc::new(Mutex::new(jobs)), 0);
        // The relay may put anything in a name.
        let checked = |host: &Host| Host::parse(&host.to_string()).as_ref() == Some(host);
        while let Some((message, _)) = self.channel.receive() {
            match message {
                ToDialer::Dial { host, .. }
                | ToDialer::Refused { host, .. }
                | ToDialer::Stopped { host, .. }
                | ToDialer::Unanswered { host }
                | ToDialer::Ask { host, .. }
                | ToDialer::Identified { host, .. }
                    if !checked(&host) =>
                {
                    break;
                }
                ToDialer::Refused { host, port } => self.refuse_name(&host, port),
                ToDialer::Stopped { host, port, why } => self.refuse(&host, Some(port), why, None),
                ToDialer::Unanswered { host } => self.refuse(
                    &host,
                    None,
                    "the jail's resolver gives only addresses, and no SRV, TXT, MX or NS records".into(),
                    None,
                ),
                ToDialer::Ask { host, from } => {
                    if let Some(listener) = &self.on_look_up {
                        listener(host, from);
                    }
                }
                ToDialer::Flushed | ToDialer::Identified { .. } => drop(answers.try_send(message)),
                ToDialer::Full { connections } => self.events.emit(Event::Notice(format!(
                    "the jail has reached its limit of {connections} connections, so new ones wait"
                ))),
                ToDialer::Dial { id, host, port } => {
                    if self.busy.fetch_add(1, Ordering::Relaxed) >= threads && threads < MAX_THREADS {
                        let (dialer, jobs) = (self.clone(), jobs.clone());
                        threads += usize::from(std::thread::Builder::new().spawn(move || dialer.work(&jobs)).is_ok());
                    }
                    if threads == 0 || queue.try_send((id, host, port)).is_err() {
                        break;
                    }
                }
            }
        }
        let _ = rustix::net::shutdown(&self.channel, rustix::net::Shutdown::Both);
    }

    fn work(&self, jobs: &Mutex<mpsc::Receiver<(u64, Host, u16)>>) {
        let next = || lock(jobs).recv().ok();
        while let Some((id, host, port)) = next() {
            let (stream, proxy) =
                self.dial(&host, port).filter(|(stream, _)| stream.set_nonblocking(true).is_ok()).unzip();
            self.busy.fetch_sub(1, Ordering::Relaxed);
            if self
                .channel
                .send(&FromDialer::Dialed { id, proxy: proxy.flatten() }, stream.as_ref().map(AsFd::as_fd))
                .is_err()
            {
                break;
            }
        }
    }

    fn dial(&self, host: &Host, port: u16) -> Option<(TcpStream, Option<ForwardProxy>)> {
        tracing::debug!(%host, port, "dialing");
        if !self.hosts().decide(host, port).allowed {
            self.refuse_name(host, Some(port));
            return None;
        }
        let resolved = resolve(host, port);
        let addresses = self.permitted(host, port, resolved.as_deref().unwrap_or_default())?;
        let direct = || resolved.and_then(|_| connect(&addresses)).map(|stream| (stream, None));
        let dialed = match self.proxies.for_target(host, port, &addresses) {
            // Outside a jail, only web clients would have used the proxy.
            Some(proxy) if port != 80 && port != 443 => proxy.connect(host, port).or_else(|_| direct()),
            Some(proxy) => proxy.connect(host, port),
            None => direct(),
        };
        // The jail sees only a reset, which says nothing of the cause.
        dialed.inspect_err(|error| self.events.unreachable(format!("{host}:{port}"), reason(error))).ok()
    }

    /// Those of `addresses` that the jail may reach, or `None` if that leaves none of them.
    fn permitted(&self, host: &Host, port: u16, addresses: &[SocketAddr]) -> Option<Vec<SocketAddr>> {
        let (own, hosts) = (own_addresses().ok()?, self.hosts());
        let probed = self.probe.as_ref().map(|probe| probe.visit(host, port, addresses, &own, &hosts));
        let refuses = |address: &SocketAddr| probed.as_ref().unwrap_or(&hosts).refuses(*address, &own);
        let permitted: Vec<SocketAddr> =
            addresses.iter().filter(|address| refuses(address).is_none()).copied().collect();
        let Some(first) = addresses.first().filter(|_| permitted.is_empty()) else { return Some(permitted) };
        let opens = AddressClass::of(first.ip(), &own).can_be_opened()
            && hosts.decide(&Host::Address(first.ip()), port).rule.is_none();
        self.refuse(host, Some(port), refuses(first).unwrap_or_default(), opens.then(|| first.to_string()));
        None
    }

    fn refuse_name(&self, host: &Host, port: Option<u16>) {
        if *host == Host::Address(RESOLVER.ip()) && port == Some(RESOLVER.port()) {
            return self.refuse(host, port, "the jail's resolver answers over UDP, and not over TCP".into(), None);
        }
        let hosts = self.hosts();
        let decision = hosts.decide(host, port.unwrap_or(443));
        let entry = host.entry(port.filter(|port| ![80, 443].contains(port)));
        self.refuse(host, port, decision.to_string(), decision.rule.is_none().then_some(entry));
    }

    fn refuse(&self, host: &Host, port: Option<u16>, rule: String, entry: Option<String>) {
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
    match host {
        Host::Name(name) => (name.as_str(), port).to_socket_addrs().map(Iterator::collect),
        // A server on `localhost` may have either family. Each is checked like any address.
        Host::Address(address) if *address == Ipv4Addr::LOCALHOST || *address == Ipv6Addr::LOCALHOST => {
            Ok([IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()]
                .map(|address| (address, port).into())
                .to_vec())
        }
        Host::Address(address) => Ok(vec![(*address, port).into()]),
    }
}
