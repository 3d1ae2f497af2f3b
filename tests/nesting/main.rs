//! Jails in jails, and the `service` profile with no systemd around it.

#[path = "../support/mod.rs"]
mod support;

mod inner;
mod service;
