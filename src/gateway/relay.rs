//! The gateway's relay: one thread that answers look-ups, accepts connections and relays them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};

use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::{Errno, Result};
use rustix::net::{self, RecvFlags, SendFlags, SocketFlags, SocketType};
use serde::{Deserialize, Serialize};

use super::connection::{Connection, Cut, Next, Tools};
use super::protocol::{FromDialer, ToDialer};
use super::resolver::{self, NameStatus};
use super::waiting::{Query, WaitingLookUps};
use crate::rules::{Host, HostRule, Hosts, Intercepted};
use crate::sys::net::{listen, socket_for};
use crate::util::seqpacket::SeqPacket;

/// The loopback's address in the range whose others stand for allowed names, and its prefix length.
pub(crate) const NAMES_RANGE: (Ipv4Addr, u8) = (Ipv4Addr::new(198, 18, 0, 1), 15);
const MAX_NAMES: usize = 16_384;
/// How many are read before the others have their turn.
const MAX_PACKETS: usize = 256;
const MAX_CONNECTIONS: usize = 4096;
/// A connection has two sockets and at most two pipes, and as much again is left for listening.
const FILES_A_CONNECTION: u64 = 8;

/// What an event is about. The numbers after these are listeners and connections.
const RESOLVER: u64 = 0;
const SYNS: u64 = 1;
const CHANNEL: u64 = 2;

pub(crate) fn is_in_names_range(address: IpAddr) -> bool {
    let (first, prefix) = NAMES_RANGE;
    matches!(address, IpAddr::V4(address) if (address.to_bits() ^ first.to_bits()).leading_zeros() >= prefix.into())
}

/// The sockets on which the gateway is called.
#[derive(Default)]
pub(super) struct Listeners {
    /// In the jail: the resolver's, then those for the addresses that entries give outright.
    pub inside: Vec<OwnedFd>,
    /// On the host: the published ports, each with the jail's port that it leads to.
    pub published: Vec<(OwnedFd, u16)>,
}

impl Listeners {
    pub fn iter(&self) -> impl Iterator<Item = &OwnedFd> {
        self.inside.iter().chain(self.published.iter().map(|(socket, _)| socket))
    }
}

/// What the relay knows of the policy.
#[derive(Serialize, Deserialize)]
pub(super) struct RelayRules {
    pub hosts: Hosts,
    pub intercepted: Intercepted,
    pub asks: bool,
}

pub(super) struct RelayLoop {
    hosts: Hosts,
    intercepted: Intercepted,
    /// None unless the jail asks for hosts.
    look_ups: Option<WaitingLookUps>,
    poller: OwnedFd,
    channel: SeqPacket,
    resolver: OwnedFd,
    syns: OwnedFd,
    /// Each allowed name that was looked up, by its address here and the other way round.
    names: BTreeMap<IpAddr, String>,
    addresses: BTreeMap<String, Ipv4Addr>,
    listeners: BTreeMap<u64, PortListener>,
    /// With whether the jail is the side that connected.
    connections: BTreeMap<u64, (Connection, bool)>,
    most_connections: usize,
    /// Listeners and connections that have more to do, with no event to say so.
    ready: VecDeque<u64>,
    /// Listeners that wait for a connection to end.
    waiting: BTreeSet<u64>,
    tools: Tools,
    last_id: u64,
}

struct PortListener {
    socket: OwnedFd,
    address: SocketAddr,
    /// For a published port, the jail's own.
    jail_port: Option<u16>,
}

impl RelayLoop {
    pub fn new(listeners: Listeners, syns: OwnedFd, channel: SeqPacket, rules: RelayRules, files: u64) -> Result<Self> {
        let mut inside = listeners.inside.into_iter();
        let (poller, resolver) = (epoll::create(epoll::CreateFlags::CLOEXEC)?, inside.next().ok_or(Errno::NOTSOCK)?);
        for (id, fd) in [(RESOLVER, resolver.as_fd()), (SYNS, syns.as_fd()), (CHANNEL, channel.as_fd())] {
            epoll::add(&poller, fd, EventData::new_u64(id), EventFlags::IN)?;
        }
        let mut relay = Self {
            hosts: rules.hosts,
            intercepted: rules.intercepted,
            look_ups: rules.asks.then(WaitingLookUps::default),
            poller,
            channel,
            resolver,
            syns,
            names: BTreeMap::new(),
            addresses: BTreeMap::new(),
            listeners: BTreeMap::new(),
            connections: BTreeMap::new(),
            most_connections: MAX_CONNECTIONS.min((files / FILES_A_CONNECTION) as usize),
            ready: VecDeque::new(),
            waiting: BTreeSet::new(),
            tools: Tools::new(),
            last_id: CHANNEL,
        };
        inside.try_for_each(|socket| relay.add_listener(socket, None))?;
        listeners.published.into_iter().try_for_each(|(socket, port)| relay.add_listener(socket, Some(port)))?;
        Ok(relay)
    }

    /// Returns once the jail has ended and all that it sent has left, or the supervisor has gone.
    pub fn serve(mut self) -> Result<()> {
        let (mut events, mut finishing) = (Vec::with_capacity(256), false);
        loop {
            let done =
                finishing && self.connections.values().all(|(connection, from_jail)| connection.is_sent(*from_jail));
            let wait = (done || !self.ready.is_empty()).then(Timespec::default);
            events.clear();
            rustix::io::retry_on_intr(|| {
                epoll::wait(&self.poller, rustix::buffer::spare_capacity(&mut events), wait.as_ref())
            })?;
            let served = |id: u64| {
                id != CHANNEL
                    && !self.connections.contains_key(&(id / 2 * 2))
                    && self.listeners.get(&id).is_none_or(|at| at.jail_port.is_none())
            };
            if done && self.ready.is_empty() && !events.iter().any(|event| served(event.data.u64())) {
                return Ok(());
            }
            for event in &events {
                match event.data.u64() {
                    RESOLVER => self.answer_look_up()?,
                    SYNS => self.notice_attempts()?,
                    CHANNEL => match self.channel.receive_all().ok_or(Errno::PIPE)? {
                        (FromDialer::Flush, _) => {
                            self.notice_attempts()?;
                            self.channel.send(&ToDialer::Flushed, None)?;
                        }
                        (FromDialer::Finish, _) => finishing = true,
                        (FromDialer::Dialed { id, proxy }, mut far) => self.connect(id, far.pop(), proxy),
                        (FromDialer::Allow(rule), listeners) => self.allow(rule, listeners)?,
                        (FromDialer::Decided(host), _) => self.answer_waiting(&host)?,
                        (FromDialer::Identify(address), _) => {
                            self.channel.send(&ToDialer::Identified { address, host: self.host_at(address) }, None)?
                        }
                    },
                    id => {
                        let flags = event.flags;
                        if let Some((connection, _)) = self.connections.get_mut(&id) {
                            connection.near_closed |= flags.contains(EventFlags::RDHUP);
                        }
                        self.ready.push_back(id / 2 * 2);
                    }
                }
            }
            for id in std::mem::take(&mut self.ready).into_iter().collect::<BTreeSet<u64>>() {
                self.accept(id);
                self.advance(id)?;
            }
        }
    }

    /// Ids are even. The next odd one stands for a connection's far side.
    fn watch(&mut self, socket: &OwnedFd, id: Option<u64>) -> Result<u64> {
        self.last_id += 2;
        let (id, flags) =
            (id.unwrap_or(self.last_id), EventFlags::IN | EventFlags::OUT | EventFlags::RDHUP | EventFlags::ET);
        epoll::add(&self.poller, socket, EventData::new_u64(id), flags).map(|()| id)
    }

    fn add_listener(&mut self, socket: OwnedFd, jail_port: Option<u16>) -> Result<()> {
        let (id, address) = (self.watch(&socket, None)?, net::getsockname(&socket)?.try_into()?);
        self.listeners.insert(id, PortListener { socket, address, jail_port });
        Ok(())
    }

    fn answer_look_up(&mut self) -> Result<()> {
        let mut query = [0; 1500];
        let Ok((length, _, Some(client))) = net::recvfrom(&self.resolver, &mut query[..], RecvFlags::empty()) else {
            return Ok(());
        };
        self.answer(Query { bytes: query.get(..length).unwrap_or_default().to_vec(), client }, true)
    }

    /// If it `may_wait`, one that no rule covers gets no reply yet.
    fn answer(&mut self, query: Query, may_wait: bool) -> Result<()> {
        let mut undecided = None;
        let reply = resolver::reply(&query.bytes, |host, needs_records| {
            if may_wait && !needs_records && self.can_ask_for(&host) {
                undecided = Some(host);
                return NameStatus::Undecided;
            }
            self.look_up(host, needs_records)
        });
        if let Some(reply) = reply {
            let _ = net::sendto(&self.resolver, &reply, SendFlags::empty(), &query.client);
        }
        if let Some((host, look_ups)) = undecided.zip(self.look_ups.as_mut()) {
            let from = SocketAddr::try_from(query.client.clone()).map_or(0, |client| client.port());
            if look_ups.add(host.to_string(), query) {
                self.channel.send(&ToDialer::Ask { host, from }, None)?;
            }
        }
        Ok(())
    }

    fn can_ask_for(&self, host: &Host) -> bool {
        self.look_ups.as_ref().is_some_and(|look_ups| look_ups.has_room_for(&host.to_string()))
            && self.hosts.ports(host).is_empty()
            && self.hosts.is_unlisted(host, None)
    }

    fn answer_waiting(&mut self, host: &Host) -> Result<()> {
        let queries = self.look_ups.as_mut().map(|look_ups| look_ups.take(&host.to_string()));
        queries.into_iter().flatten().try_for_each(|query| self.answer(query, false))
    }

    /// The names that have an address already may have more ports now.
    fn allow(&mut self, rule: HostRule, listeners: Vec<OwnedFd>) -> Result<()> {
        let added = Hosts { allow: vec![rule.clone()], deny: self.hosts.deny.clone() };
        self.hosts.allow.push(rule);
        for (name, address) in self.addresses.clone() {
            // Where that fails, the jail's connection is refused.
            let _ = self.listen(address, added.ports(&Host::Name(name)));
        }
        listeners.into_iter().try_for_each(|socket| self.add_listener(socket, None))
    }

    fn listen(&mut self, address: Ipv4Addr, ports: BTreeSet<u16>) -> Result<()> {
        for port in ports {
            match listen((address, port).into(), SocketType::STREAM) {
                // A server in the jail has this port on all addresses.
                Err(Errno::ADDRINUSE) => {}
                socket => self.add_listener(socket?, None)?,
            }
        }
        Ok(())
    }

    fn look_up(&mut self, host: Host, needs_records: bool) -> NameStatus {
        let (ports, name) = (self.hosts.ports(&host), host.to_string());
        if needs_records {
            let _ = self.channel.send(&ToDialer::Unanswered { host }, None);
        } else if ports.is_empty() {
            let _ = self.channel.send(&ToDialer::Refused { host, port: None }, None);
        }
        if ports.is_empty() {
            return NameStatus::Refused;
        }
        if let Some(address) = self.addresses.get(&name) {
            return NameStatus::At(*address);
        }
        let after = self
            .names
            .last_key_value()
            .and_then(|(last, _)| if let IpAddr::V4(last) = last { Some(*last) } else { None });
        let is_free = |address: &Ipv4Addr| self.hosts.ports(&Host::Address((*address).into())).is_empty();
        let free = (after.unwrap_or(NAMES_RANGE.0).to_bits() + 1..).map(Ipv4Addr::from_bits).find(is_free);
        let Some(address) = free.filter(|_| self.names.len() < MAX_NAMES) else { return NameStatus::Failed };
        self.names.insert(address.into(), name.clone());
        if self.listen(address, ports).is_err() {
            return NameStatus::Failed;
        }
        self.addresses.insert(name, address);
        NameStatus::At(address)
    }

    /// Nothing listens on a port that is not allowed, so only the packet tells of the attempt.
    fn notice_attempts(&mut self) -> Result<()> {
        for _ in 0..MAX_PACKETS {
            let mut packet = [0; 64];
            if net::recv(&self.syns, &mut packet[..], RecvFlags::DONTWAIT).is_err() {
                break;
            }
            self.notice_attempt(&packet)?;
        }
        Ok(())
    }

    fn notice_attempt(&self, packet: &[u8; 64]) -> Result<()> {
        let (address, tcp) =
            (IpAddr::from([packet[16], packet[17], packet[18], packet[19]]), usize::from(packet[0] & 0xf) * 4);
        let (host, port) = (self.host_at(address), u16::from_be_bytes([packet[tcp + 2], packet[tcp + 3]]));
        match host {
            Host::Name(_) if !self.hosts.decide(&host, port).allowed => {
                self.channel.send(&ToDialer::Refused { host, port: Some(port) }, None)
            }
            _ => Ok(()),
        }
    }

    fn host_at(&self, address: IpAddr) -> Host {
        self.names.get(&address).map_or(Host::Address(address), |name| Host::Name(name.clone()))
    }

    fn accept(&mut self, id: u64) {
        let Some(PortListener { socket, address, jail_port }) = self.listeners.get(&id) else { return };
        let (address, jail_port) = (*address, *jail_port);
        // A server may never close its side. The oldest connection that waits for one makes room.
        let mut half_closed = None;
        if self.connections.len() >= self.most_connections {
            half_closed =
                self.connections.iter().find(|(_, (open, from_jail))| open.is_sent(*from_jail)).map(|(id, _)| *id);
            if half_closed.is_none() {
                if self.waiting.insert(id) {
                    let _ = self.channel.send(&ToDialer::Full { connections: self.most_connections }, None);
                }
                return;
            }
        }
        let accepted = net::accept_with(socket, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK);
        let (host, port) = (self.host_at(address.ip()), address.port());
        if let Ok(near) = &accepted
            && jail_port.is_none()
            && self.intercepted.contains(&host, port)
        {
            let _ = self.channel.send(&ToDialer::Intercept { host, port }, [near.as_fd()]);
            return self.ready.push_back(id);
        }
        if let (Ok(_), Some(oldest)) = (&accepted, half_closed) {
            self.close(oldest, true);
        }
        match accepted.and_then(|near| Ok((self.watch(&near, None)?, near))) {
            Err(Errno::AGAIN) => {}
            Err(Errno::CONNABORTED) => self.ready.push_back(id),
            Err(_) => drop(self.waiting.insert(id)),
            Ok((new, near)) => {
                self.connections.insert(new, (Connection::new(near, host, port), jail_port.is_none()));
                self.ready.extend([id, new]);
                if let Some(port) = jail_port {
                    self.connect(new, connect_inside(port), None);
                }
            }
        }
    }

    fn connect(&mut self, id: u64, far: Option<OwnedFd>, proxy: Option<super::protocol::ForwardProxy>) {
        match (far.filter(|far| self.watch(far, Some(id + 1)).is_ok()), self.connections.get_mut(&id)) {
            (Some(far), Some((connection, _))) => {
                connection.connect(far, proxy);
                self.ready.push_back(id);
            }
            _ => self.close(id, true),
        }
    }

    fn advance(&mut self, id: u64) -> Result<()> {
        let Some((connection, from_jail)) = self.connections.get_mut(&id) else { return Ok(()) };
        match connection.advance(&self.hosts, &self.intercepted, &mut self.tools) {
            Ok(Next::Wait) if connection.is_sent(*from_jail) => self.ready.extend(std::mem::take(&mut self.waiting)),
            Ok(Next::Wait) => {}
            Ok(Next::Again) => self.ready.push_back(id),
            Ok(Next::Dial(host, port)) => self.channel.send(&ToDialer::Dial { id, host, port }, None)?,
            Ok(Next::Close) => self.close(id, false),
            Err(Cut(refusal)) => {
                if let Some(refusal) = refusal {
                    self.channel.send(&refusal, None)?;
                }
                self.close(id, true);
            }
        }
        Ok(())
    }

    fn close(&mut self, id: u64, abruptly: bool) {
        if let Some((connection, _)) = self.connections.remove(&id)
            && abruptly
        {
            connection.reset();
        }
        self.ready.extend(std::mem::take(&mut self.waiting));
    }
}

/// A server that listens on `localhost` may have either family. On the loopback, a refusal is known at once.
fn connect_inside(port: u16) -> Option<OwnedFd> {
    [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()].into_iter().find_map(|address| {
        let socket = socket_for(address, SocketType::STREAM).ok()?;
        let begun = matches!(net::connect(&socket, &SocketAddr::new(address, port)), Ok(()) | Err(Errno::INPROGRESS));
        (begun && net::sockopt::socket_error(&socket) == Ok(Ok(()))).then_some(socket)
    })
}
