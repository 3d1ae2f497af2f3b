//! Builds a jail from a `Spec`, and supervises it. Knows no policy.

#![forbid(unsafe_code)]

pub(crate) mod cgroup;
pub(crate) mod guard;
pub(crate) mod provenance;
