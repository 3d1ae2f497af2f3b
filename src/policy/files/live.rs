//! The rules over time: which of them a mount cannot hold, and what they say of a name as it is used.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::decide::Operation;
use super::rules::{Access, Node, Rule, Rules};
use crate::policy::Layer;

/// Which calls the guard answers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum GuardMode {
    #[default]
    Off,
    /// Those that make, change or remove something.
    Names,
    /// Also those that read or run a file.
    Opens,
}

impl Rules {
    /// What it takes to hold these rules while the host and the jail change the files.
    pub fn guard_needed(&self) -> GuardMode {
        let need = |(path, rule): (&Path, &Rule)| match rule.access {
            Access::Deny if rule.origin.layer > Layer::Baseline && !rule.is_ours => {
                // In broad mode the built-in denies do not count, or it would never run at native speed.
                let counts =
                    |(at, around): (&Path, &Rule)| around.covered || at.parent().is_none() && rule.origin.is_users();
                if self.shown_around(path).is_some_and(counts) { GuardMode::Opens } else { GuardMode::Off }
            }
            _ if rule.covered && rule.node == Node::Dir && self.globs.reach(path) => GuardMode::Opens,
            Access::Protect if !rule.exists() && rule.origin.layer == Layer::Profile && rule.origin.is_users() => {
                GuardMode::Names
            }
            _ => GuardMode::Off,
        };
        self.iter().map(need).max().unwrap_or_default()
    }

    /// The grant that shows the host's files at `path`, or would but for a deny.
    fn shown_around(&self, path: &Path) -> Option<(&Path, &Rule)> {
        self.above(path)
            .find(|(_, rule)| rule.access != Access::Deny)
            .filter(|(_, rule)| rule.access.shows() && !rule.is_jails_own())
    }

    fn is_in_writable(&self, path: &Path) -> bool {
        self.above(path).any(|(_, rule)| rule.access == Access::Write)
    }

    /// The access that bars `operation` on a resolved `path` in the jail, if any does.
    pub(crate) fn bars(&self, operation: Operation, path: &Path) -> Option<Access> {
        let (_, around) = self.shown_around(path)?;
        if self.access(path) == Some(Access::Deny)
            || around.covered && path.ancestors().any(|name| self.globs.matching(name).is_some())
        {
            return Some(Access::Deny);
        }
        (operation == Operation::Write && around.access != Access::Write && self.is_in_writable(path))
            .then_some(Access::Protect)
    }

    /// The denied and protected paths beneath `dir`, which moving `dir` or linking it would get round.
    pub(crate) fn held_beneath(&self, dir: &Path) -> impl Iterator<Item = (&Path, &Rule)> {
        let held = self.beneath(dir).filter(|(_, rule)| rule.access != Access::Write && rule.glob.is_none());
        held.filter(move |(path, _)| *path != dir && self.shown_around(path).is_some() && self.is_in_writable(path))
    }

    /// Whether a glob that depends on directories' names could match beneath `dir`.
    pub(crate) fn has_path_globs_in(&self, dir: &Path) -> bool {
        self.shown_around(dir).is_some_and(|(_, around)| around.covered)
            && self.globs.reach(dir)
            && !self.globs().iter().all(|glob| glob.is_by_name())
    }

    /// The protected paths in writable places, with whether each exists.
    pub(crate) fn protected(&self) -> impl Iterator<Item = (PathBuf, bool)> {
        let protected = self.iter().filter(|(path, rule)| {
            rule.access == Access::Protect && path.parent().and_then(|dir| self.access(dir)) == Some(Access::Write)
        });
        protected.map(|(path, rule)| (path.to_owned(), rule.exists()))
    }
}
