//! The commands of a jail that stays, as its supervisor keeps them.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use libc::SIGKILL;
use rustix::event::PollFlags;

use super::audit::Audit;
use super::diagnose;
use super::leftovers::{LeftoverToken, Leftovers};
use super::registry::{ClientRequest, ExecRequest, Reply, listed_words, send_if_room};
use super::report::{Enforced, Outcome, Report, disk_notice};
use super::spec::GRACE;
use crate::error::{Context, Error, Result};
use crate::gateway::Interception;
use crate::policy::{Policy, Span};
use crate::sandbox::Event;
use crate::sandbox::cgroup::Counters;
use crate::sandbox::protocol::{CommandEnd, CommandId, FromInit, MAIN, SignalTarget};
use crate::sandbox::spec::CommandSpec;
use crate::sandbox::supervisor::{Deadline, Escalation, Supervisor, send_signal};
use crate::sys::process::Usage;
use crate::util::poller::Poller;
use crate::util::seqpacket::SeqPacket;

/// Each takes a descriptor here and two in the init, and the list is searched in every round.
const MAX_COMMANDS: usize = 400;
/// While this many wait for the init, no other request is read.
const MAX_STARTING: usize = 16;

pub(super) struct Execs {
    policy: Policy,
    audit: Arc<Audit>,
    interception: Option<Arc<Interception>>,
    revision: String,
    enforced: Enforced,
    running: BTreeMap<CommandId, RunningExec>,
    leftovers: Leftovers,
    last_id: CommandId,
    /// As of the last command that failed.
    refused_tasks: u64,
    idle: Option<Duration>,
    idle_since: Instant,
    /// The jail is being stopped.
    pub is_closed: bool,
}

#[derive(Clone, Copy)]
pub(super) enum ExecsToken {
    Client(CommandId),
    Leftover(LeftoverToken),
}

struct RunningExec {
    /// None once it has gone.
    client: Option<Arc<SeqPacket>>,
    command: CommandSpec,
    is_starting: bool,
    is_detached: bool,
    timeout: Option<Duration>,
    deadline: Deadline,
    asked: Instant,
    oom_kills_before: u64,
}

impl Execs {
    pub fn new(
        policy: &Policy,
        audit: Arc<Audit>,
        interception: Option<Arc<Interception>>,
        revision: String,
        enforced: Enforced,
        idle: Option<Duration>,
    ) -> Self {
        let (policy, running, idle_since) = (policy.clone(), BTreeMap::new(), Instant::now());
        Self {
            policy,
            audit,
            interception,
            revision,
            enforced,
            running,
            leftovers: Leftovers::default(),
            last_id: MAIN,
            refused_tasks: 0,
            idle,
            idle_since,
            is_closed: false,
        }
    }

    pub fn commands(&self) -> Vec<Vec<String>> {
        self.running.values().map(|exec| listed_words(&exec.command.arguments)).collect()
    }

    /// A start that takes long does not count, or a jail could keep `ps` and `stop` waiting.
    pub fn is_busy(&self) -> bool {
        self.recently_asked().nth(MAX_STARTING).is_some()
    }

    fn recently_asked(&self) -> impl Iterator<Item = &RunningExec> {
        self.running.values().filter(|exec| exec.is_starting && exec.asked.elapsed() < GRACE)
    }

    fn idle_deadline(&self) -> Option<Instant> {
        self.idle_since.checked_add(self.idle?).filter(|_| self.running.is_empty() && !self.is_closed)
    }

    pub fn watch<'a, T>(&'a self, poller: &mut Poller<'a, T>, token: impl Fn(ExecsToken) -> T) {
        self.leftovers.watch(poller, |inner| token(ExecsToken::Leftover(inner)));
        for (id, exec) in &self.running {
            poller.wake_at(exec.deadline.due());
            if let Some(client) = &exec.client {
                poller.add(token(ExecsToken::Client(*id)), client, PollFlags::IN);
            }
        }
        poller.wake_at(self.idle_deadline());
        poller.wake_at(self.recently_asked().next().map(|exec| exec.asked + GRACE));
    }

    /// Keeps the time limits. Returns whether the jail has been idle for too long.
    pub fn tick(&mut self, supervisor: &Supervisor) -> bool {
        for (id, exec) in &mut self.running {
            match exec.deadline.take_due() {
                Some(Escalation::Terminate) => supervisor.terminate(*id),
                Some(_) => {
                    send_signal(&supervisor.channel, *id, SIGKILL, SignalTarget::Everyone);
                    if exec.is_starting {
                        exec.reply(&Reply::Failed(Error::new("the jail did not start the command in time")), &[]);
                        (exec.client, exec.is_detached) = (None, false);
                    }
                }
                None => {}
            }
        }
        self.idle_deadline().is_some_and(|deadline| deadline <= Instant::now())
    }

    pub fn start(&mut self, request: ExecRequest, streams: &[OwnedFd], client: SeqPacket, supervisor: &mut Supervisor) {
        let client = Arc::new(client);
        if let Err(error) = self.try_start(request, streams, &client, supervisor) {
            let _ = client.try_send(&Reply::Failed(error), &[]);
        }
    }

    fn try_start(
        &mut self,
        request: ExecRequest,
        streams: &[OwnedFd],
        client: &Arc<SeqPacket>,
        supervisor: &mut Supervisor,
    ) -> Result<()> {
        let ExecRequest { mut command, callers_directory, terminal, timeout, is_detached } = request;
        if self.is_closed {
            return Err(Error::new(format_args!("the jail `{}` is stopping", self.audit.name)));
        }
        if self.running.len() == MAX_COMMANDS {
            return Err(Error::new(format_args!("the jail runs {MAX_COMMANDS} commands already"))
                .with_fix("wait for one to end"));
        }
        if let Some(interception) = &self.interception {
            interception.replace_values(command.variables.iter_mut().map(|(_, value)| value))?;
        }
        let here = callers_directory.map(PathBuf::from).filter(|dir| dir.starts_with(self.policy.workspace()));
        let here = here.as_deref().unwrap_or(self.policy.directory());
        command.directories = vec![command.directories.first().map_or(here.into(), |named| here.join(named).into())];
        self.last_id += 1;
        self.audit.exec_started(self.last_id, &command.program, client)?;
        let oom_kills_before = supervisor.oom_kills();
        supervisor.exec(self.last_id, command.clone(), terminal, streams).cannot("hand the command to the jail")?;
        let exec = RunningExec {
            client: Some(client.clone()),
            command,
            is_starting: true,
            is_detached,
            timeout,
            deadline: Deadline::new(timeout, GRACE),
            asked: Instant::now(),
            oom_kills_before,
        };
        self.running.insert(self.last_id, exec);
        Ok(())
    }

    pub fn handle(&mut self, token: ExecsToken, supervisor: &Supervisor) {
        match token {
            ExecsToken::Client(id) => self.receive_from_client(id, supervisor),
            ExecsToken::Leftover(token) => self.leftovers.handle(token, supervisor),
        }
    }

    fn receive_from_client(&mut self, id: CommandId, supervisor: &Supervisor) {
        let Some(exec) = self.running.get_mut(&id) else { return };
        if let Some((ClientRequest::Signal(signal, target), _)) =
            exec.client.as_ref().and_then(|client| client.receive())
        {
            return send_signal(&supervisor.channel, id, signal, target);
        }
        exec.client = None;
        if !exec.is_detached {
            exec.deadline.kill_within(Duration::ZERO);
        }
    }

    pub fn receive_from_init(&mut self, message: FromInit, fds: &[OwnedFd], supervisor: &mut Supervisor) {
        match message {
            FromInit::Started(id) => {
                let Some(exec) = self.running.get_mut(&id) else { return };
                exec.is_starting = false;
                exec.reply(&Reply::Started, fds);
                // The signal may have come before there was a process.
                if exec.client.is_none() && !exec.is_detached {
                    send_signal(&supervisor.channel, id, SIGKILL, SignalTarget::Everyone);
                }
            }
            FromInit::Stopped(id) => {
                if let Some(client) = self.running.get(&id).and_then(|exec| exec.client.as_ref()) {
                    send_if_room(client, &Reply::Stopped);
                }
            }
            FromInit::Failed(id, failure) => {
                let Some(exec) = self.remove(id, supervisor) else { return };
                let error = diagnose::explain(failure, &supervisor.spec, Some(&exec.command), &self.policy);
                self.audit.exec_ended(id, &Report::of_failure(&error, Some(self.revision.clone())));
                exec.reply(&Reply::Failed(error), &[]);
            }
            FromInit::Ended(id, CommandEnd { status, usage, session }) => {
                let Some(exec) = self.remove(id, supervisor) else { return };
                if status != 0 {
                    self.explain_failure(&exec, supervisor);
                }
                let counters = Counters {
                    oom_kills: supervisor.oom_kills().saturating_sub(exec.oom_kills_before),
                    ..Counters::default()
                };
                let is_too_large = self.policy.limits().disk.is_some() && status & 0x7f == libc::SIGXFSZ;
                if let Some(limit) = self.policy.limits().disk.filter(|_| is_too_large) {
                    exec.reply(&Reply::Event(Event::Notice(disk_notice(limit))), &[]);
                }
                self.report(id, &exec, (status, is_too_large.then_some(Outcome::Disk)), usage, counters);
                match (session.filter(|_| !exec.is_detached), exec.client) {
                    (Some(session), Some(client)) => self.leftovers.add(id, client, session),
                    (Some(session), None) => supervisor.kill_session(session),
                    (None, _) => {}
                }
            }
            FromInit::NotifySocket | FromInit::MountNamespace | FromInit::Counters(_) => {}
        }
    }

    fn explain_failure(&mut self, exec: &RunningExec, supervisor: &Supervisor) {
        self.audit.command_failed(&exec.command.arguments, exec.command.directory());
        let refused = supervisor.refused_tasks();
        if refused > std::mem::replace(&mut self.refused_tasks, refused) {
            self.audit.task_limit_reached();
        }
    }

    fn remove(&mut self, id: CommandId, supervisor: &mut Supervisor) -> Option<RunningExec> {
        // What the command was refused comes before its end.
        supervisor.guard.receive_waiting(&*self.audit);
        self.idle_since = Instant::now();
        self.running.remove(&id)
    }

    /// `limit` is one of the whole jail that has ended the command.
    fn report(
        &self,
        id: CommandId,
        exec: &RunningExec,
        (status, limit): (i32, Option<Outcome>),
        usage: Usage,
        counters: Counters,
    ) {
        let mut limits = *self.policy.limits();
        let mut outcome = limit;
        if exec.deadline.has_expired {
            (outcome, limits.timeout) = (Some(Outcome::Timeout), exec.timeout.map(Span));
        }
        let mut report = Report::new(
            status,
            outcome,
            exec.asked.elapsed(),
            usage,
            counters,
            self.revision.clone(),
            self.enforced.clone(),
        );
        report.grants = self.audit.grants();
        if let Some(notice) = report.limit_notice(&limits) {
            exec.reply(&Reply::Event(Event::Notice(notice)), &[]);
        }
        self.audit.exec_ended(id, &report);
        exec.reply(&Reply::Ended(Box::new(report)), &[]);
    }

    /// With the jail gone, and so all that still ran.
    pub fn finish(&self, limit: Option<Outcome>) {
        for (id, exec) in &self.running {
            if limit.is_none() {
                exec.reply(&Reply::Event(Event::Notice(format!("the jail `{}` has ended", self.audit.name))), &[]);
            }
            self.report(*id, exec, (SIGKILL, limit), Usage::default(), Counters::default());
        }
    }
}

impl RunningExec {
    fn reply(&self, reply: &Reply, fds: &[OwnedFd]) {
        if let Some(client) = &self.client {
            // If it has gone, the loop is about to see that.
            let _ = client.try_send(reply, fds);
        }
    }
}
