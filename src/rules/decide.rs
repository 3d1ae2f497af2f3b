//! Answers whether a jail may read or write a path of the host.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use super::evaluate::RuleMatch;
use super::git::{self, Programs};
use super::live::Restriction;
use super::node::Node;
use super::origin::{Layer, Origin};
use super::set::{Access, Rule, Rules};
use super::symlinks;

/// What is asked of a path. Writing includes creating it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    Read,
    Write,
}

impl Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Read { "read" } else { "write" })
    }
}

/// The answer, and the rule behind it.
#[derive(Debug, Clone)]
pub struct Decision {
    pub allowed: bool,
    /// The path after the links that the jail can see.
    pub path: PathBuf,
    /// The deciding rule and its path. With none, the path is simply not in the jail.
    pub rule: Option<(PathBuf, Rule)>,
}

impl Rules {
    /// Decides on an absolute `path` as the jail would resolve it.
    ///
    /// It never looks at what the jail cannot see, so the answer for a denied path does not tell
    /// whether it exists. The file's own owner and mode apply on top.
    pub fn decide(&self, operation: Operation, path: &Path) -> Decision {
        let mut dead_end = None;
        let resolved = symlinks::walk(path, |name, _| {
            let rule = self.rule_for(name).map(|(_, rule)| rule);
            let access = rule.as_ref().map(|rule| rule.access);
            match self.links.get(name) {
                _ if dead_end.is_some() => Node::Missing,
                Some(target) if access != Some(Access::Deny) => Node::Link(target.clone()),
                _ if rule.is_some_and(|rule| rule.shows_host()) => symlinks::lstat(name),
                _ if access.is_some_and(Access::is_visible) || self.is_on_the_way(name) => Node::Dir,
                _ => {
                    dead_end = Some(name.to_owned());
                    Node::Missing
                }
            }
        });
        let rule = self.rule_for(&resolved.path);
        let shown = rule.as_ref().is_some_and(|(_, rule)| rule.access.is_visible());
        // `hidden/../granted` stops at `hidden`.
        let rule = dead_end.filter(|_| shown).map_or(rule, |name| self.rule_for(&name));
        let is_writable = rule.as_ref().is_some_and(|(_, rule)| rule.access == Access::Write);
        let rule = match operation {
            Operation::Write if is_writable => self.protection_in_repository(&resolved.path).or(rule),
            _ => rule,
        };
        let allowed = rule.as_ref().is_some_and(|(_, rule)| match operation {
            Operation::Read => rule.access.is_visible(),
            Operation::Write => rule.access == Access::Write,
        });
        Decision { allowed, path: resolved.path, rule }
    }

    /// The rule that the guard would make for `path`, in a repository that has none of its own.
    fn protection_in_repository(&self, path: &Path) -> Option<(PathBuf, Rule)> {
        let (root, origin) = match self.restriction(path, &Programs::default()) {
            Some(Restriction::Protected(found) | Restriction::Tracked(found)) => (found.root, found.origin),
            Some(Restriction::Control(control)) if symlinks::lstat(path) != Node::Dir => {
                (control.root, git::RUN_BY_GIT)
            }
            _ => {
                let mut missing = path.ancestors().take_while(|name| symlinks::lstat(name) == Node::Missing);
                let marker = missing.find(|name| name.parent().is_some_and(|dir| git::completes_git_dir(name, dir)))?;
                (marker.to_owned(), Origin::named(Layer::Baseline, "it would make a git directory"))
            }
        };
        Some((root, Rule::new(Access::Protect, origin, Node::Missing)))
    }

    /// As [`evaluate`](Self::evaluate), with a glob's match as a rule of its own.
    fn rule_for(&self, path: &Path) -> Option<(PathBuf, Rule)> {
        Some(match self.evaluate(path)? {
            RuleMatch::Rule(at, rule) => (at.to_owned(), rule.clone()),
            RuleMatch::Glob(at, glob) => (at.to_owned(), Rule::for_glob(glob, Node::Missing)),
        })
    }

    /// Whether the jail has `dir` only as the way to something else.
    fn is_on_the_way(&self, dir: &Path) -> bool {
        self.beneath(dir).any(|(_, rule)| rule.access != Access::Deny)
            || self.links().any(|(link, _)| link != dir && link.starts_with(dir))
    }
}

/// The reason, in words.
impl Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((path, rule)) = &self.rule else {
            return f.write_str("no rule grants it");
        };
        match &rule.glob {
            Some(glob) => write!(f, "deny {} ({})", glob.written(), rule.origin),
            None if rule.is_jails_own() => {
                write!(f, "the jail has a {} of its own, not the host's ({})", path.display(), rule.origin)
            }
            None => write!(f, "{} {} ({})", rule.access, path.display(), rule.origin),
        }
    }
}
