//! The caller's side of a jail: creating it, and holding the limits that the kernel does not.

mod deadline;
pub(crate) mod diagnose;
mod guard_link;
mod ids;
mod lifecycle;
mod monitor;
mod namespaces;
mod network;

pub(crate) use deadline::{Deadline, Escalation};
pub(crate) use guard_link::WaitingCall;
pub(crate) use lifecycle::{StartError, Supervisor, new_id, send_signal};
