//! Resolved rules on files and hosts, and the decisions that they give.

#![forbid(unsafe_code)]

mod addresses;
mod decide;
pub(crate) mod git;
pub(crate) mod globs;
mod hosts;
mod live;
mod origin;
mod set;
mod sockets;
pub(crate) mod symlinks;
mod table;

pub use addresses::AddressClass;
pub use decide::{Decision, Operation};
pub use globs::Glob;
pub use hosts::{Host, HostDecision, HostRule, Hosts};
pub use live::GuardMode;
pub(crate) use live::{Protection, Restriction};
pub use origin::{Layer, Origin};
pub use set::{Access, Rule, Rules};
pub(crate) use set::{Enforcement, Node};
pub use sockets::UnixSockets;
pub(crate) use table::{Table, is_within};
