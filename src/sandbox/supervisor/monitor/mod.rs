//! Holds the limits that the kernel does not, by sampling: disk, and memory where there is no cgroup.

mod disk;
mod filesystems;
mod interval;
mod memory;
mod processes;
mod sampler;
mod scan;
mod share;
mod writes;

pub(crate) use memory::memory_in_use;
pub(crate) use processes::Processes;
pub(crate) use sampler::Monitor;
