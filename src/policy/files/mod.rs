//! The file half of a policy.
//!
//! `merge` collects what the layers ask for as `specs`, and `resolve` turns those into `Rules` on
//! the filesystem as it is now. The other files each contribute one kind of rule.

mod baseline;
pub(crate) mod caches;
mod denies;
pub(super) mod expand;
pub(super) mod home;
mod mandatory;
mod merge;
mod missing;
pub(super) mod nesting;
mod output;
mod project_settings;
mod repositories;
mod resolve;
mod scan;
mod specs;
mod synthetic;
pub(super) mod system;
mod toolchains;
pub(super) mod workspace;

pub(crate) use baseline::{BASELINE, CERTIFICATE_VARIABLES};
pub(crate) use mandatory::{Mandatory, MandatoryRules};
pub(super) use missing::read_only_here;
pub(super) use resolve::resolve;
pub(super) use specs::FileSpecs;
pub(crate) use specs::{Links, RuleKind, RuleSpec};
