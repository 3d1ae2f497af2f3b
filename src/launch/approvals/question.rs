//! What a jail wants, who waits for it, and what comes of that.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::launch::access_request::{Answer, Grant, GrantKind};
use crate::policy::{Host, HostRule, PathGrant};
use crate::sandbox::wanted::WantedPath;
use crate::sys::descriptors::becomes_readable;
use crate::util::seqpacket::SeqPacket;
use crate::util::text::unambiguous;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Question {
    pub(super) target: Target,
    pub(super) program: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum Target {
    /// A look-up has no port.
    Host(Host, Option<u16>),
    Path(WantedPath),
}

/// What a jail can be granted.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Offer {
    Host(HostRule),
    Path(PathGrant),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum QuestionResult {
    NotOffered,
    Refused,
    /// The policy has allowed it from the start.
    Allowed,
    /// With whether the path was made for this very question.
    Granted(Offer, bool),
}

pub(crate) enum Waiter {
    /// The guard's socket for a call.
    Call(SeqPacket),
    /// With the UDP port that it came from.
    LookUp(Host, u16),
    InnerJail(mpsc::Sender<QuestionResult>),
}

impl Waiter {
    pub(super) fn has_gone(&self) -> bool {
        matches!(self, Self::Call(socket) if becomes_readable(socket, Duration::ZERO))
    }
}

/// In an inner jail: has the supervisor of the enclosing one ask, and waits for the result.
pub(crate) type Forwarder = Arc<dyn Fn(&Question) -> QuestionResult + Send + Sync>;

/// What other threads send to the supervisor's loop.
pub(crate) enum ApprovalsMessage {
    LookUp(Host, u16),
    /// With the request's id. There is no answer if the callback has panicked.
    FromCallback(String, Option<Answer>),
    FromInnerJail(Question, mpsc::Sender<QuestionResult>),
    FromOuterJail(Waiter, QuestionResult),
}

impl Offer {
    pub(super) fn describe(&self) -> Grant {
        match self {
            Self::Host(rule) => Grant {
                kind: GrantKind::Host,
                subject: rule.to_string(),
                access: "connect".into(),
                covers: match rule.ports() {
                    [port] => format!("port {port}"),
                    _ => "ports 80 and 443".into(),
                },
            },
            Self::Path(grant) => Grant {
                kind: GrantKind::Path,
                subject: unambiguous(grant.path.as_os_str()),
                access: grant.operation.to_string(),
                covers: format!(
                    "a {}{}",
                    if grant.is_new { "new " } else { "" },
                    if grant.is_dir { "directory" } else { "file" }
                ),
            },
        }
    }
}
