//! What `:pip`, `:npm` and `:cargo` stand for, and the config files that point a jail's tools at those indexes.

#![forbid(unsafe_code)]

mod allowlist;
mod configs;
mod public;
mod tools;

pub use allowlist::ResolvedAllowlist;
pub(crate) use allowlist::index_of;
pub(crate) use configs::add_tool_configs;
