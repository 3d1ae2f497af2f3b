//! A checkout that a person also uses: git works in a jail, and the host runs nothing that a jail planted.

#[path = "../support/mod.rs"]
mod support;

mod everyday;
mod host;
mod planted;
mod refusals;
mod tracked;

use support::*;
