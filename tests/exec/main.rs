//! Jails that stay: `jail start`, `exec` and `stop`.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod commands;
mod guard;
mod library;
mod lifetime;
mod sharing;
mod spec;
mod streams;
mod terminal;

use serde_json::Value;
use support::*;

/// Time limits to try in turn. A test moves on to the next if a busy machine spent one before the test was ready.
const TIME_LIMITS: [&str; 3] = ["1s", "5s", "25s"];
