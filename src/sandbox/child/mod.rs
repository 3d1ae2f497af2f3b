//! Carries out a `Spec` in the child, one file a stage.

mod enter;
mod identity;
mod limits;
mod mount_point;
mod mounts;

pub(crate) use enter::ChildSetup;
