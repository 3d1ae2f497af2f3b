//! The supervisor's hold on a jail's gateway.

use std::net::{IpAddr, Ipv4Addr, TcpListener};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::event::PollFlags;

use super::connector::Connector;
use super::dialer::{Dialer, LookUpListener};
use super::probe::IndexProbe;
use super::protocol::{FromDialer, ToDialer};
use super::proxy::Proxies;
use super::relay::{Listeners, RelayRules};
use super::relay_process;
use super::secrets::{Interception, InterceptorLink};
use crate::error::{Context, Error, Result};
use crate::policy::{Origin, Policy, PublishedPort};
use crate::rules::{Host, HostRule, Hosts};
use crate::sandbox::spec::{IdMap, Ids};
use crate::sandbox::{Event, EventSink};
use crate::sys::descriptors::{becomes_readable, is_ready};
use crate::sys::process::Child;
use crate::util::poller::Poller;
use crate::util::sync::lock;

/// How long the jail's last bytes may take to leave once it has ended.
const LAST_BYTES: Duration = Duration::from_secs(5);
const RELAY_TIMEOUT: Duration = Duration::from_secs(1);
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
    /// What the jail has been granted on top of that.
    granted: Vec<HostRule>,
    /// An error is for the first grant, in a jail that started with no host.
    proxies: Result<Proxies>,
    on_look_up: Option<LookUpListener>,
    pub interception: Option<Arc<Interception>>,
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
    dialer: Arc<Dialer>,
    thread: JoinHandle<()>,
    answers: mpsc::Receiver<ToDialer>,
}

impl RunningRelay {
    /// The relay is not trusted, so it must not keep us waiting for long.
    fn send(&self, message: &FromDialer, fds: &[OwnedFd]) -> rustix::io::Result<()> {
        is_ready(&self.dialer.channel, PollFlags::OUT, RELAY_TIMEOUT);
        self.dialer.channel.try_send(message, fds)
    }

    fn ask(&self, message: &FromDialer) -> Option<ToDialer> {
        // An answer that came too late.
        let _ = self.answers.try_recv();
        self.send(message, &[]).ok()?;
        self.answers.recv_timeout(RELAY_TIMEOUT).ok()
    }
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
        let proxies = if policy.has_gateway() { Proxies::of(policy) } else { Ok(Proxies::default()) };
        if policy.network().allows_any() || policy.switches().ask.hosts {
            proxies.as_ref().map_err(Error::clone)?;
        }
        let user = if let IdMap::Other(ids) = ids { Some(ids) } else { None };
        let listeners = Listeners { inside: Vec::new(), published };
        let (granted, on_look_up, interception, completing, running) = Default::default();
        Ok(Self { allowed, granted, proxies, on_look_up, interception, user, events, listeners, completing, running })
    }

    /// Has a look-up that no rule covers wait for `decided`.
    pub fn ask_for_look_ups(&mut self, listener: LookUpListener) {
        self.on_look_up = Some(listener);
    }

    pub fn decided(&self, host: Host) {
        if let Some(running) = &self.running {
            // If the relay has gone, the loop is about to see that.
            let _ = running.send(&FromDialer::Decided(host), &[]);
        }
    }

    /// What the jail may reach now.
    pub fn hosts(&self) -> Hosts {
        Hosts { allow: [&self.allowed.hosts.allow[..], &self.granted].concat(), deny: self.allowed.hosts.deny.clone() }
    }

    /// The name that the jail's resolver has given `address` to, or that address.
    pub fn host_at(&self, address: IpAddr) -> Host {
        match self.running.as_ref().and_then(|running| running.ask(&FromDialer::Identify(address))) {
            Some(ToDialer::Identified { address: asked, host }) if asked == address => host,
            _ => Host::Address(address),
        }
    }

    /// Returns once the jail can connect. If the `rule` gives an address, `listeners` are on that.
    pub fn allow(&mut self, rule: HostRule, listeners: Vec<OwnedFd>) -> Result<()> {
        self.proxies.as_ref().map_err(Error::clone)?;
        match &self.running {
            Some(running) => {
                let mut hosts = self.hosts();
                hosts.allow.push(rule.clone());
                running.send(&FromDialer::Allow(rule.clone()), &listeners).cannot("tell the gateway")?;
                *lock(&running.dialer.connector.hosts) = Arc::new(hosts);
                running.ask(&FromDialer::Flush);
            }
            None if self.listeners.inside.is_empty() => return Err(Error::new("the jail has no gateway")),
            None => self.listeners.inside.extend(listeners),
        }
        self.granted.push(rule);
        Ok(())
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
        let (listeners, hosts) = (std::mem::take(&mut self.listeners), self.hosts());
        let intercepted = self.interception.as_ref().map(|interception| interception.hosts.clone()).unwrap_or_default();
        let rules =
            RelayRules { hosts: hosts.clone(), intercepted: intercepted.clone(), asks: self.on_look_up.is_some() };
        let (relay, channel) = relay_process::start(listeners, rules, self.user).cannot(doing)?;
        tracing::debug!(pid = relay.pid.as_raw_pid(), "started the gateway's relay");
        let connector = Arc::new(Connector {
            hosts: Mutex::new(Arc::new(hosts)),
            intercepted,
            probe: self.allowed.probe.clone(),
            proxies: self.proxies.as_mut().map(std::mem::take).unwrap_or_default(),
            events: self.events.clone(),
        });
        let link = |interception| InterceptorLink::new(interception, connector.clone(), self.user);
        let interceptor = self.interception.clone().map(link);
        let dialer = Arc::new(Dialer { channel, connector, on_look_up: self.on_look_up.take() });
        let ((sender, answers), serving) = (mpsc::sync_channel(1), dialer.clone());
        let thread = std::thread::Builder::new().spawn(move || serving.serve(&sender, interceptor)).cannot(doing)?;
        self.running = Some(RunningRelay { relay, dialer, thread, answers });
        Ok(())
    }

    /// Returns once all that was refused so far has been reported, so that it comes before a command's end.
    pub fn flush_refusals(&self) {
        if let Some(running) = &self.running {
            running.ask(&FromDialer::Flush);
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
        if let Some(RunningRelay { relay, dialer, thread, .. }) = self.running {
            let _ = dialer.channel.send(&FromDialer::Finish, None);
            becomes_readable(&relay.pidfd, LAST_BYTES);
            drop(relay);
            let _ = thread.join();
        }
    }
}
