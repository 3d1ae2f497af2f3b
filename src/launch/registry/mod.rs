//! Finds running jails by name, and carries requests to their supervisors.
//!
//! Each supervisor listens on an abstract socket, which leaves no file behind and keeps its name unique.
//! A jail on the host's network can reach such a socket or take a name, and may have the same uid. So each
//! side makes sure that the other is in its own user and pid namespaces.

mod address;
mod client;
mod closer;
mod protocol;
mod requests;
mod server;

pub(crate) use address::check_name;
pub(crate) use client::SupervisorConnection;
pub use client::{Running, kill, running, stop};
pub use protocol::Listing;
pub(crate) use protocol::{ClientRequest, ExecRequest, GrantRequest, Greeting, Reply, listed_words, send_if_room};
pub(crate) use requests::send_grant;
pub use requests::{FollowerRole, answer, follow_requests, grant, requests};
pub(crate) use server::{Accepted, Registry, RegistryToken};
