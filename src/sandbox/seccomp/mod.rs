//! The seccomp filters: what they refuse, what they hand to the guard, and their compiler.

mod bpf;
mod guarded;
mod rules;
pub(crate) mod trapped;

pub(crate) use guarded::guarded_filter;
pub(crate) use rules::{SyscallOptions, SyscallRules, guard_filter};
