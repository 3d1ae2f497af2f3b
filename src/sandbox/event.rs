//! What a jail has to say while it runs.

use std::fmt::{self, Display};
use std::path::PathBuf;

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
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Subject {
    /// A look-up has no port. `entry` is what `network.allow` lacks.
    Host {
        host: String,
        port: Option<u16>,
        entry: Option<String>,
    },
    Path {
        path: PathBuf,
        operation: Operation,
    },
    SystemCall {
        name: String,
    },
}

impl Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self {
            Self::Notice(text) => text.clone(),
            Self::Refused(Refusal { subject, rule, fix }) => {
                let what = match subject {
                    Subject::Host { host, port: None, .. } => host.clone(),
                    Subject::Host { host, port: Some(port), .. } => format!("{host}:{port}"),
                    Subject::Path { path, operation } => format!("to {operation} {}", path.display()),
                    Subject::SystemCall { name } => format!("the system call {name}"),
                };
                format!(
                    "refused {what}: {rule}{}",
                    fix.as_ref().map(|fix| format!("; add `{fix}`")).unwrap_or_default()
                )
            }
        };
        f.write_str(&crate::error::printable(&text))
    }
}

/// Where a jail's events go, from any thread.
pub(crate) trait EventSink: Send + Sync {
    fn emit(&self, event: Event);

    /// An allowed host did not answer. That is no refusal.
    fn unreachable(&self, target: String, why: String);
}
