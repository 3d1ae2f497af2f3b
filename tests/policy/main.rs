//! The policy: its files, its layers, and `check` and `explain`.

#[path = "../support/mod.rs"]
mod support;

mod agreement;
mod audit;
mod check;
mod documented;
mod formats;
mod git;
mod globs;
mod home;
mod layers;
mod merging;
mod saved;
mod toolchains;
