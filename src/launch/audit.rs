//! Where a jail's events go: to the caller, and to the audit log as one JSON object a line.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};
use std::time::SystemTime;

use serde::Serialize;
use serde_json::{Value, json};

use super::access_request::{AccessRequest, Grant};
use super::advice::Advisor;
use super::registry::{Reply, check_name, send_if_room};
use super::report::Report;
use crate::error::{Context, Error, Result};
use crate::policy::Policy;
use crate::sandbox::protocol::CommandId;
use crate::sandbox::supervisor::new_id;
use crate::sandbox::{Event, EventSink, PathUse, Refusal, SecretUse, Subject};
use crate::util::seqpacket::SeqPacket;
use crate::util::sync::lock;
use crate::util::text::escaped;

/// The most different events of one kind that a jail can cause, so that it cannot flood the log.
const MAX_EVENTS: usize = 1000;

pub(super) type EventListener = Box<dyn Fn(&Event) + Send + Sync>;

/// Who has answered a request, or made a grant.
#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub(crate) enum Decider {
    /// A client of the supervisor, such as `jail approve`.
    Process {
        uid: u32,
        pid: i32,
    },
    Callback,
    Timeout,
    Nobody,
}

/// What a jail is called, and where its events go.
pub(crate) struct Audit {
    /// Random, and so unique on the host.
    pub id: String,
    pub name: String,
    log: Option<File>,
    listener: Option<EventListener>,
    /// Set before the jail starts, and anew at each grant of a path.
    advisor: Mutex<Option<Arc<Advisor>>>,
    grants: Mutex<Vec<Grant>>,
    /// The events so far: about hosts, paths and calls, and the notices.
    seen: Mutex<[HashSet<Event>; 4]>,
    /// Those of the commands that run in a jail that stays.
    clients: Mutex<Vec<Weak<SeqPacket>>>,
}

impl Audit {
    pub(super) fn new(log: Option<File>, listener: Option<EventListener>, name: Option<&str>) -> Result<Self> {
        let id = new_id()?;
        Ok(Self {
            name: name.map_or(Ok(&*id), check_name)?.to_owned(),
            id,
            log,
            listener,
            advisor: Mutex::default(),
            grants: Mutex::default(),
            seen: Mutex::default(),
            clients: Mutex::default(),
        })
    }

    fn advisor(&self) -> Option<Arc<Advisor>> {
        lock(&self.advisor).clone()
    }

    pub(super) fn set_advisor(&self, advisor: Advisor) {
        *lock(&self.advisor) = Some(Arc::new(advisor));
    }

    pub fn notice(&self, text: impl Display) {
        self.emit(Event::Notice(text.to_string()));
    }

    /// Which event of its `kind` this is, or `usize::MAX` if it is not new or not kept.
    fn count(&self, event: &Event, kind: usize) -> usize {
        let seen = &mut lock(&self.seen)[kind];
        if seen.len() <= MAX_EVENTS && seen.insert(event.clone()) { seen.len() } else { usize::MAX }
    }

    /// Reports what the `words` of a failed command name, and the jail was not seen to try.
    pub fn command_failed(&self, words: &[OsString], dir: &Path) {
        fn path_of(event: &Event) -> Option<&Path> {
            if let Event::Refused(Refusal { subject: Subject::Path { path, .. }, .. }) = event {
                Some(path)
            } else {
                None
            }
        }
        for refusal in self.advisor().map(|advisor| advisor.on_words(words, dir)).unwrap_or_default() {
            let event = Event::Refused(refusal);
            let is_known = lock(&self.seen).iter().flatten().any(|seen| path_of(seen) == path_of(&event));
            if !is_known {
                self.emit(event);
            }
        }
    }

    /// A command has failed after the task limit refused a process or a thread. That of an inner jail would count too.
    pub fn task_limit_reached(&self) {
        if let Some(advisor) = self.advisor().filter(|advisor| !advisor.policy.switches().nesting) {
            self.notice(format_args!(
                "the task limit of {} was reached; raise it with --tasks",
                advisor.policy.limits().tasks.value
            ));
        }
    }

    /// Only the program is named: an argument may hold a secret.
    pub fn started(&self, policy: &Policy, words: Option<&[OsString]>) -> Result<()> {
        self.record("start", || {
            json!({
                "program": words.and_then(<[_]>::first).map(|program| escaped(program)),
                "workspace": escaped(policy.workspace().as_os_str()),
                "uid": policy.account().uid,
                "revision": policy.revision(),
            })
        })
    }

    pub fn failed(&self, error: &Error) {
        let details = || json!({ "outcome": "setupFailed", "exitCode": error.exit_status(), "cause": escaped(error.cause().as_ref()) });
        // The caller gets the first error, which matters more.
        let _ = self.record("exit", details);
    }

    pub fn ended(&self, report: &Report) -> Result<()> {
        self.record("exit", || json!(report))
    }

    /// Each command hears anew of what is refused, through its `client`.
    pub fn exec_started(&self, id: CommandId, program: &OsStr, client: &Arc<SeqPacket>) -> Result<()> {
        *lock(&self.seen) = Default::default();
        let mut clients = lock(&self.clients);
        clients.retain(|client| client.strong_count() > 0);
        clients.push(Arc::downgrade(client));
        self.record("exec", || json!({ "command": id, "program": escaped(program) }))
    }

    /// A log that cannot be written stops the next command.
    pub fn exec_ended(&self, id: CommandId, report: &Report) {
        let _ = self.record("execExit", || json!({ "command": id, "outcome": report.outcome, "exitCode": report.exit_code, "signal": report.signal }));
    }

    pub fn requested(&self, request: &AccessRequest) {
        let _ = self.record("request", || json!(request));
    }

    /// An approval has whether it was saved, and a refusal its cause.
    pub(super) fn answered(&self, id: &str, by: &Decider, result: Result<bool, &str>) {
        let _ = self.record("answer", || match result {
            Ok(is_saved) => json!({ "id": id, "approved": true, "always": is_saved, "by": by }),
            Err(why) => json!({ "id": id, "approved": false, "cause": escaped(why.as_ref()), "by": by }),
        });
    }

    pub(super) fn granted(&self, grant: Grant, by: &Decider) {
        let _ = self.record("grant", || {
            let mut details = json!(grant);
            details["by"] = json!(by);
            details
        });
        lock(&self.grants).push(grant);
    }

    pub fn grants(&self) -> Vec<Grant> {
        lock(&self.grants).clone()
    }

    fn pass_on(&self, event: Event) {
        if let Some(listener) = &self.listener {
            listener(&event);
        }
        if matches!(event, Event::Notice(_) | Event::Refused(Refusal { is_minor: false, .. })) {
            let (reply, clients) = (Reply::Event(event), lock(&self.clients));
            clients.iter().filter_map(Weak::upgrade).for_each(|client| send_if_room(&client, &reply));
        }
    }

    fn record(&self, event: &str, details: impl FnOnce() -> Value) -> Result<()> {
        let Some(mut log) = self.log.as_ref() else { return Ok(()) };
        let mut line = details();
        line["time"] = humantime::format_rfc3339_millis(SystemTime::now()).to_string().into();
        line["event"] = event.into();
        line["jail"] = self.name.as_str().into();
        log.write_all(format!("{line}\n").as_bytes()).cannot("write the audit log")
    }
}

impl EventSink for Audit {
    /// A log that cannot be written makes the jail's end an error.
    fn emit(&self, mut event: Event) {
        let words = |words: &str| escaped(words.as_ref());
        let (kind, name, mut details) = match &event {
            Event::Notice(notice) => (3, "notice", json!({ "text": words(notice) })),
            Event::Refused(refusal) => match &refusal.subject {
                Subject::Host { host, port, .. } => {
                    (0, "refused", json!({ "kind": "host", "host": host, "port": port }))
                }
                Subject::Path { path, operation, .. } => {
                    (1, "refused", json!({ "kind": "path", "path": escaped(path.as_os_str()), "operation": operation }))
                }
                Subject::UnixSocket => (2, "refused", json!({ "kind": "syscall", "syscall": "socket" })),
                Subject::SystemCall { name } => (2, "refused", json!({ "kind": "syscall", "syscall": name })),
            },
        };
        match self.count(&event, kind) {
            ..=MAX_EVENTS => {
                if let Event::Refused(refusal) = &mut event {
                    if let Some(advisor) = self.advisor() {
                        advisor.improve(refusal);
                    }
                    details["rule"] = words(&refusal.rule).into();
                    details["fix"] = refusal.fix.as_deref().map(words).into();
                    details["alternative"] = refusal.alternative.as_deref().map(words).into();
                }
                let _ = self.record(name, || details);
                self.pass_on(event);
            }
            usize::MAX => {}
            // With no log, nobody misses them.
            _ if self.log.is_none() && kind == 1 => {}
            _ => self.notice(format_args!(
                "more than {MAX_EVENTS} events of the kind {}: the rest are not recorded",
                details["kind"]
            )),
        }
    }

    fn path_refused(&self, path: &Path, how: PathUse) {
        if let Some(refusal) = self.advisor().and_then(|advisor| advisor.on_path(path, how)) {
            self.emit(Event::Refused(refusal));
        }
    }

    fn secret_used(&self, usage: &SecretUse) {
        let _ = self.record("secret", || json!(usage));
    }

    /// Only the log has it.
    fn unreachable(&self, target: String, why: String) {
        if self.count(&Event::Notice(format!("{target} {why}")), 0) <= MAX_EVENTS {
            let _ = self.record("unreachable", || json!({ "target": target, "cause": why }));
        }
    }
}
