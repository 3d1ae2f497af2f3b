//! Profiles and site files as they are written: their vocabulary, and how they are read.

mod document;
mod engines;
mod locate;
mod ports;
mod schema;
pub(crate) mod shapes;
mod units;

pub(crate) use document::{Document, Key};
pub use engines::Login;
pub(crate) use engines::{ENGINES, EngineFiles};
pub use ports::PublishedPort;
pub(crate) use schema::{Files, PathEntry, PathTable, Profile, Site, SourceTable};
pub use schema::{FilesMode, Index, Limits, NetworkMode, Unlisted, profile_schema, site_schema};
pub use units::{Count, Percent, Size, Span};
