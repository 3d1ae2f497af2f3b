//! The supervisor's side: accepts clients, and lets only those through that may make requests.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use nix::sys::socket::sockopt::PeerCredentials;
use nix::sys::socket::{UnixCredentials, getsockopt};
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::net::{self, SocketFlags};

use super::address::{address, open_namespaces, socket, take_same_namespaces};
use super::closer::Closer;
use super::protocol::{ClientRequest, Greeting, Listing};
use crate::error::{Context, Error, Result};
use crate::sys::descriptors::becomes_readable;
use crate::util::poller::Poller;
use crate::util::seqpacket::SeqPacket;

/// How many clients may have connected without a request, and for how long.
const MAX_PENDING: usize = 128;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);

pub(crate) struct Registry {
    /// There is none inside a jail that may make no Unix socket.
    listener: Option<OwnedFd>,
    /// From the `Sandbox` that owns the jail. It sends connections, and closes when it is dropped.
    owner: Option<SeqPacket>,
    pub listing: Listing,
    pub greeting: Greeting,
    /// Our own, once a client has come.
    namespaces: Option<Vec<OwnedFd>>,
    pending: BTreeMap<u64, (SeqPacket, Instant)>,
    last_id: u64,
    closer: Closer,
    /// The clients that wait for the jail to end.
    waiting: Vec<SeqPacket>,
}

#[derive(Clone, Copy)]
pub(crate) enum RegistryToken {
    Listener,
    Owner,
    Pending(u64),
}

pub(crate) struct Accepted {
    pub request: ClientRequest,
    pub fds: Vec<OwnedFd>,
    pub client: SeqPacket,
}

impl Registry {
    pub fn new(listing: Listing, greeting: Greeting, owner: Option<SeqPacket>) -> Result<Self> {
        let listen = || {
            let socket = socket()?;
            net::bind(&socket, &address(rustix::process::geteuid().as_raw(), &listing.name)?)?;
            net::listen(&socket, libc::SOMAXCONN).map(|()| socket)
        };
        let listener = match listen() {
            Err(Errno::ADDRINUSE) => {
                return Err(Error::new(format_args!("a jail named `{}` is running already", listing.name))
                    .with_fix(format_args!("choose another --name, or end it with `jail stop {}`", listing.name)));
            }
            Err(Errno::PERM) => None,
            socket => Some(socket.cannot("register the jail")?),
        };
        Ok(Self {
            listener,
            owner,
            listing,
            greeting,
            namespaces: None,
            pending: BTreeMap::new(),
            last_id: 0,
            closer: Closer::default(),
            waiting: Vec::new(),
        })
    }

    pub fn is_reachable_by_name(&self) -> bool {
        self.listener.is_some()
    }

    pub fn watch<'a, T>(
        &'a self,
        poller: &mut Poller<'a, T>,
        token: impl Fn(RegistryToken) -> T,
        takes_requests: bool,
    ) {
        if !takes_requests {
            return;
        }
        for (id, (client, deadline)) in &self.pending {
            poller.add(token(RegistryToken::Pending(*id)), client, PollFlags::IN);
            poller.wake_at(Some(*deadline));
        }
        if self.closer.is_full() {
            poller.wake_within(Some(Duration::from_millis(10)));
        } else if let Some(listener) = self.listener.as_ref().filter(|_| self.pending.len() < MAX_PENDING) {
            poller.add(token(RegistryToken::Listener), listener, PollFlags::IN);
        }
        if let Some(owner) = &self.owner {
            poller.add(token(RegistryToken::Owner), owner, PollFlags::IN);
        }
    }

    pub fn tick(&mut self) {
        let is_late = |_: &u64, (client, deadline): &mut (SeqPacket, Instant)| {
            *deadline <= Instant::now() && !becomes_readable(client, Duration::ZERO)
        };
        for (_, (client, _)) in self.pending.extract_if(.., is_late) {
            self.closer.close(client, Vec::new());
        }
    }

    pub fn handle(&mut self, token: RegistryToken) -> Option<Accepted> {
        match token {
            RegistryToken::Listener => {
                let client = net::accept_with(self.listener.as_ref()?, SocketFlags::CLOEXEC).ok()?;
                self.admit(client.into());
            }
            RegistryToken::Owner => match self.owner.as_ref()?.receive() {
                Some(((), Some(client))) => _ = self.greet(client.into()),
                _ => {
                    let request = ClientRequest::Stop { at_once: true };
                    return Some(Accepted { request, fds: Vec::new(), client: self.owner.take()? });
                }
            },
            RegistryToken::Pending(id) => {
                let (client, _) = self.pending.remove(&id)?;
                let (request, mut fds) = client.receive_all()?;
                if take_same_namespaces(&mut fds, self.namespaces.as_ref()?) {
                    return Some(Accepted { request, fds, client });
                }
                self.closer.close(client, fds);
            }
        }
        None
    }

    /// The request is what proves where a client is. This only keeps most strangers from waiting among the clients.
    fn admit(&mut self, client: SeqPacket) {
        // One with no pid here is in a pid namespace above or beside ours.
        let is_ours =
            |peer: &UnixCredentials| peer.pid() != 0 && [0, rustix::process::geteuid().as_raw()].contains(&peer.uid());
        let Some(peer) = getsockopt(&client, PeerCredentials).ok().filter(is_ours) else {
            return self.closer.close(client, Vec::new());
        };
        let id = self.greet(client);
        let is_near = match open_namespaces(peer.pid()) {
            Ok(mut theirs) => self.namespaces.as_ref().is_some_and(|own| take_same_namespaces(&mut theirs, own)),
            // Those of root, or of a process that is not dumpable, are closed to us.
            Err(errno) => peer.uid() == 0 || errno != Errno::NOENT,
        };
        if !is_near && let Some((client, _)) = self.pending.remove(&id) {
            self.closer.close(client, Vec::new());
        }
    }

    fn greet(&mut self, client: SeqPacket) -> u64 {
        // If it has gone, the next round shows that.
        let _ = client.try_send(&self.greeting, &[]);
        self.last_id += 1;
        self.pending.insert(self.last_id, (client, Instant::now() + REQUEST_TIMEOUT));
        if self.namespaces.is_none() {
            self.namespaces = open_namespaces("self").ok();
        }
        self.last_id
    }

    pub fn keep_until_closed(&mut self, client: SeqPacket) {
        self.waiting.retain(|earlier| !becomes_readable(earlier, Duration::ZERO));
        self.waiting.push(client);
    }

    /// Frees the name. Returns the connections of those who wait for the end.
    pub fn close(self) -> Vec<SeqPacket> {
        self.waiting
    }
}
