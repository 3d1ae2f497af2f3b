//! Runs a program that is not fully trusted, so that it cannot read secrets, write outside its
//! workspace, reach the network or exhaust the machine.
//!
//! Data flows one way: a [`Request`] is merged into a [`Policy`], a [`Command`] turns that into a
//! plan that a child process carries out, and the [`Jail`] ends in a [`Report`].
//!
//! It is safe to call from a threaded program. The caller must ignore SIGPIPE, as Rust programs do.

pub mod bwrap;
pub mod engine;
mod enter;
mod error;
pub mod export;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod gateway;
mod learn;
pub mod office;
mod plan;
pub mod policy;
mod rules;
mod sandbox;
pub mod serve;
mod supervise;
mod sys;
mod util;

pub use error::{Context, Error, ErrorKind, Result, printable};
pub use gateway::ResolvedAllowlist;
pub use learn::ProfileSuggestion;
pub use plan::Watching;
pub use policy::{GuardMode, Policy, Request};
pub use sandbox::cgroup::Mechanism;
pub use supervise::{
    Command, Enforced, Event, Finding, Health, Jail, Listing, Outcome, Output, Refusal, Remote, Report, Running,
    Subject, examine, running,
};
