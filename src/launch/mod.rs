//! Turns a `Policy` into a `Spec`, and joins the sandbox to its gateway, its audit log and its clients.

#![forbid(unsafe_code)]

mod access_request;
mod advice;
pub(crate) mod approvals;
mod audit;
mod caches;
mod command;
mod diagnose;
mod exec;
mod execs;
mod host_mounts;
mod hostname;
mod jail;
mod leftovers;
mod output;
mod probed;
mod registry;
mod report;
mod sandbox;
mod secrets;
mod service;
mod spec;
mod start;
mod unguarded;
mod view;

pub use access_request::{AccessRequest, Answer, Approver, Grant, GrantKind, GrantOptions};
pub use caches::clean;
pub use command::Command;
pub use exec::Exec;
pub use jail::{Jail, Remote};
pub use output::Output;
pub use registry::{FollowerRole, Listing, Running, answer, follow_requests, grant, kill, requests, running, stop};
pub use report::{Enforced, Outcome, Report};
pub use sandbox::{Sandbox, SandboxOptions};
pub use secrets::{SecretRoute, secret_routes};
pub(crate) use spec::cgroup_limits;
pub use start::{resolve_allowlist, spec};
