//! The file half of a policy.
//!
//! `wishes` merges what the layers ask for, `survey` resolves that on the filesystem into `Rules`,
//! and `decide` answers from those. The other files each contribute one kind of rule.

pub(super) mod baseline;
mod decide;
mod engines;
mod floor;
pub(crate) mod git;
mod globs;
mod handed;
mod hidden;
mod home;
mod hosting;
mod live;
mod made;
mod mandatory;
pub(super) mod nesting;
mod output;
mod resolve;
mod rules;
mod scan;
pub(super) mod spelling;
mod survey;
mod table;
mod tool_configs;
mod toolchains;
mod wishes;
pub(super) mod workspace;

pub use decide::{Decision, Operation};
pub(crate) use floor::{Floor, Mandatory};
pub use globs::Glob;
pub(crate) use handed::Handed;
pub(super) use hidden::read_only_here;
pub(crate) use hosting::Links;
pub use live::GuardMode;
pub(crate) use live::{Protection, Restriction};
pub use rules::{Access, Rule, Rules};
pub(crate) use rules::{Enforcement, Node};
pub(super) use survey::survey;
pub(crate) use table::lies_in;
pub(super) use wishes::Wishes;
