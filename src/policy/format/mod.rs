//! Profiles and site files as they are written: their vocabulary, and how they are read.

mod document;
mod locate;
mod schema;
pub(crate) mod shapes;
mod units;

pub(crate) use document::{Document, Key};
pub(crate) use schema::{Entry, Files, Profile, Site};
pub use schema::{FilesMode, Index, Limits, Login, NetworkMode, profile_schema, site_schema};
pub use units::{Count, Percent, Size, Span};
