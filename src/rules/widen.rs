//! Adds a grant to the rules of a jail that runs.

use std::path::Path;

use super::decide::Operation;
use super::evaluate::RuleMatch;
use super::set::{Access, Rule, Rules};
use super::symlinks::lstat;
use super::table::is_within;

/// What the rules say of a use of a path, as far as a grant could change that.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Coverage {
    Allowed,
    /// By a deny or a protection, or as a part of the system or of the jail itself.
    Forbidden,
    /// The host's file shows, but cannot be written.
    ReadOnly,
    /// The jail has nothing there, or a private directory.
    Hidden,
}

impl Rules {
    /// For a resolved `path`. Touches no file.
    pub(crate) fn coverage(&self, operation: Operation, path: &Path) -> Coverage {
        let rule = match self.evaluate(path) {
            None => return Coverage::Hidden,
            Some(RuleMatch::Glob(..)) => return Coverage::Forbidden,
            Some(RuleMatch::Rule(_, rule)) => rule,
        };
        match (rule.access, operation) {
            (Access::Private, _) if !rule.is_cache() => Coverage::Hidden,
            _ if !rule.shows_host() => Coverage::Forbidden,
            (Access::Write, _) | (_, Operation::Read) => Coverage::Allowed,
            (Access::Read, Operation::Write) if !rule.is_public() => Coverage::ReadOnly,
            _ => Coverage::Forbidden,
        }
    }

    /// Drops the grants beneath `top` whose file has gone or is of another kind now. Mounting them again would fail,
    /// or open more than was granted.
    pub(crate) fn forget_changed_beneath(&mut self, top: &Path) {
        let is_grant = |rule: &Rule| matches!(rule.access, Access::Read | Access::Write) && rule.shows_host();
        let changed = self.beneath(top).filter(|(path, rule)| is_grant(rule) && lstat(path) != rule.node);
        for path in Vec::from_iter(changed.map(|(path, _)| path.to_owned())) {
            self.table.remove(&path);
        }
    }

    /// Takes over what `fresh` says at `top` and beneath it. A narrower grant that we have keeps its rules, since
    /// the jail may have changed what they were resolved from.
    pub(crate) fn merge_beneath(&mut self, top: &Path, fresh: &Self) {
        let is_in_narrower = |path: &Path| {
            let mut beneath_top = self.above(path).take_while(|(at, _)| *at != top && is_within(at, top));
            beneath_top.any(|(_, rule)| rule.access != Access::Deny)
        };
        let added = fresh
            .beneath(top)
            .filter(|(path, rule)| rule.access == Access::Deny || !rule.is_jails_own() && !is_in_narrower(path));
        for (path, rule) in Vec::from_iter(added) {
            self.table.insert(path.to_owned(), rule.clone());
        }
    }

    /// Only the rules at `top` and beneath it.
    pub(crate) fn only_beneath(&self, top: &Path) -> Self {
        let mut part = self.clone();
        part.table.retain(|path, _| is_within(path, top));
        part.links.clear();
        part
    }
}
