//! The supervisor's hold on a jail's gateway.

use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::event::PollFlags;

use super::confine;
use super::dialer::Dialer;
use super::probe::IndexProbe;
use super::protocol::FromDialer;
use super::proxy::Proxies;
use super::relay::Listeners;
use crate::error::{Context, Error, Result};
use crate::policy::{Origin, Policy, PublishedPort};
use crate::rules::Hosts;
use crate::sandbox::spec::{IdMap, Ids};
use crate::sandbox::{Event, EventSink};
use crate::sys::descriptors::becomes_readable;
use crate::sys::process::Child;
use crate::util::poller::Poller;
use crate::util::seqpacket::SeqPacket;

/// How long the jail's last bytes may take to leave once it has ended.
const LAST_BYTES: Duration = Duration::from_secs(5);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(20);

/// What a jail may reach.
#[derive(Default)]
pub(crate) struct GatewayHosts {
    pub hosts: Hosts,
    /// Why some may be lacking, in words.
    pub problems: Vec<String>,
    pub probe: Option<Arc<IndexProbe>>,
    /// Finds the whole of it, which may take long. It runs at the jail's first use of the network.
    pub complete: Option<Box<dyn FnOnce() -> GatewayHosts + Send>>,
}

pub(crate) struct Gateway {
    allowed: GatewayHosts,
    proxies: Proxies,
    /// The jail's user, where root has chosen it.
    user: Option<Ids>,
    events: Arc<dyn EventSink>,
    /// Ours until the relay starts. If it then dies, they close and the jail has no network.
    listeners: Listeners,
    completing: Option<JoinHandle<GatewayHosts>>,
    running: Option<RunningRelay>,
}

struct RunningRelay {
    relay: Child,
    channel: Arc<SeqPacket>,
    dialer: JoinHandle<()>,
    flushed: mpsc::Receiver<()>,
}

#[derive(Clone, Copy)]
pub(crate) enum GatewayToken {
    Listener,
    Relay,
}

impl Gateway {
    /// Does what can fail before the command runs.
    pub fn prepare(policy: &Policy, allowed: GatewayHosts, ids: IdMap, events: Arc<dyn EventSink>) -> Result<Self> {
        let publish = |(port, origin): (&PublishedPort, &Origin)| {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.host))
                .and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
            let listener = listener.cannot(format_args!("publish port {}", port.host)).map_err(|error| {
                let fix = format!("choose a free port of the host from 1024 up, as in HOSTPORT:{}", port.jail);
                origin.annotate(error.with_fix(fix))
            })?;
            Ok((listener.into(), port.jail))
        };
        let published = policy.network().publish.iter().map(publish).collect::<Result<_>>()?;
        let proxies = if policy.network().allows_any() { Proxies::of(policy)? } else { Proxies::default() };
        let user = if let IdMap::Other(ids) = ids { Some(ids) } else { None };
        let listeners = Listeners { inside: Vec::new(), published };
        Ok(Self { allowed, proxies, user, events, listeners, completing: None, running: None })
    }

    /// Takes the sockets in the jail's network namespace.
    pub fn add_listeners(&mut self, inside: Vec<OwnedFd>) {
        self.listeners.inside = inside;
    }

    pub fn watch<'a, T>(&'a self, poller: &mut Poller<'a, T>, token: impl Fn(GatewayToken) -> T) {
        if self.completing.is_some() {
            return poller.wake_within(Some(TICK));
        }
        for listener in self.listeners.iter() {
            poller.add(token(GatewayToken::Listener), listener, PollFlags::IN);
        }
        if let Some(RunningRelay { relay, .. }) = &self.running {
            poller.add(token(GatewayToken::Relay), &relay.pidfd, PollFlags::IN);
        }
    }

    pub fn tick(&mut self) {
        if let Some(thread) = self.completing.take_if(|thread| thread.is_finished()) {
            self.allowed = thread.join().unwrap_or_default();
            let started = self.start();
            self.note(started);
        }
    }

    pub fn handle(&mut self, token: GatewayToken) {
        let result = match (token, self.allowed.complete.take()) {
            (GatewayToken::Relay, _) => {
                self.running = None;
                Err(Error::new("the gateway has died"))
            }
            (GatewayToken::Listener, Some(complete)) => {
                let thread = std::thread::Builder::new().spawn(complete).cannot("ask the package index");
                thread.map(|thread| self.completing = Some(thread))
            }
            // Another listener was ready in the same round.
            (GatewayToken::Listener, None) if self.completing.is_some() || self.listeners.inside.is_empty() => Ok(()),
            (GatewayToken::Listener, None) => self.start(),
        };
        self.note(result);
    }

    fn note(&mut self, result: Result<()>) {
        if let Err(error) = result {
            self.listeners = Listeners::default();
            self.events.emit(Event::Notice(format!("the jail has no network any more: {}", error.cause())));
        }
    }

    fn start(&mut self) -> Result<()> {
        let doing = "start the gateway";
        // Only now, since they are of no concern to a jail that never uses the network.
        for problem in self.allowed.problems.drain(..) {
            self.events.emit(Event::Notice(problem));
        }
        let (relay, channel) =
            confine::start(std::mem::take(&mut self.listeners), &self.allowed.hosts, self.user).cannot(doing)?;
        tracing::debug!(pid = relay.pid.as_raw_pid(), "started the gateway's relay");
        let (channel, proxies) = (Arc::new(channel), std::mem::take(&mut self.proxies));
        let dialer = Dialer::new(
            channel.clone(),
            self.allowed.hosts.clone(),
            self.allowed.probe.clone(),
            proxies,
            self.events.clone(),
        );
        let (sender, flushed) = mpsc::sync_channel(1);
        let dialer = std::thread::Builder::new().spawn(move || dialer.serve(&sender)).cannot(doing)?;
        self.running = Some(RunningRelay { relay, channel, dialer, flushed });
        Ok(())
    }

    /// Returns once all that was refused so far has been reported, so that it comes before a command's end.
    pub fn flush_refusals(&self) {
        let Some(RunningRelay { channel, flushed, .. }) = &self.running else { return };
        // An answer that came too late.
        let _ = flushed.try_recv();
        if channel.try_send(&FromDialer::Flush, &[]).is_ok() {
            let _ = flushed.recv_timeout(FLUSH_TIMEOUT);
        }
    }

    /// With the jail gone, lets what it has sent leave, and takes the last refusals.
    pub fn finish(mut self) {
        // A command may connect, write and end before anything has answered.
        if self.listeners.inside.iter().any(|socket| becomes_readable(socket, Duration::ZERO))
            && self.completing.is_none()
        {
            let _ = self.start();
        }
        if let Some(RunningRelay { relay, channel, dialer, .. }) = self.running {
            let _ = channel.send(&FromDialer::Finish, None);
            becomes_readable(&relay.pidfd, LAST_BYTES);
            drop(relay);
            let _ = dialer.join();
        }
    }
}
