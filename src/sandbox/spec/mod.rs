//! Everything about a jail, as data that can be printed.

mod disk;
mod guard;
mod jail;
mod print;
mod process;
mod root;

pub use guard::Watching;
pub use jail::Spec;
