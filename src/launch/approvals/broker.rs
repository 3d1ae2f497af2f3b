//! Turns a jail's questions into requests, and their answers into grants.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustix::event::PollFlags;

use super::offers;
use super::question::{ApprovalsMessage, Forwarder, Offer, Question, QuestionResult, Target, Waiter};
use super::queue::{PendingRequest, RequestQueue};
use super::widen::{JailParts, Standing, Widener};
use crate::error::{Error, Result, quoted};
use crate::launch::access_request::{AccessRequest, Answer, Approver};
use crate::launch::audit::{Audit, Decider};
use crate::launch::registry::{GrantRequest, Reply, send_if_room};
use crate::policy::Policy;
use crate::rules::{Operation, Rules};
use crate::sandbox::supervisor::{WaitingCall, new_id};
use crate::sandbox::wanted::{WaitState, Wanted};
use crate::sandbox::{Event, EventSink, Refusal, Subject};
use crate::sys::descriptors::becomes_readable;
use crate::util::mailbox::Mailbox;
use crate::util::poller::Poller;
use crate::util::seqpacket::SeqPacket;
use crate::util::text::unambiguous;

/// Those that call the approver or wait for the enclosing jail.
const MAX_THREADS: usize = 64;
const ID_LEN: usize = 8;

pub(crate) struct Approvals {
    widener: Widener,
    queue: RequestQueue,
    audit: Arc<Audit>,
    mailbox: Mailbox<ApprovalsMessage>,
    pub approver: Option<Approver>,
    /// With one, no request is made here.
    pub forwarder: Option<Forwarder>,
    /// The clients that hear of each request, each with whether it is a program that answers them.
    followers: Vec<(SeqPacket, bool)>,
    /// Each thread holds a clone.
    threads: Arc<()>,
}

#[derive(Clone, Copy)]
pub(crate) enum ApprovalsToken {
    Mailbox,
    Follower,
}

impl Approvals {
    pub fn new(policy: &Policy, rules: Arc<Rules>, audit: Arc<Audit>, mailbox: Mailbox<ApprovalsMessage>) -> Self {
        Self {
            queue: RequestQueue::new(policy.switches().ask.timeout.0),
            widener: Widener::new(policy.clone(), rules, audit.clone()),
            audit,
            mailbox,
            approver: None,
            forwarder: None,
            followers: Vec::new(),
            threads: Arc::default(),
        }
    }

    pub fn watch<'a, T>(&'a self, poller: &mut Poller<'a, T>, token: impl Fn(ApprovalsToken) -> T) {
        poller.add(token(ApprovalsToken::Mailbox), &self.mailbox, PollFlags::IN);
        for (follower, _) in &self.followers {
            poller.add(token(ApprovalsToken::Follower), follower, PollFlags::IN);
        }
        poller.wake_at(self.queue.due());
    }

    /// Takes up the guard's calls, and keeps the time-out.
    pub fn tick(&mut self, jail: &mut JailParts) {
        for pending in self.queue.take_expired() {
            let why = format!("nobody answered within {}", self.widener.policy.switches().ask.timeout);
            self.refuse(pending, &Decider::Timeout, &why, jail);
        }
        // A grant takes the guard's messages too.
        while !jail.supervisor.guard.waiting_calls.is_empty() {
            let WaitingCall { wanted, program, socket } = jail.supervisor.guard.waiting_calls.remove(0);
            let target = match wanted {
                Wanted::Path(path) => Target::Path(path),
                Wanted::Address(address) => Target::Host(jail.gateway.host_at(address.ip()), Some(address.port())),
            };
            self.ask(Question { target, program }, Waiter::Call(socket), jail);
        }
    }

    pub fn handle(&mut self, token: ApprovalsToken, jail: &mut JailParts) {
        match token {
            ApprovalsToken::Follower => self.drop_followers(jail),
            ApprovalsToken::Mailbox => {
                for message in self.mailbox.take_waiting() {
                    self.receive(message, jail);
                }
            }
        }
    }

    fn receive(&mut self, message: ApprovalsMessage, jail: &mut JailParts) {
        match message {
            ApprovalsMessage::LookUp(host, from) => {
                let question = Question { target: Target::Host(host.clone(), None), program: None };
                self.ask(question, Waiter::LookUp(host, from), jail);
            }
            ApprovalsMessage::FromInnerJail(question, results) => self.ask(question, Waiter::InnerJail(results), jail),
            // An error has gone to the audit log, and to the jail's user.
            ApprovalsMessage::FromCallback(id, Some(answer)) => {
                drop(self.answer(&id, answer, &Decider::Callback, jail))
            }
            ApprovalsMessage::FromCallback(id, None) => {
                if let Some(pending) = self.queue.take_by_id(&id) {
                    self.refuse(pending, &Decider::Nobody, "the approving callback has failed", jail);
                }
            }
            ApprovalsMessage::FromOuterJail(waiter, mut result) => {
                // The enclosing jail's supervisor has made it.
                if let QuestionResult::Granted(Offer::Path(grant), _) = &mut result {
                    grant.is_new = false;
                }
                if let QuestionResult::Granted(offer, _) = &result
                    && let Err(error) = self.widener.grant(offer, false, jail)
                {
                    self.report_refusal(offer, error.cause());
                    result = QuestionResult::Refused;
                }
                settle(waiter, result, jail);
            }
        }
    }

    fn ask(&mut self, mut question: Question, waiter: Waiter, jail: &mut JailParts) {
        if let Some(forwarder) = self.forwarder.clone() {
            if !self.widener.may_ask_for(&question.target, jail.gateway) {
                return settle(waiter, QuestionResult::NotOffered, jail);
            }
            if !self.can_spawn() {
                return settle(waiter, QuestionResult::Refused, jail);
            }
            question.program = program_of(&question, &waiter, jail);
            return self.spawn(move || ApprovalsMessage::FromOuterJail(waiter, forwarder(&question)));
        }
        let offer = match self.widener.standing(&question.target, jail) {
            Standing::Decided(result) => return settle(waiter, result, jail),
            Standing::Open(offer) => offer,
        };
        let grant = offer.describe();
        if let Some(why) = self.queue.refusal(&grant) {
            self.report_refusal(&offer, why);
            return settle(waiter, QuestionResult::Refused, jail);
        }
        if let Waiter::Call(socket) = &waiter {
            let _ = socket.try_send(&WaitState::Waiting, &[]);
        }
        let request = match self.queue.find(&grant) {
            Some(pending) => {
                pending.waiters.push((waiter, offer));
                pending.request()
            }
            None => {
                let Ok(mut id) = new_id() else { return settle(waiter, QuestionResult::Refused, jail) };
                id.truncate(ID_LEN);
                let program = program_of(&question, &waiter, jail).map(|name| unambiguous(name.as_ref()));
                let request = AccessRequest { id, jail: self.audit.name.clone(), grant, program, seconds_left: 0 };
                let request = self.queue.add(request, waiter, offer);
                self.announce(&request);
                request
            }
        };
        // Once for each command of a jail that stays.
        let AccessRequest { id, grant, program, .. } = request;
        let program = program.map_or("the jail".into(), |name| format!("`{name}`"));
        self.audit.notice(format_args!("{program} waits to {grant}: `jail approve {id}` or `jail reject {id}`"));
    }

    fn announce(&mut self, request: &AccessRequest) {
        self.audit.requested(request);
        for (follower, _) in &self.followers {
            send_if_room(follower, &Reply::Requests(vec![request.clone()]));
        }
        if let Some(Approver(answer)) = self.approver.clone().filter(|_| self.can_spawn()) {
            let request = request.clone();
            self.spawn(move || {
                let answer = catch_unwind(AssertUnwindSafe(|| answer(&request))).ok();
                ApprovalsMessage::FromCallback(request.id, answer)
            });
        }
    }

    fn can_spawn(&self) -> bool {
        Arc::strong_count(&self.threads) <= MAX_THREADS
    }

    /// If there can be no thread, `work` is dropped, and what waits for it is refused in the end.
    fn spawn(&self, work: impl FnOnce() -> ApprovalsMessage + Send + 'static) {
        let (counted, mailbox) = (self.threads.clone(), self.mailbox.sender());
        let _ = std::thread::Builder::new().spawn(move || {
            mailbox.send(work());
            drop(counted);
        });
    }

    pub fn requests(&self) -> Vec<AccessRequest> {
        self.queue.requests()
    }

    pub fn add_follower(&mut self, client: SeqPacket, answers: bool) {
        self.followers.push((client, answers));
    }

    /// A follower says nothing more, so one that is readable has gone.
    fn drop_followers(&mut self, jail: &mut JailParts) {
        let has_approver = |followers: &[(SeqPacket, bool)]| followers.iter().any(|(_, answers)| *answers);
        let had_approver = has_approver(&self.followers);
        self.followers.retain(|(follower, _)| !becomes_readable(follower, Duration::ZERO));
        if had_approver && !has_approver(&self.followers) && self.approver.is_none() {
            for pending in self.queue.take(|_| true) {
                self.refuse(pending, &Decider::Nobody, "the approving program has gone", jail);
            }
        }
    }

    pub fn answer(&mut self, id: &str, answer: Answer, by: &Decider, jail: &mut JailParts) -> Result<()> {
        let pending =
            self.queue.take_by_id(id).ok_or_else(|| Error::new(format_args!("no request `{id}` is waiting")))?;
        let grant = pending.request().grant;
        if answer == Answer::Reject {
            self.refuse(pending, by, "the request was rejected", jail);
            self.queue.remember_rejection(&grant);
            return Ok(());
        }
        let saves = answer == Answer::ApproveAlways;
        match self.widener.grant(&pending.offer, saves, jail) {
            Ok(is_made) => {
                self.audit.answered(id, by, Ok(saves));
                self.audit.granted(grant, by);
                self.release(pending, is_made, jail);
                self.release_covered(by, jail);
                Ok(())
            }
            Err(error) => {
                self.refuse(pending, by, error.cause(), jail);
                Err(error.at(format_args!("the request to {grant} is refused")))
            }
        }
    }

    /// Lets the calls go on. A path that `is_made` was made for the first.
    fn release(&mut self, pending: PendingRequest, mut is_made: bool, jail: &mut JailParts) {
        for (waiter, offer) in pending.waiters.into_iter().filter(|(waiter, _)| !waiter.has_gone()) {
            // This adds the links through which it has asked.
            let result = match self.widener.grant(&offer, false, jail) {
                Ok(_) => QuestionResult::Granted(offer, std::mem::take(&mut is_made)),
                Err(_) => QuestionResult::Refused,
            };
            settle(waiter, result, jail);
        }
    }

    /// A grant also answers the requests for less.
    fn release_covered(&mut self, by: &Decider, jail: &mut JailParts) {
        let (widener, gateway) = (&self.widener, &*jail.gateway);
        for pending in self.queue.take(|pending| widener.has(&pending.offer, gateway)) {
            self.audit.answered(&pending.request().id, by, Ok(false));
            self.release(pending, false, jail);
        }
    }

    fn refuse(&mut self, pending: PendingRequest, by: &Decider, why: &str, jail: &mut JailParts) {
        let request = pending.request();
        self.queue.pause(&request.grant);
        self.audit.answered(&request.id, by, Err(why));
        self.report_refusal(&pending.offer, why);
        for (waiter, _) in pending.waiters {
            settle(waiter, QuestionResult::Refused, jail);
        }
    }

    fn report_refusal(&self, offer: &Offer, why: &str) {
        let (subject, fix) = match offer {
            Offer::Host(rule) => {
                let entry = rule.to_string();
                let fix = format!("--allow-host {}", quoted(&entry));
                (Subject::Host { host: entry.clone(), port: None, entry: Some(entry) }, fix)
            }
            Offer::Path(grant) => {
                let (path, operation) = (grant.path.clone(), grant.operation);
                let existing = grant.path.parent().filter(|_| grant.is_new).unwrap_or(&grant.path).to_owned();
                let fix = format!("--{operation} {}", quoted(existing.display()));
                (Subject::Path { path, operation, grant: Some(existing) }, fix)
            }
        };
        self.audit.emit(Event::Refused(Refusal::new(subject, why, Some(fix))));
    }

    /// For `jail grant`. It makes none of the grants unless all are within the limits.
    pub fn grant(&mut self, request: &GrantRequest, by: &Decider, jail: &mut JailParts) -> Result<()> {
        let mut offered = Vec::new();
        for entry in &request.hosts {
            let rule = offers::host(entry, &jail.gateway.hosts());
            offered.push(Offer::Host(rule.map_err(|error| error.at(format_args!("cannot grant {entry}")))?));
        }
        for (operation, paths) in [(Operation::Read, &request.read), (Operation::Write, &request.write)] {
            for path in paths.iter().map(Path::new) {
                let offer = self.widener.offer_for_flag(path, operation, jail.supervisor);
                offered.push(offer.map_err(|error| error.at(format_args!("cannot grant {}", path.display())))?);
            }
        }
        for offer in offered {
            let (grant, is_new) = (offer.describe(), !self.widener.has(&offer, jail.gateway));
            let granted = self.widener.grant(&offer, false, jail);
            granted.map_err(|error| error.at(format_args!("cannot grant {}", grant.subject)))?;
            if is_new {
                self.audit.granted(grant, by);
                self.release_covered(by, jail);
            }
        }
        Ok(())
    }

    /// With the jail gone.
    pub fn finish(mut self) {
        for pending in self.queue.take(|_| true) {
            self.audit.answered(&pending.request().id, &Decider::Nobody, Err("the jail has ended"));
        }
    }
}

fn program_of(question: &Question, waiter: &Waiter, jail: &JailParts) -> Option<String> {
    match waiter {
        Waiter::LookUp(_, port) => jail.supervisor.program_on_udp_port(*port),
        _ => question.program.clone(),
    }
}

/// If the waiter has gone, nobody needs to know.
fn settle(waiter: Waiter, result: QuestionResult, jail: &JailParts) {
    match waiter {
        Waiter::Call(socket) => {
            let state = match result {
                QuestionResult::NotOffered => WaitState::NotOffered,
                QuestionResult::Refused => WaitState::Refused,
                QuestionResult::Granted(_, true) => WaitState::Made,
                QuestionResult::Granted(_, false) | QuestionResult::Allowed => WaitState::Allowed,
            };
            let _ = socket.try_send(&state, &[]);
        }
        Waiter::LookUp(host, _) => jail.gateway.decided(host),
        Waiter::InnerJail(results) => drop(results.send(result)),
    }
}
