//! Everything about a jail, as data that can be printed.

mod disk;
mod guard;
mod jail;
mod print;
mod process;
mod root;

pub(crate) use disk::{DiskLimit, default_limit, free_bytes};
pub(crate) use guard::GuardSpec;
pub use guard::Watching;
pub use jail::Spec;
pub(crate) use jail::{IdMap, Ids, LimitsSpec, NetworkSpec};
pub(crate) use process::{
    Capabilities, CommandSpec, InitMode, NOTIFY_PATH, ProcessOptions, c_string, candidates, set_variable, variable,
};
pub(crate) use root::{
    Action, BindSource, FilesystemSpec, HostTree, Lookup, NO_DEVICES, NO_PROGRAMS, READ_ONLY, RootSpec, Step, TreeSpec,
};
