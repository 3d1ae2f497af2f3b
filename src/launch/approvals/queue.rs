//! The requests that wait, and the refusals that are remembered. Both are bounded, whatever the jail does.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::question::{Offer, Waiter};
use crate::launch::access_request::{AccessRequest, Grant};

const MAX_WAITING: usize = 5;
/// For each request. Most take a descriptor.
const MAX_WAITERS: usize = 100;
const MAX_REMEMBERED: usize = 1000;
/// How long a request that nobody answered stays refused, so that a program's retries fail at once.
const MAX_PAUSE: Duration = Duration::from_secs(10);

pub(super) struct RequestQueue {
    timeout: Duration,
    waiting: Vec<PendingRequest>,
    /// By access and subject. A rejection has no end.
    refused: HashMap<(String, String), Option<Instant>>,
}

pub(super) struct PendingRequest {
    request: AccessRequest,
    deadline: Instant,
    pub offer: Offer,
    /// Each with its own offer, which may have other links.
    pub waiters: Vec<(Waiter, Offer)>,
}

impl PendingRequest {
    pub fn request(&self) -> AccessRequest {
        let left = self.deadline.saturating_duration_since(Instant::now());
        AccessRequest { seconds_left: left.as_secs_f64().round() as u64, ..self.request.clone() }
    }
}

fn key(grant: &Grant) -> (String, String) {
    (grant.access.clone(), grant.subject.clone())
}

impl RequestQueue {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, waiting: Vec::new(), refused: HashMap::new() }
    }

    pub fn requests(&self) -> Vec<AccessRequest> {
        self.waiting.iter().map(PendingRequest::request).collect()
    }

    /// Why nobody can wait for `grant` now, if nobody can.
    pub fn refusal(&mut self, grant: &Grant) -> Option<&'static str> {
        match self.refused.get(&key(grant)) {
            Some(None) => return Some("the request was rejected"),
            Some(Some(end)) if Instant::now() < *end => return Some("the request was not approved"),
            _ => {}
        }
        if self.refused.len() >= MAX_REMEMBERED {
            self.refused.retain(|_, end| end.is_none_or(|end| Instant::now() < end));
        }
        let (is_full, has_asked_enough) = (self.waiting.len() >= MAX_WAITING, self.refused.len() >= MAX_REMEMBERED);
        match self.find(grant) {
            Some(pending) if pending.waiters.len() >= MAX_WAITERS => Some("too many calls wait for it"),
            None if has_asked_enough => Some("too many requests have been refused"),
            None if is_full => Some("too many requests wait"),
            _ => None,
        }
    }

    pub fn find(&mut self, grant: &Grant) -> Option<&mut PendingRequest> {
        let pending = self.waiting.iter_mut().find(|pending| pending.request.grant == *grant)?;
        // A call that a signal has restarted comes again.
        pending.waiters.retain(|(waiter, _)| !waiter.has_gone());
        Some(pending)
    }

    /// Returns the request with its time.
    pub fn add(&mut self, request: AccessRequest, waiter: Waiter, offer: Offer) -> AccessRequest {
        let (deadline, waiters) = (Instant::now() + self.timeout, vec![(waiter, offer.clone())]);
        let pending = PendingRequest { request, deadline, offer, waiters };
        let request = pending.request();
        self.waiting.push(pending);
        request
    }

    pub fn due(&self) -> Option<Instant> {
        self.waiting.iter().map(|pending| pending.deadline).min()
    }

    pub fn take_expired(&mut self) -> Vec<PendingRequest> {
        self.take(|pending| pending.deadline <= Instant::now())
    }

    pub fn take_by_id(&mut self, id: &str) -> Option<PendingRequest> {
        self.take(|pending| pending.request.id == id).pop()
    }

    pub fn take(&mut self, is_taken: impl Fn(&PendingRequest) -> bool) -> Vec<PendingRequest> {
        self.waiting.extract_if(.., |pending| is_taken(pending)).collect()
    }

    pub fn remember_rejection(&mut self, grant: &Grant) {
        self.refused.insert(key(grant), None);
    }

    pub fn pause(&mut self, grant: &Grant) {
        self.refused.insert(key(grant), Some(Instant::now() + self.timeout.min(MAX_PAUSE)));
    }
}
