//! The seccomp filters: what they refuse, what they hand to the guard, and their compiler.

mod bpf;
mod guarded;
mod rules;
