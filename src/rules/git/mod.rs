//! What makes the host's git run a program, and so what a jail may not change in a repository.

mod checkouts;
mod content;
mod context;
mod control;
mod keys;
pub(crate) mod programs;
mod repository;
mod settings;
pub(crate) mod syntax;

use crate::rules::{Layer, Origin};
pub(crate) use checkouts::{check_moved_checkout, check_new_repository};
pub(crate) use content::check_content;
pub(crate) use context::GitContext;
pub(crate) use control::{
    Control, ControlKind, completes_git_dir, depends_on_layout, enclosing_git_dir, has_completed_git_dir,
    holds_commondir, is_git_dir, is_marker, may_be_control,
};
pub(crate) use programs::Programs;
pub(crate) use repository::{Repository, named_path};
pub(crate) use settings::{GitSettings, IncludeContext, MAX_TOTAL_LEN, path as expand};

pub(crate) const RUN_BY_GIT: Origin = Origin::named(Layer::Baseline, "the host's git runs what it says");
