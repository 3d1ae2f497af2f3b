//! What a jail has to say while it runs.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::policy::Operation;

/// Something that happened in a running jail. The same one comes only once.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Event {
    Refused(Refusal),
    /// Something that `jail` did or could not do, in words.
    Notice(String),
}

/// Something that the jail asked for and did not get.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Refusal {
    pub subject: Subject,
    /// The rule behind it, in words.
    pub rule: String,
    /// The flag that would allow it, if one would.
    pub fix: Option<String>,
    /// Another flag that would, where the user must choose.
    pub alternative: Option<String>,
    /// It is no likely cause of a failure, or a notice has told of it.
    pub is_minor: bool,
}

impl Refusal {
    pub(crate) fn new(subject: Subject, rule: impl Display, fix: Option<String>) -> Self {
        Self { subject, rule: rule.to_string(), fix, alternative: None, is_minor: false }
    }
}

/// What a call that failed wanted of a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum PathUse {
    /// Only to know whether it exists.
    Look,
    Read,
    Write,
    /// To remove or move its name.
    Unlink,
}

impl PathUse {
    pub fn operation(self) -> Operation {
        if matches!(self, Self::Look | Self::Read) { Operation::Read } else { Operation::Write }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Subject {
    /// A look-up has no port. `entry` is what `network.allow` lacks.
    Host {
        host: String,
        port: Option<u16>,
        entry: Option<String>,
    },
    /// `grant` is the path that `files.read` or `files.write` lacks.
    Path {
        path: PathBuf,
        operation: Operation,
        grant: Option<PathBuf>,
    },
    UnixSocket,
    SystemCall {
        name: String,
    },
}

impl Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self {
            Self::Notice(text) => text.clone(),
            Self::Refused(Refusal { subject, rule, fix, alternative, .. }) => {
                let what = match subject {
                    Subject::Host { host, port: None, .. } => host.clone(),
                    Subject::Host { host, port: Some(port), .. } => format!("{host}:{port}"),
                    Subject::Path { path, operation, .. } => format!("to {operation} {}", path.display()),
                    Subject::UnixSocket => "a Unix socket".into(),
                    Subject::SystemCall { name } => format!("the system call {name}"),
                };
                match (fix, alternative) {
                    (Some(fix), Some(other)) => format!("refused {what}: {rule}; add `{fix}` or `{other}`"),
                    (Some(fix), None) => format!("refused {what}: {rule}; add `{fix}`"),
                    (None, _) => format!("refused {what}: {rule}"),
                }
            }
        };
        f.write_str(&crate::error::printable(&text))
    }
}

/// A request that the gateway has put secrets in. Its path has no query.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SecretUse {
    pub secrets: Vec<String>,
    pub method: String,
    pub host: String,
    pub port: u16,
    pub path: String,
}

/// Where a jail's events go, from any thread.
pub(crate) trait EventSink: Send + Sync {
    fn emit(&self, event: Event);

    /// A call has failed on a path that the policy does not allow. It might have failed outside too.
    fn path_refused(&self, path: &Path, how: PathUse);

    /// An allowed host did not answer. That is no refusal.
    fn unreachable(&self, target: String, why: String);

    fn secret_used(&self, usage: &SecretUse);
}
