//! Enforces the rules on paths while the host and the jail change the files.
//!
//! The guard is threads of the jail's init, with the jail's view, user and Landlock rules. seccomp
//! passes it the calls concerned. It copies a path once, resolves it, checks the resolved name and
//! makes the call itself, so nothing that the caller changes afterwards counts.
#![forbid(unsafe_code)]

mod asking;
mod attributes;
mod calling_thread;
mod delivery;
mod discarded;
mod dispatch;
mod entries;
mod fast_path;
mod git;
mod lookup;
mod opening;
mod permission;
mod refusals;
mod renaming;
mod reporter;
mod restarts;
mod server;
mod sockets;
mod state;
mod syscall;
mod uncovered;
mod util;

pub(crate) use reporter::GuardMessage;
pub(crate) use server::Guard;
