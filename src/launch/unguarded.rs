//! With no guard, a mount protects what exists, and nothing keeps a protected path from being made.

use std::path::PathBuf;

use super::audit::Audit;
use crate::policy::Rules;

/// The protected paths that were missing at the start.
#[derive(Default)]
pub(super) struct Missing(Vec<PathBuf>);

impl Missing {
    pub fn new(rules: &Rules) -> Self {
        Self(rules.protected_and_missing().map(PathBuf::from).collect())
    }

    /// The host may have made them, so they stay as they are.
    pub fn name_those_that_appeared(&self, audit: &Audit) {
        for path in self.0.iter().filter(|path| path.symlink_metadata().is_ok()) {
            audit.notice(format_args!(
                "the protected {} appeared while a jail with no guard ran; review it unless you made it",
                path.display()
            ));
        }
    }
}
