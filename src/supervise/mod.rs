//! The caller's side of a jail: starting it, its streams and signals, its deadline, and its Report.
#![forbid(unsafe_code)]

mod audit;
mod command;
pub(crate) mod diagnose;
mod doctor;
mod event;
mod front;
mod guard_link;
mod ids;
mod jail;
mod keeper;
mod monitor;
mod registry;
mod relay;
mod report;
mod service;
mod start;
mod streams;
mod terminal;
mod unguarded;

pub(crate) use audit::{Audit, new_id};
pub use command::{Command, Output};
pub use doctor::{Finding, Health, examine};
pub use event::{Event, Refusal, Subject};
pub use jail::{Jail, Remote};
pub(crate) use monitor::{Disk, Processes};
pub use registry::{Listing, Running, running};
pub use report::{Enforced, Outcome, Report};
