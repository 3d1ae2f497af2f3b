//! Carries out a `Spec` in the child, one file a stage.

mod addition;
mod enter;
mod identity;
mod limits;
mod mount_point;
mod mounts;

pub(crate) use addition::Addition;
pub(crate) use enter::ChildSetup;
pub(crate) use mounts::build_tree;
