//! The checks that let git work in a jail, and keep the jail from planting what the host would run.

pub(super) mod checkout;
pub(super) mod control;
pub(super) mod denied;
pub(super) mod denied_files;
pub(super) mod directories;
pub(super) mod draft;
pub(super) mod drafts;
pub(super) mod history;
mod index;
pub(super) mod plain_dirs;
pub(super) mod records;
