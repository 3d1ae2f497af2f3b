//! Carries out a `Spec` in the child, one file a stage.

mod enter;
mod identity;
mod limits;
mod mounts;
mod mount_point;
