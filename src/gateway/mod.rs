//! The only way out to the network.
//!
//! The jail's network namespace has nothing but a loopback, with 198.18.0.0/15 on it. A confined
//! `relay` in that namespace answers its DNS queries, gives each allowed name an address of its
//! own there, and accepts the connections to those. It reads the jail's bytes and so is trusted
//! with nothing: the `dialer`, in the supervisor, resolves the real name, checks it and connects.
//!
//! Neither starts until the jail first uses the network.

mod confine;
mod connect;
mod connection;
mod control;
mod dialer;
pub(crate) mod inspect;
mod probe;
mod protocol;
mod proxy;
mod relay;
pub(crate) mod resolver;
mod waiting;

pub(crate) use control::{Gateway, GatewayHosts, GatewayToken};
pub(crate) use probe::{IndexProbe, allowing, local_entries};
pub(crate) use relay::{NAMES_RANGE, is_in_names_range};
pub(crate) use resolver::RESOLVER;
