//! Runs a program that is not fully trusted, so that it cannot read secrets, write outside its
//! workspace, reach the network or exhaust the machine.
//!
//! Data flows one way: a [`Request`] is merged into a [`Policy`], that becomes a [`Spec`], and the jail
//! that is built from it ends in a [`Report`]. A [`Command`] runs in a jail of its own. A [`Sandbox`] stays,
//! and takes one command after another.
//!
//! It is safe to call from a threaded program. The caller must ignore SIGPIPE, as Rust programs do. A jail's
//! gateway is a second run of the calling program, which this library takes over before `main`.

pub mod bwrap;
mod doctor;
pub mod engine;
mod error;
pub mod export;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod gateway;
mod indexes;
mod launch;
mod learn;
pub mod office;
pub mod policy;
mod rules;
mod sandbox;
pub mod serve;
mod sys;
mod util;

pub use doctor::{Finding, Health, examine};
pub use error::{Context, Error, ErrorKind, Result, printable};
pub use indexes::ResolvedAllowlist;
pub use launch::{
    AccessRequest, Answer, Approver, Command, Enforced, Exec, FollowerRole, Grant, GrantKind, GrantOptions, Jail,
    Listing, Outcome, Output, Remote, Report, Running, Sandbox, SandboxOptions, SecretRoute, answer, clean,
    follow_requests, grant, kill, requests, resolve_allowlist, running, secret_routes, spec, stop,
};
pub use learn::ProfileSuggestion;
pub use policy::{GuardMode, Policy, Request};
pub use sandbox::cgroup::Mechanism;
pub use sandbox::spec::{Spec, Watching};
pub use sandbox::{Event, Refusal, Subject};
