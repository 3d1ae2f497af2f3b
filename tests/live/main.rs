//! Rules that hold while the jail runs, and what it says it refused.

#[path = "../support/mod.rs"]
mod support;

mod denies;
mod disk;
mod honest;
mod protection;
mod races;
mod refusals;
mod sockets;

use support::*;

const GUARDED: [&str; 2] = ["--deny", "**/*.env"];

/// Starts a jail, lets the host `change` something, and only then runs `script` in it.
fn after(host: &Host, flags: &[&str], change: &str, script: &str) -> Ran {
    let mut jail = host.jail(flags).start(&format!("echo; read go; {script}"));
    jail.line();
    host.sh(change).stdout();
    jail.finish()
}
