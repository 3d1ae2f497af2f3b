//! What a person is asked and answers, and what a running jail is granted.

use std::fmt::{self, Display};
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A host or a path for a running jail, as text that is safe to show.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub kind: GrantKind,
    /// An entry of `network.allow`, or a path with no link in it. A backslash starts an escape.
    pub subject: String,
    /// `connect`, `read` or `write`.
    pub access: String,
    /// In words, such as `port 22` or `a directory`.
    pub covers: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GrantKind {
    Host,
    Path,
}

/// It can follow "may" or "waits to".
impl Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let to = if self.kind == GrantKind::Host { " to" } else { "" };
        write!(f, "{}{to} {} ({})", self.access, self.subject, self.covers)
    }
}

/// What a jail waits for.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AccessRequest {
    pub id: String,
    /// Its name.
    pub jail: String,
    #[serde(flatten)]
    pub grant: Grant,
    /// What the program that asked first calls itself. It can claim any name.
    pub program: Option<String>,
    /// Until it is refused.
    pub seconds_left: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    /// For the rest of the jail, and every program in it.
    Approve,
    /// Also in the workspace's saved profile.
    ApproveAlways,
    /// The jail does not ask for this again.
    Reject,
}

/// Answers a jail's requests, each on a thread of its own. If it panics, the request is refused.
#[derive(Clone)]
pub struct Approver(pub(super) Arc<dyn Fn(&AccessRequest) -> Answer + Send + Sync>);

impl Approver {
    pub fn new(answer: impl Fn(&AccessRequest) -> Answer + Send + Sync + 'static) -> Self {
        Self(Arc::new(answer))
    }
}

impl fmt::Debug for Approver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Approver")
    }
}

/// What to add to a running jail. Relative paths start at the current directory.
#[derive(Debug, Clone, Default, clap::Args)]
#[command(about = None, long_about = None)]
#[group(required = true)]
pub struct GrantOptions {
    /// Let the jail connect to a host, on ports 80 and 443 unless one is given
    #[arg(long = "allow-host", value_name = "HOST[:PORT]")]
    pub allow_hosts: Vec<String>,
    /// Show a path read-only
    #[arg(long, value_name = "PATH")]
    pub read: Vec<PathBuf>,
    /// Show a path writable
    #[arg(long, value_name = "PATH")]
    pub write: Vec<PathBuf>,
}
