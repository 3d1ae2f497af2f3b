//! Builds a jail from a `Spec`, and supervises it. Knows no policy.
//!
//! The `supervisor` clones the `child`, which enters the jail and becomes its `init`. The init starts
//! the commands, and the `guard` is threads of it.

#![forbid(unsafe_code)]

pub(crate) mod capabilities;
pub(crate) mod cgroup;
mod child;
mod counters;
mod event;
pub(crate) mod guard;
mod init;
pub(crate) mod landlock;
pub(crate) mod protocol;
pub(crate) mod provenance;
pub(crate) mod seccomp;
pub(crate) mod spec;
pub(crate) mod stdio;
pub(crate) mod supervisor;
pub(crate) mod wanted;

pub(crate) use child::Addition;
pub use event::{Event, Refusal, Subject};
pub(crate) use event::{EventSink, PathUse, SecretUse};
pub(crate) use init::InitFds;
