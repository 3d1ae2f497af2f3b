//! One call, from its admission to its line in the audit log.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::time::Instant;

use super::audit::CallLog;
use super::config::EndpointSettings;
use super::endpoint::Endpoint;
use super::failure::{ApiResult, Code, Failure};
use super::launch::Threads;
use super::path_filter;
use super::server::Server;
use super::tenant::{PathRole, Tenant};
use crate::util::sync::lock;
use crate::{Event, Policy};

/// The most characters of a caller's text in the log.
const MAX_NOTE_LEN: usize = 512;

/// What all calls share.
pub(super) struct ServerState {
    pub server: Server,
    pub openapi: Value,
    pub audit: CallLog,
    pub threads: Threads,
    pub stopping: watch::Sender<bool>,
    pub calls: AtomicU64,
}

impl ServerState {
    pub async fn stopped(&self) {
        // It cannot fail, since we hold the sender.
        let _ = self.stopping.subscribe().wait_for(|stopping| *stopping).await;
    }
}

/// What the audit log will say of a request. The line is written when it is dropped.
pub(super) struct AuditRecord {
    state: Arc<ServerState>,
    started: Instant,
    fields: Mutex<Value>,
}

impl AuditRecord {
    pub fn new(state: &Arc<ServerState>, peer: SocketAddr) -> Arc<Self> {
        let number = state.calls.fetch_add(1, Ordering::Relaxed);
        let fields = json!({ "call": number, "peer": peer, "revision": state.server.revision() });
        Arc::new(Self { state: state.clone(), started: Instant::now(), fields: Mutex::new(fields) })
    }

    pub fn note(&self, key: &str, value: impl Serialize) {
        lock(&self.fields)[key] = match json!(value) {
            Value::String(text) => text.chars().take(MAX_NOTE_LEN).collect::<String>().into(),
            value => value,
        };
    }

    /// Only a fault of the server has its message logged: any other may quote the request.
    pub fn fail(&self, failure: &Failure) {
        self.note("code", failure.code);
        if failure.code.status() >= 500 {
            self.note("message", &failure.message);
        }
    }
}

impl Drop for AuditRecord {
    fn drop(&mut self) {
        self.note("seconds", self.started.elapsed().as_secs_f64());
        // After a failure the server refuses calls until a line gets through.
        let _ = self.state.audit.record("call", lock(&self.fields).take());
    }
}

/// A call that a token may make. It counts against the limits for as long as it lives.
pub(super) struct ApiCall {
    pub state: Arc<ServerState>,
    pub tenant: Arc<Tenant>,
    pub endpoint: Endpoint,
    pub record: Arc<AuditRecord>,
    pub deadline: Option<Instant>,
    _slot: OwnedSemaphorePermit,
}

impl ApiCall {
    pub fn admit(record: &Arc<AuditRecord>, tenant: &Arc<Tenant>, endpoint: Endpoint) -> ApiResult<Self> {
        record.state.audit.check()?;
        tenant.admit(endpoint)?;
        let own = tenant.endpoint(endpoint);
        Ok(Self {
            _slot: own.throttle.enter()?,
            state: record.state.clone(),
            tenant: tenant.clone(),
            endpoint,
            record: record.clone(),
            deadline: own.settings.max_duration.map(|max| record.started + max),
        })
    }

    pub fn settings(&self) -> &EndpointSettings {
        &self.tenant.endpoint(self.endpoint).settings
    }

    /// The policy for this call's jail. Asking for it puts the start in the audit log.
    pub fn jail(&self) -> ApiResult<Arc<Policy>> {
        if *self.state.stopping.borrow() {
            return Err(Failure::stopping());
        }
        self.state.audit.record("start", lock(&self.record.fields).clone())?;
        let jail = self.tenant.endpoint(self.endpoint).jail.as_ref();
        jail.map(|(policy, _)| policy.clone()).ok_or_else(|| Code::Internal.because("this endpoint has no jail"))
    }

    /// Puts what this call's jail is refused in the audit log.
    pub fn event_logger(&self) -> impl Fn(&Event) + Send + Sync + use<> {
        let (state, number) = (self.state.clone(), lock(&self.record.fields)["call"].clone());
        move |event| {
            let message: String = event.to_string().chars().take(MAX_NOTE_LEN).collect();
            // After a failure the server refuses calls until a line gets through.
            let _ = state.audit.record("jail", json!({ "call": number, "message": message }));
        }
    }

    /// A path of the request, made absolute, if the policy allows it by its name.
    pub fn path(&self, role: PathRole, written: &str) -> ApiResult<PathBuf> {
        self.record.note(if matches!(role, PathRole::Source) { "path" } else { "to" }, written);
        let path = path_filter::absolute(self.tenant.workspace(), written)?;
        self.tenant.denial_reason(self.endpoint, role, &path).map_or(Ok(path), |_| Err(Failure::denied()))
    }

    /// Brings the deadline forward to `seconds` from now.
    pub fn shorten_deadline(&mut self, seconds: Option<f64>) -> ApiResult<()> {
        let Some(seconds) = seconds else { return Ok(()) };
        if !(0.0..=1e9).contains(&seconds) {
            return Err(Code::BadRequest.because("a time is 0 to 10^9 seconds"));
        }
        let asked = Instant::now() + std::time::Duration::from_secs_f64(seconds);
        self.deadline = Some(self.deadline.map_or(asked, |deadline| deadline.min(asked)));
        Ok(())
    }

    /// Returns at the deadline, or never.
    pub async fn deadline_passed(&self) {
        match self.deadline {
            Some(deadline) => tokio::time::sleep_until(deadline).await,
            None => std::future::pending().await,
        }
    }

    /// Gives `work` until the deadline.
    pub async fn with_deadline<T>(&self, work: impl Future<Output = ApiResult<T>>) -> ApiResult<T> {
        tokio::select! {
            biased;
            () = self.deadline_passed() => Err(Code::Timeout.because("the call took longer than `maxDuration` allows")),
            done = work => done,
        }
    }

    /// Fails once `bytes` is more than this call may send back.
    pub fn limit_output(&self, bytes: u64) -> ApiResult<()> {
        match self.settings().max_output.filter(|max| bytes > *max) {
            Some(max) => Err(Code::OutputTooLarge.because(format_args!("`maxOutput` allows {max} bytes"))),
            None => Ok(()),
        }
    }

    /// Fails once `bytes` is more than this call may take in.
    pub fn limit_request(&self, bytes: u64) -> ApiResult<()> {
        match self.settings().max_request {
            max if bytes > max => Err(Code::RequestTooLarge.because(format_args!("`maxRequest` allows {max} bytes"))),
            _ => Ok(()),
        }
    }
}
