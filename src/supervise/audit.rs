//! Where a jail's events go: to the caller, and to the audit log as one JSON object a line.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use serde_json::{Value, json};

use super::event::{Event, Refusal, Subject};
use super::registry;
use super::report::Report;
use crate::error::{Context, Error, Result};
use crate::policy::Policy;

/// The most different events of one kind that a jail can cause, so that it cannot flood the log.
const MAX_EVENTS: usize = 1000;

pub(super) type Listener = Box<dyn Fn(&Event) + Send + Sync>;

/// The most characters of one path.
const MAX_LEN: usize = 512;

/// What a jail is called, and where its events go.
pub(crate) struct Audit {
    /// Random, and so unique on the host.
    pub id: String,
    pub name: String,
    log: Option<File>,
    listener: Option<Listener>,
    /// The events so far: about hosts, paths and calls, and the notices.
    seen: Mutex<[HashSet<Event>; 4]>,
}

pub(crate) fn new_id() -> Result<String> {
    let mut random = [0; 8];
    rustix::rand::getrandom(&mut random[2..], rustix::rand::GetRandomFlags::INSECURE).cannot("get random bytes")?;
    Ok(format!("{:012x}", u64::from_be_bytes(random)))
}

impl Audit {
    pub(super) fn new(log: Option<File>, listener: Option<Listener>, name: Option<&str>) -> Result<Self> {
        let id = new_id()?;
        Ok(Self {
            name: name.map_or(Ok(&*id), registry::check_name)?.to_owned(),
            id,
            log,
            listener,
            seen: Mutex::default(),
        })
    }

    pub fn refused(&self, refusal: Refusal) {
        self.tell(Event::Refused(refusal));
    }

    pub fn notice(&self, text: impl Display) {
        self.tell(Event::Notice(text.to_string()));
    }

    /// An allowed host did not answer. That is no refusal, so only the log has it.
    pub fn unreachable(&self, target: String, why: String) {
        if self.count(&Event::Notice(format!("{target} {why}")), 0) <= MAX_EVENTS {
            let _ = self.record("unreachable", || json!({ "target": target, "cause": why }));
        }
    }

    /// Which event of its `kind` this is, or `usize::MAX` if it is not new or not kept.
    fn count(&self, event: &Event, kind: usize) -> usize {
        let seen = &mut self.seen.lock().unwrap_or_else(PoisonError::into_inner)[kind];
        if seen.len() <= MAX_EVENTS && seen.insert(event.clone()) { seen.len() } else { usize::MAX }
    }

    /// A log that cannot be written makes the jail's end an error.
    fn tell(&self, event: Event) {
        let words = |words: &str| text(words.as_ref());
        let (kind, name, mut details) = match &event {
            Event::Notice(notice) => (3, "notice", json!({ "text": words(notice) })),
            Event::Refused(refusal) => match &refusal.subject {
                Subject::Host { host, port, .. } => {
                    (0, "refused", json!({ "kind": "host", "host": host, "port": port }))
                }
                Subject::Path { path, operation } => {
                    (1, "refused", json!({ "kind": "path", "path": text(path.as_os_str()), "operation": operation }))
                }
                Subject::SystemCall { name } => (2, "refused", json!({ "kind": "syscall", "syscall": name })),
            },
        };
        if let Event::Refused(Refusal { rule, fix, .. }) = &event {
            (details["rule"], details["fix"]) = (words(rule).into(), fix.as_deref().map(words).into());
        }
        match self.count(&event, kind) {
            ..=MAX_EVENTS => {
                let _ = self.record(name, || details);
                self.listener.iter().for_each(|listener| listener(&event));
            }
            usize::MAX => {}
            _ => self.notice(format_args!(
                "more than {MAX_EVENTS} events of the kind {}: the rest are not recorded",
                details["kind"]
            )),
        }
    }

    /// Only the program is named: an argument may hold a secret.
    pub fn started(&self, policy: &Policy, words: &[OsString], revision: &str) -> Result<()> {
        self.record("start", || {
            json!({
                "program": words.first().map(|program| text(program)),
                "workspace": text(policy.workspace().as_os_str()),
                "uid": policy.account().uid,
                "revision": revision,
            })
        })
    }

    pub fn failed(&self, error: &Error) {
        let details = || json!({ "outcome": "setupFailed", "exitCode": error.exit_status(), "cause": text(error.cause().as_ref()) });
        // The caller gets the first error, which matters more.
        let _ = self.record("exit", details);
    }

    pub fn ended(&self, report: &Report) -> Result<()> {
        self.record("exit", || json!(report))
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

/// Any bytes as printable text, cut at the limit. A byte that is not UTF-8 becomes `\xNN`.
pub(super) fn text(bytes: &OsStr) -> String {
    let mut text = String::new();
    for chunk in bytes.as_encoded_bytes().utf8_chunks() {
        for c in chunk.valid().chars() {
            // JSON leaves these as they are, and some readers end a line at them.
            if matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}') {
                text.extend(c.escape_unicode())
            } else {
                text.push(c)
            }
        }
        text.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    match text.chars().nth(MAX_LEN) {
        Some(_) => text.chars().take(MAX_LEN - 1).chain(['…']).collect(),
        None => text,
    }
}
