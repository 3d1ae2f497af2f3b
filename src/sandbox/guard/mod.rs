//! Holds the rules on names while the host and the jail change the files.
//!
//! The guard is threads of the jail's init, with the jail's view, user and Landlock rules. seccomp
//! hands it the calls concerned. It copies a path once, resolves it, checks the resolved name and
//! makes the call itself, so nothing that the caller changes afterwards counts.
#![forbid(unsafe_code)]

mod answer;
mod attributes;
mod caller;
mod calls;
mod delivery;
mod dispatch;
mod git;
mod lookup;
mod naming;
mod opening;
mod permission;
mod renaming;
mod repeats;
mod reporter;
mod server;
mod shortcut;
mod sockets;
mod state;
pub(crate) mod trapped;
mod util;

pub(crate) use reporter::Report;
pub(crate) use server::Guard;
