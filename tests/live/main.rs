//! Rules that hold while the jail runs, and what it says it refused.

#[path = "../support/mod.rs"]
mod support;

mod denies;
mod disk;
mod exact;
mod honest;
mod protection;
mod races;
mod refusals;
mod sockets;

use support::*;

const GUARDED: [&str; 2] = ["--deny", "**/*.env"];
