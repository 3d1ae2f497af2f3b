//! Turns a `Policy` into a `Spec`, and joins the sandbox to its gateway, its audit log and its clients.

#![forbid(unsafe_code)]

mod advice;
mod audit;
mod caches;
mod command;
mod diagnose;
mod exec;
mod execs;
mod hostname;
mod jail;
mod leftovers;
mod output;
mod registry;
mod report;
mod sandbox;
mod service;
mod spec;
mod start;
mod unguarded;
mod view;

pub use caches::clean;
pub use command::Command;
pub use exec::Exec;
pub use jail::{Jail, Remote};
pub use output::Output;
pub use registry::{Listing, Running, kill, running, stop};
pub use report::{Enforced, Outcome, Report};
pub use sandbox::{Sandbox, SandboxOptions};
pub(crate) use spec::cgroup_limits;
pub use start::{resolve_allowlist, spec};
