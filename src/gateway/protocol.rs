//! What the gateway's relay and the dialer say to each other.

use serde::{Deserialize, Serialize};

use crate::policy::Host;

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum ToDialer {
    Dial {
        id: u64,
        host: Host,
        port: u16,
    },
    /// The policy does not allow it. A look-up has no port.
    Refused {
        host: Host,
        port: Option<u16>,
    },
    /// A look-up of something else than an address.
    Unanswered {
        host: Host,
    },
    /// The answer to `Flush`.
    Flushed,
    /// A connection must wait for another to end.
    Full {
        connections: usize,
    },
    /// It is allowed, but what the jail sent there is not.
    Stopped {
        host: Host,
        port: u16,
        why: String,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum FromDialer {
    /// With the connection, unless there is none to be had.
    Dialed { id: u64, proxy: Option<ForwardProxy> },
    /// Report all that has been refused so far.
    Flush,
    /// The jail has ended.
    Finish,
}

/// The connection leads to a proxy that takes whole requests, with these header lines added.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct ForwardProxy(pub String);
