//! Thin, safe wrappers for the calls that `rustix` and `nix` lack. The only `unsafe` code is here.

#![allow(unsafe_code)]

pub mod descriptors;
pub mod exec;
pub mod inherited;
pub mod kernel;
pub mod mount;
pub mod mountinfo;
pub mod net;
pub mod process;
mod processor;
pub mod procfs;
pub mod result;
pub mod seccomp;
pub mod signal;
pub mod users;
