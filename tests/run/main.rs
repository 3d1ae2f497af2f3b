//! `jail run`, against the real kernel.

#[path = "../support/mod.rs"]
mod support;

mod cleanup;
mod errors;
mod faults;
mod files;
mod hosts;
mod identity;
mod library;
mod limits;
mod processes;
mod programs;
mod sockets;
mod streams;
mod syscalls;
mod terminal;
