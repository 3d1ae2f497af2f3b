//! The jail's init: starts the commands, passes signals on, and reaps.

mod commands;
mod guard;
mod program;
mod serve;
mod session;
mod spawner;

pub(crate) use serve::{InitSetup, MainFds};
