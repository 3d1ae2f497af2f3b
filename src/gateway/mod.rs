//! The only way out to the network.
//!
//! The jail's network namespace has nothing but a loopback, with 198.18.0.0/15 on it. A confined
//! `relay` in that namespace answers its DNS queries, gives each allowed name an address of its
//! own there, and accepts the connections to those. It reads the jail's bytes and so is trusted
//! with nothing: the `dialer`, in the supervisor, resolves the real name, checks it and connects.
//!
//! A connection to a host that has a secret or a rule goes to a third process, in `intercept`.
//!
//! None of them starts until the jail first needs it.

mod confine;
mod connect;
mod connection;
mod connector;
mod control;
mod dialer;
pub(crate) mod inspect;
mod intercept;
mod probe;
mod protocol;
mod proxy;
mod relay;
mod relay_process;
pub(crate) mod resolver;
mod secrets;
mod waiting;
mod workers;

pub(crate) use control::{Gateway, GatewayHosts, GatewayToken};
pub(crate) use intercept::{CARGO_PLACEHOLDER, SecretText};
pub(crate) use probe::{IndexProbe, allowing, local_entries};
pub(crate) use relay::{NAMES_RANGE, is_in_names_range};
pub(crate) use resolver::RESOLVER;
pub(crate) use secrets::{IndexLogin, Interception, add_trust, certificate_files, intercepted};
