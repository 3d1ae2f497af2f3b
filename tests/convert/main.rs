//! Office files, converted by a real LibreOffice.

#[path = "../support/mod.rs"]
mod support;

mod profile;
