//! The only way out to the network.
//!
//! The jail's network namespace has nothing but a loopback, with 198.18.0.0/15 on it. A confined
//! `process` in that namespace answers its DNS queries, gives each allowed name an address of its
//! own there, and accepts the connections to those. It reads the jail's bytes and so is trusted
//! with nothing: the `dialer`, in the supervisor, resolves the real name, checks it and connects.
//!
//! Neither starts until the jail first uses the network.
#![forbid(unsafe_code)]

mod confine;
mod connection;
mod dialer;
mod indexes;
pub(crate) mod inspect;
mod process;
mod protocol;
mod proxy;
pub(crate) mod resolver;

use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

pub use indexes::ResolvedAllowlist;

use crate::error::{Context, Result};
use crate::plan::Identity;
use crate::policy::Policy;
use crate::supervise::Audit;
use crate::sys::descriptors::becomes_readable;
use crate::sys::process::Child;
use crate::util::seqpacket::SeqPacket;
use dialer::Dialer;
use indexes::Learnt;
use protocol::FromDialer;
use proxy::Proxies;

/// How long the jail's last bytes may take to leave once it has ended.
const LAST_BYTES: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_millis(20);

/// The sockets on which the gateway is called.
#[derive(Default)]
struct Doors {
    /// In the jail: the resolver's, then those for the addresses that entries give outright.
    inside: Vec<OwnedFd>,
    /// On the host: the published ports.
    published: Vec<OwnedFd>,
}

/// The supervisor's hold on a jail's gateway.
pub(crate) struct Gateway {
    reach: ResolvedAllowlist,
    proxies: Proxies,
    identity: Identity,
    audit: Arc<Audit>,
    /// Ours until the process starts. If it then dies, they close and the jail has no network.
    doors: Doors,
    /// Finding a package index's hosts, which comes before the start.
    scouting: Option<JoinHandle<Vec<Learnt>>>,
    running: Option<(Child, Arc<SeqPacket>, JoinHandle<()>)>,
}

impl Gateway {
    /// Does what can fail before the command runs.
    pub fn prepare(policy: &Policy, reach: ResolvedAllowlist, identity: Identity, audit: &Arc<Audit>) -> Result<Self> {
        let publish = |port: &u16| {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, *port))
                .and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
            listener
                .map(OwnedFd::from)
                .cannot(format_args!("publish port {port}"))
                .map_err(|error| error.with_fix("choose a free port from 1024 up"))
        };
        let doors = Doors {
            inside: Vec::new(),
            published: policy.network().publish.iter().map(publish).collect::<Result<_>>()?,
        };
        let proxies = if policy.network().allows_any() { Proxies::of(policy)? } else { Proxies::default() };
        Ok(Self { reach, proxies, identity, audit: audit.clone(), doors, scouting: None, running: None })
    }

    /// Takes a socket that the init made.
    pub fn add_door(&mut self, socket: OwnedFd) {
        self.doors.inside.push(socket);
    }

    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        let doors = self.doors.inside.iter().chain(&self.doors.published).filter(|_| self.scouting.is_none());
        let process = self.running.iter().map(|(process, ..)| &process.pidfd);
        doors.chain(process).map(|fd| PollFd::new(fd, PollFlags::IN))
    }

    /// How soon `advance` must be called even if nothing happens.
    pub fn tick(&self) -> Option<Duration> {
        self.scouting.as_ref().map(|_| TICK)
    }

    pub fn advance(&mut self, happened: &mut impl Iterator<Item = PollFlags>) {
        let called = happened.take(self.interests().count()).filter(|events| !events.is_empty()).count() > 0;
        let started = if let Some(scouting) = self.scouting.take_if(|scouting| scouting.is_finished()) {
            self.reach.add(scouting.join().unwrap_or_default());
            self.start()
        } else if !called {
            Ok(())
        } else if self.running.take().is_some() {
            Err(crate::Error::new("the gateway has died"))
        } else if let Some(scout) = self.reach.take_scouting() {
            std::thread::Builder::new()
                .spawn(scout)
                .map(|thread| self.scouting = Some(thread))
                .cannot("ask the package index")
        } else {
            self.start()
        };
        if let Err(error) = started {
            self.doors = Doors::default();
            self.audit.notice(format_args!("the jail has no network any more: {}", error.cause()));
        }
    }

    fn start(&mut self) -> Result<()> {
        let doing = "start the gateway";
        // Only now, since they are of no concern to a jail that never uses the network.
        self.reach.problems.drain(..).for_each(|problem| self.audit.notice(problem));
        let doors = std::mem::take(&mut self.doors);
        let (ours, theirs) = SeqPacket::pair().cannot(doing)?;
        let process = confine::start(doors, theirs, &self.reach.hosts, &self.identity).cannot(doing)?;
        let ours = Arc::new(ours);
        let dialer = Dialer::new(ours.clone(), &self.reach, std::mem::take(&mut self.proxies), self.audit.clone());
        self.running = Some((process, ours, std::thread::Builder::new().spawn(|| dialer.serve()).cannot(doing)?));
        Ok(())
    }

    /// With the jail gone, lets what it has sent leave, and hears the last refusals.
    pub fn finish(mut self) {
        // A command may connect, write and end before anything has answered.
        if self.doors.inside.iter().any(|door| becomes_readable(door, Duration::ZERO)) && self.scouting.is_none() {
            let _ = self.start();
        }
        if let Some((process, line, dialer)) = self.running {
            let _ = line.send(&FromDialer::Finish, None);
            becomes_readable(&process.pidfd, LAST_BYTES);
            drop(process);
            let _ = dialer.join();
        }
    }
}
