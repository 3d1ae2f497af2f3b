//! The one evaluator of file rules. `decide`, the guard and the checks by name all ask it.

use std::path::Path;

use super::globs::Glob;
use super::set::{Access, Rule, Rules};
use crate::error::Result;

/// What decides on a path, and where it applies: at that path or above it.
pub(crate) enum RuleMatch<'a> {
    Rule(&'a Path, &'a Rule),
    Glob(&'a Path, &'a Glob),
}

impl Rules {
    /// The narrowest rule for `path`, or the deny glob that beats it. Touches no file.
    pub(crate) fn evaluate<'a>(&'a self, path: &'a Path) -> Option<RuleMatch<'a>> {
        let (at, rule) = self.above(path).next()?;
        if rule.globs_apply
            && let Some((matched, glob)) = self.globs.matching_above(path)
        {
            return Some(RuleMatch::Glob(matched, glob));
        }
        Some(RuleMatch::Rule(at, rule))
    }

    /// Whether a resolved `path` is denied, in a place where the jail has the host's files.
    pub(crate) fn denies(&self, path: &Path) -> bool {
        matches!(self.evaluate(path), Some(RuleMatch::Glob(..) | RuleMatch::Rule(_, Rule { access: Access::Deny, .. })))
            && self.enclosing_grant(path).is_some()
    }

    /// Whether a resolved `path` reads as an empty file, given that it is denied.
    pub(crate) fn reads_empty(&self, path: &Path) -> bool {
        self.empties.matching(path).is_some()
    }

    /// The grant that shows the host's files at `path`, or would but for a deny.
    pub(crate) fn enclosing_grant(&self, path: &Path) -> Option<(&Path, &Rule)> {
        self.above(path).find(|(_, rule)| rule.access != Access::Deny).filter(|(_, rule)| rule.shows_host())
    }

    /// Whether `dir` is a directory of the jail's own, with something of the host's beneath it.
    pub(crate) fn leads_to_grant(&self, dir: &Path) -> bool {
        self.enclosing_grant(dir).is_none() && self.beneath(dir).any(|(_, rule)| rule.shows_host())
    }

    /// Stricter rules, for paths that may hold links: the globs apply beneath every rule, and also
    /// from their bases as written. The rules that only repeat a glob's match are dropped.
    pub(crate) fn with_globs_everywhere(mut self) -> Result<Self> {
        self.globs = self.globs.with_written_bases()?;
        self.table.retain(|path, rule| {
            rule.globs_apply = true;
            rule.glob.is_none() || self.globs.matching(path).is_none()
        });
        Ok(self)
    }
}
