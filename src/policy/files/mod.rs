//! The file half of a policy.
//!
//! `wishes` merges what the layers ask for, `survey` resolves that on the filesystem into `Rules`,
//! and `decide` answers from those. The other files each contribute one kind of rule.

pub(crate) mod baseline;
mod engines;
pub(crate) mod expand;
mod floor;
mod hidden;
mod home;
mod hosting;
mod mandatory;
pub(crate) mod nesting;
mod output;
mod repositories;
mod resolve;
mod scan;
mod snapshot;
mod specs;
mod synthetic;
mod toolchains;
pub(crate) mod workspace;

pub(crate) use floor::{Mandatory, MandatoryRules};
pub(super) use hidden::read_only_here;
pub(crate) use hosting::Links;
pub(super) use resolve::survey;
pub(crate) use snapshot::PolicySnapshot;
pub(super) use specs::FileSpecs;
