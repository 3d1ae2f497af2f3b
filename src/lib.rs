//! Runs a program that is not fully trusted, so that it cannot read secrets, write outside its
//! workspace, reach the network or exhaust the machine.
//!
//! Data flows one way: a [`Request`] is merged into a [`Policy`], a [`Command`] turns that into a
//! plan that a child process carries out, and the [`Jail`] ends in a [`Report`].
//!
//! It is safe to call from a threaded program. The caller must ignore SIGPIPE, as Rust programs do.

pub mod bwrap;
mod cgroup;
mod digest;
pub mod engine;
mod enter;
mod error;
pub mod formats;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod gateway;
mod guard;
mod lesson;
mod lexical;
mod line;
mod nameless;
pub mod office;
mod plan;
pub mod policy;
mod provenance;
pub mod serve;
mod small_file;
mod supervise;
mod sys;

pub use cgroup::Mechanism;
pub use error::{Context, Error, ErrorKind, Result, printable};
pub use gateway::Reach;
pub use lesson::Lesson;
pub use plan::Watching;
pub use policy::{GuardMode, Policy, Request};
pub use supervise::{
    Command, Enforced, Event, Finding, Health, Jail, Listing, Outcome, Output, Refusal, Remote, Report, Running,
    Subject, examine, running,
};
