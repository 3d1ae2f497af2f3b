//! A command's streams, terminal and signals, on the caller's side.

mod attachment;
mod pty;
mod relay;
mod streams;
mod terminal;

pub(crate) use attachment::{Attachment, CommandControl, StdioToken, catch_signals_if};
pub(crate) use pty::{TerminalSpec, standard_streams};
pub(crate) use streams::{StreamRules, Streams};
