//! Memory, CPU and task limits, on cgroup v1 and v2 behind one interface.

mod directory;
mod group;
mod limits;
mod manager;
mod own;
mod v1;
mod v2;

pub use limits::Mechanism;
