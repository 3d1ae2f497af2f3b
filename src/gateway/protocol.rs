//! What the gateway's relay and the dialer say to each other.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::policy::{Host, HostRule};

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum ToDialer {
    Dial {
        id: u64,
        host: Host,
        port: u16,
    },
    /// With the jail's connection, which the interceptor is to serve.
    Intercept {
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
    /// A look-up that no rule covers waits for `Decided`. It came from this UDP port.
    Ask {
        host: Host,
        from: u16,
    },
    /// The answer to `Flush`.
    Flushed,
    /// The answer to `Identify`.
    Identified {
        address: IpAddr,
        host: Host,
    },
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
    /// One more entry. The listeners for its address come with it, if it gives one.
    Allow(HostRule),
    /// Reply to the look-ups that wait for this name.
    Decided(Host),
    /// Say what this address stands for.
    Identify(IpAddr),
    /// Report all that has been refused so far.
    Flush,
    /// The jail has ended.
    Finish,
}

/// The connection leads to a proxy that takes whole requests.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct ForwardProxy {
    /// The value of `Proxy-Authorization`.
    pub authorization: Option<String>,
}

/// The header line for a proxy's `authorization`, or nothing.
pub(super) fn authorization_line(authorization: Option<&str>) -> String {
    authorization.map(|value| format!("Proxy-Authorization: {value}\r\n")).unwrap_or_default()
}
