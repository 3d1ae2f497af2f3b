//! A checkout that a person also uses: git works in a jail, and the host runs nothing that a jail planted.

#[path = "../support/mod.rs"]
mod support;

mod everyday;
mod host;
mod planted;
mod refusals;
mod tracked;

use support::*;

/// What makes a new host, for root and for an ordinary user.
fn each_user() -> impl Iterator<Item = fn() -> Host> {
    have_root().then_some(Host::new as fn() -> Host).into_iter().chain([Host::ordinary as fn() -> Host])
}
