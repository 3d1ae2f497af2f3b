//! Memory, CPU and task limits, on cgroup v1 and v2 behind one interface.

mod directory;
mod group;
mod limits;
mod manager;
mod own;
mod v1;
mod v2;

pub(crate) use group::Cgroup;
pub use limits::Mechanism;
pub(crate) use limits::{CgroupLimits, Counters, InnerMount, PERIOD};
