//! Office files, converted by a real LibreOffice.

#[path = "../support/mod.rs"]
mod support;

mod batch;
mod confinement;
mod csv;
mod failures;
mod formats;
mod mcp;
mod office;
mod paths;
mod profile;
