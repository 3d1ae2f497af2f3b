//! A running jail, and the loop that serves it until it ends.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use libc::{SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM};
use rustix::event::PollFlags;
use rustix::net;
use rustix::termios::Winsize;

use super::approvals::{Approvals, ApprovalsToken, JailParts};
use super::audit::{Audit, Decider};
use super::caches::CacheLock;
use super::execs::{Execs, ExecsToken};
use super::registry::{Accepted, ClientRequest, Registry, RegistryToken, Reply};
use super::report::{Enforced, Outcome, Report, disk_notice};
use super::service::Notifier;
use super::unguarded::Missing;
use crate::error::{Context, Error, Result};
use crate::gateway::{Gateway, GatewayToken};
use crate::policy::Size;
use crate::sandbox::protocol::{FromInit, MAIN, SignalTarget};
use crate::sandbox::stdio::{Attachment, StdioToken};
use crate::sandbox::supervisor::{Supervisor, send_signal};
use crate::sys::process::shed_code;
use crate::sys::signal::Signals;
use crate::util::poller::Poller;
use crate::util::seqpacket::SeqPacket;

/// A jail that has run this long is likely to stay.
const SETTLED: Duration = Duration::from_millis(50);
/// Between SIGTERM and SIGKILL, when a jail is stopped.
const STOP_GRACE: Duration = Duration::from_secs(5);

/// A jail whose command has started. Dropping it kills every process in it.
///
/// It stays on the thread that started it, because the kernel ends it with that thread. A
/// [`Sandbox`](crate::Sandbox) has a thread of its own.
pub struct Jail {
    pub(super) supervisor: Supervisor,
    pub(super) role: JailRole,
    pub(super) registry: Registry,
    pub(super) gateway: Gateway,
    /// None for a jail that takes no grant.
    pub(super) approvals: Option<Box<Approvals>>,
    pub(super) notifier: Option<Notifier>,
    pub(super) missing: Missing,
    pub(super) _caches: Option<CacheLock>,
    pub(super) audit: Arc<Audit>,
    pub(super) started: Instant,
    pub(super) revision: String,
    pub(super) enforced: Enforced,
}

pub(super) enum JailRole {
    /// It has a main command, and ends with that.
    Runs(Box<Attachment>),
    /// It takes commands until it is stopped, as by one of these signals.
    Stays(Box<Execs>, Option<Signals>),
}

enum JailToken {
    Stdio(StdioToken),
    Gateway(GatewayToken),
    Registry(RegistryToken),
    Exec(ExecsToken),
    Approvals(ApprovalsToken),
    StopSignal,
    Notifier,
    Guard,
    Init,
}

impl From<StdioToken> for JailToken {
    fn from(token: StdioToken) -> Self {
        Self::Stdio(token)
    }
}

/// Acts on a jail from any thread. Once the jail has ended, it does nothing.
#[derive(Debug, Clone)]
pub struct Remote {
    channel: Weak<SeqPacket>,
    master: Weak<OwnedFd>,
}

impl Remote {
    /// Sends a signal to the command.
    pub fn signal(&self, signal: i32) {
        self.send(signal, SignalTarget::Command);
    }

    /// Kills every process of the jail.
    pub fn kill(&self) {
        self.send(SIGKILL, SignalTarget::Everyone);
    }

    /// Resizes the jail's terminal, if it has one.
    pub fn resize(&self, rows: u16, columns: u16) {
        if let Some(master) = self.master.upgrade() {
            let _ = rustix::termios::tcsetwinsize(
                &*master,
                Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 },
            );
        }
    }

    fn send(&self, signal: i32, target: SignalTarget) {
        if let Some(channel) = self.channel.upgrade() {
            send_signal(&channel, MAIN, signal, target);
        }
    }
}

impl Jail {
    pub fn remote(&self) -> Remote {
        let master = if let JailRole::Runs(attachment) = &self.role { attachment.master() } else { Weak::new() };
        Remote { channel: Arc::downgrade(&self.supervisor.channel), master }
    }

    /// Serves the jail until its command ends. By then no process of it is left.
    pub fn wait(mut self) -> Result<Report> {
        let status = self.serve().cannot("supervise the jail")?;
        let wall = self.started.elapsed();
        let mut ending = self.supervisor.finish(status)?;
        tracing::debug!(status, "the jail has ended");
        if let Some(notifier) = &self.notifier {
            notifier.pass_on();
        }
        self.supervisor.guard.finish(&*self.audit);
        if let Some(approvals) = self.approvals.take() {
            approvals.finish();
        }
        if status != 0
            && self.stands_alone()
            && let Some(command) = &self.supervisor.spec.command
        {
            self.audit.command_failed(&command.arguments, command.directory());
        }
        if status != 0 && self.supervisor.refused_tasks() > 0 {
            self.audit.task_limit_reached();
        }
        self.missing.name_those_that_appeared(&self.audit);
        let disk_limit = Size(self.registry.greeting.disk_limit);
        // Before the output, whose reader may take any time.
        drop(self.supervisor);
        let waiting = self.registry.close();
        if let JailRole::Runs(attachment) = &mut self.role {
            waiting.iter().for_each(SeqPacket::shut_down);
            attachment.flush(ending.is_timed_out).cannot("pass the last output on")?;
            ending.is_disk_full |= attachment.has_overflowed();
        }
        let limit =
            if ending.is_timed_out { Some(Outcome::Timeout) } else { ending.is_disk_full.then_some(Outcome::Disk) };
        if limit == Some(Outcome::Disk) {
            self.audit.notice(disk_notice(disk_limit));
        }
        self.gateway.finish();
        let mut report = Report::new(status, limit, wall, ending.usage, ending.counters, self.revision, self.enforced);
        report.grants = self.audit.grants();
        self.audit.ended(&report)?;
        match self.role {
            JailRole::Runs(attachment) => attachment.finish()?,
            JailRole::Stays(execs, _) => execs.finish(limit),
        }
        Ok(report)
    }

    /// Returns the main command's wait status.
    fn serve(&mut self) -> rustix::io::Result<i32> {
        let mut sheds_at = self.stands_alone().then(|| self.started + SETTLED);
        loop {
            // A supervisor that stays needs little of the code that started the jail.
            if sheds_at.take_if(|time| *time <= Instant::now()).is_some() {
                shed_code();
            }
            let timeout = self.tick();
            let mut poller = self.watch();
            poller.wake_within(timeout);
            poller.wake_at(sheds_at);
            for (token, events) in poller.wait()? {
                if let Some(status) = self.handle(token, events)? {
                    return Ok(status);
                }
            }
        }
    }

    /// Whether this process is there for the jail alone.
    fn stands_alone(&self) -> bool {
        match &self.role {
            JailRole::Runs(attachment) => attachment.is_in_front(),
            JailRole::Stays(_, signals) => signals.is_some(),
        }
    }

    /// Does what is due. Returns how soon the terminal needs another round.
    fn tick(&mut self) -> Option<Duration> {
        let mut timeout = None;
        match &mut self.role {
            JailRole::Runs(attachment) if attachment.has_overflowed() => self.supervisor.stop_for_disk(),
            JailRole::Runs(attachment) => timeout = attachment.tick(),
            JailRole::Stays(execs, _) => {
                if execs.tick(&self.supervisor) {
                    self.stop(STOP_GRACE);
                }
            }
        }
        self.supervisor.tick();
        self.gateway.tick();
        self.registry.tick();
        if let Some((approvals, mut parts)) = self.approvals() {
            approvals.tick(&mut parts);
        }
        timeout
    }

    fn approvals(&mut self) -> Option<(&mut Approvals, JailParts<'_>)> {
        Some((
            self.approvals.as_deref_mut()?,
            JailParts { supervisor: &mut self.supervisor, gateway: &mut self.gateway },
        ))
    }

    fn watch(&self) -> Poller<'_, JailToken> {
        let mut poller = Poller::new();
        let mut takes_requests = true;
        match &self.role {
            JailRole::Runs(attachment) => attachment.watch(&mut poller),
            JailRole::Stays(execs, signals) => {
                execs.watch(&mut poller, JailToken::Exec);
                takes_requests = !execs.is_busy();
                if let Some(signals) = signals {
                    poller.add(JailToken::StopSignal, signals, PollFlags::IN);
                }
            }
        }
        self.gateway.watch(&mut poller, JailToken::Gateway);
        self.registry.watch(&mut poller, JailToken::Registry, takes_requests);
        if let Some(approvals) = &self.approvals {
            approvals.watch(&mut poller, JailToken::Approvals);
        }
        if let Some(notifier) = &self.notifier {
            poller.add(JailToken::Notifier, &notifier.inside, PollFlags::IN);
        }
        if let Some(channel) = &self.supervisor.guard.channel {
            poller.add(JailToken::Guard, channel, PollFlags::IN);
        }
        poller.add(JailToken::Init, &self.supervisor.channel, PollFlags::IN);
        poller.wake_at(self.supervisor.due());
        poller
    }

    /// Returns the main command's wait status, once the jail is ending.
    fn handle(&mut self, token: JailToken, events: PollFlags) -> rustix::io::Result<Option<i32>> {
        match (token, &mut self.role) {
            (JailToken::Stdio(token), JailRole::Runs(attachment)) => {
                attachment.handle(token, events, &mut self.supervisor)?
            }
            (JailToken::Exec(token), JailRole::Stays(execs, _)) => execs.handle(token, &self.supervisor),
            (JailToken::StopSignal, JailRole::Stays(_, Some(signals))) => {
                if matches!(signals.take(), Some(SIGHUP | SIGINT | SIGQUIT | SIGTERM)) {
                    self.stop(STOP_GRACE);
                }
            }
            (JailToken::Stdio(_) | JailToken::Exec(_) | JailToken::StopSignal, _) => {}
            (JailToken::Gateway(token), _) => self.gateway.handle(token),
            (JailToken::Registry(token), _) => {
                if let Some(request) = self.registry.handle(token) {
                    self.answer(request);
                }
            }
            (JailToken::Approvals(token), _) => {
                if let Some((approvals, mut parts)) = self.approvals() {
                    approvals.handle(token, &mut parts);
                }
            }
            (JailToken::Notifier, _) => self.notifier.as_ref().map_or((), Notifier::pass_on),
            (JailToken::Guard, _) => _ = self.supervisor.guard.receive_one(&*self.audit),
            (JailToken::Init, JailRole::Runs(attachment)) => match self.supervisor.receive() {
                Some((FromInit::Stopped(_), _)) => attachment.follow_stop(&mut self.supervisor)?,
                Some((FromInit::Ended(_, end), _)) => return Ok(Some(end.status)),
                // The init was killed, and the command with it.
                _ => return Ok(Some(SIGKILL)),
            },
            (JailToken::Init, JailRole::Stays(execs, _)) => match self.supervisor.receive() {
                Some((FromInit::Counters(_), _)) => return Ok(Some(if execs.is_closed { 0 } else { SIGKILL })),
                Some((message, fds)) => {
                    if matches!(&message, FromInit::Ended(_, end) if end.status != 0) {
                        self.gateway.flush_refusals();
                    }
                    execs.receive_from_init(message, &fds, &mut self.supervisor);
                }
                None => return Ok(Some(SIGKILL)),
            },
        }
        Ok(None)
    }

    fn answer(&mut self, Accepted { request, fds, client }: Accepted) {
        match (request, &mut self.role) {
            (ClientRequest::List, role) => {
                let commands = if let JailRole::Stays(execs, _) = role { Some(execs.commands()) } else { None };
                let listing =
                    self.registry.listing.now(self.started.elapsed(), self.supervisor.memory_in_use(), commands);
                let _ = client.try_send(&Reply::Listing(listing), &[]);
            }
            (ClientRequest::Stop { at_once }, _) => {
                self.registry.keep_until_closed(client);
                self.stop(if at_once { Duration::ZERO } else { STOP_GRACE });
            }
            (ClientRequest::Exec(request), JailRole::Stays(execs, _)) => {
                execs.start(*request, &fds, client, &mut self.supervisor)
            }
            (ClientRequest::Exec(_), JailRole::Runs(_)) => {
                let error =
                    Error::new(format_args!("the jail `{}` runs one command, and takes no other", self.audit.name));
                let _ = client.try_send(&Reply::Failed(error.with_fix("make one that does with `jail start`")), &[]);
            }
            (request @ (ClientRequest::Requests | ClientRequest::Follow { .. }), _) => {
                let waiting = self.approvals.as_ref().map(|approvals| approvals.requests());
                let _ = client.try_send(&Reply::Requests(waiting.unwrap_or_default()), &[]);
                if let ClientRequest::Follow { answers } = request {
                    match &mut self.approvals {
                        Some(approvals) => approvals.add_follower(client, answers),
                        None => self.registry.keep_until_closed(client),
                    }
                }
            }
            (ClientRequest::Answer(id, answer), _) => {
                self.decide(&client, |approvals, by, parts| approvals.answer(&id, answer, by, parts))
            }
            (ClientRequest::Grant(grants), _) => {
                self.decide(&client, |approvals, by, parts| approvals.grant(&grants, by, parts))
            }
            (ClientRequest::Signal(..) | ClientRequest::Leave, _) => {}
        }
    }

    /// Carries out a decision of `client`, and tells it the result.
    fn decide(&mut self, client: &SeqPacket, act: impl FnOnce(&mut Approvals, &Decider, &mut JailParts) -> Result<()>) {
        let result = net::sockopt::socket_peercred(client).cannot("identify the client").and_then(|peer| {
            let (approvals, mut parts) = self.approvals().ok_or_else(|| {
                Error::new("the jail runs one command, and takes no grant").with_fix("use `jail start`, or add --ask")
            })?;
            act(approvals, &Decider::Process { uid: peer.uid.as_raw(), pid: peer.pid.as_raw_pid() }, &mut parts)
        });
        let _ = client.try_send(&result.map_or_else(Reply::Failed, |()| Reply::Done), &[]);
    }

    fn stop(&mut self, grace: Duration) {
        tracing::debug!(?grace, "stopping");
        if let JailRole::Stays(execs, _) = &mut self.role {
            execs.is_closed = true;
        }
        self.supervisor.stop(grace);
    }
}
