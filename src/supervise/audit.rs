//! The audit log: one JSON object a line, each written whole.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Write;
use std::time::SystemTime;

use serde_json::{Value, json};

use super::registry;
use super::report::Report;
use crate::error::{Context, Error, Result};
use crate::policy::Policy;

/// The most characters of one path.
const LONGEST: usize = 512;

/// What a jail is called, and where its events go.
pub(super) struct Audit {
    /// Random, and so unique on the host.
    pub id: String,
    pub name: String,
    log: Option<File>,
}

impl Audit {
    pub fn new(log: Option<File>, name: Option<&str>) -> Result<Self> {
        let mut random = [0; 8];
        rustix::rand::getrandom(&mut random[2..], rustix::rand::GetRandomFlags::INSECURE).cannot("get random bytes")?;
        let id = format!("{:012x}", u64::from_be_bytes(random));
        Ok(Self { name: name.map_or(Ok(&*id), registry::check_name)?.to_owned(), id, log })
    }

    /// Moves the log to the running jail.
    pub fn take(&mut self) -> Self {
        Self { id: self.id.clone(), name: self.name.clone(), log: self.log.take() }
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
    match text.chars().nth(LONGEST) {
        Some(_) => text.chars().take(LONGEST - 1).chain(['…']).collect(),
        None => text,
    }
}
