//! Resolved rules on files and hosts, and the decisions that they give.

#![forbid(unsafe_code)]

mod addresses;
mod decide;
mod evaluate;
pub(crate) mod git;
pub(crate) mod globs;
mod hosts;
mod live;
mod node;
mod origin;
pub(crate) mod raw_path;
mod requests;
mod set;
mod sockets;
pub(crate) mod symlinks;
mod table;
mod widen;

pub use addresses::AddressClass;
pub use decide::{Decision, Operation};
pub(crate) use evaluate::RuleMatch;
pub use globs::Glob;
pub(crate) use hosts::LOOPBACK;
pub use hosts::{Host, HostDecision, HostRule, Hosts};
pub use live::GuardMode;
pub(crate) use live::{Protection, Restriction};
pub(crate) use node::{FileEdit, Node};
pub(crate) use origin::FilePosition;
pub use origin::{Layer, Origin, OriginKind};
pub use requests::RequestRule;
pub(crate) use requests::{Intercepted, RequestMatcher, RequestPath, check_request};
pub(crate) use set::Enforcement;
pub use set::{Access, Rule, Rules};
pub use sockets::UnixSockets;
pub(crate) use table::{PathMap, is_within};
pub(crate) use widen::Coverage;
