//! The jail's init: starts the commands, passes signals on, and reaps.

mod commands;
mod fds;
mod guard;
mod program;
mod serve;
mod session;
mod spawner;

pub(crate) use fds::InitFds;
pub(crate) use serve::{InitInputs, InitSetup};
