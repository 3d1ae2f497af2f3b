//! A command's streams, terminal and signals, on the caller's side.

mod attachment;
mod pty;
mod relay;
mod streams;
mod terminal;
