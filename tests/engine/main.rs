//! `jail engine`, `jail hook` and `jail export`, with no real engine. integration/engines has those.

#[path = "../support/mod.rs"]
mod support;

mod export;
mod hook;
mod start;
