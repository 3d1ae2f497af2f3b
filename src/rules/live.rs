//! The rules over time: which of them a mount cannot enforce, and what they say of a name as it is used.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::evaluate::RuleMatch;
use super::git::{self, Control, ControlKind, Programs};
use super::node::Node;
use super::origin::{Layer, Origin};
use super::set::{Access, Enforcement, Rule, Rules};
use super::table::is_within;

/// Which calls the guard answers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GuardMode {
    #[default]
    Off,
    /// Those that make, change or remove something.
    Names,
    /// Also those that read or run a file.
    Opens,
}

/// Why a path in a writable place cannot simply be changed.
#[derive(Debug, Clone)]
pub(crate) enum Restriction {
    Denied,
    Protected(Protection),
    /// Protected, but it follows a checkout.
    Tracked(Protection),
    /// One of git's control files, which may take harmless content.
    Control(Control),
}

#[derive(Debug, Clone)]
pub(crate) struct Protection {
    /// The protected file, or the protected directory above it.
    pub root: PathBuf,
    pub origin: Origin,
}

impl Rules {
    /// What it takes to enforce these rules while the host and the jail change the files.
    pub fn guard_needed(&self) -> GuardMode {
        let need = |(path, rule): (&Path, &Rule)| match rule.access {
            Access::Deny if rule.origin.layer > Layer::Baseline && !rule.is_reserved => {
                // In broad mode the built-in denies do not count, or it would never run at native speed.
                let counts = |(at, around): (&Path, &Rule)| {
                    around.globs_apply || at.parent().is_none() && rule.origin.is_user_supplied()
                };
                if self.enclosing_grant(path).is_some_and(counts) { GuardMode::Opens } else { GuardMode::Off }
            }
            _ if rule.globs_apply && rule.node == Node::Dir && self.globs.can_match_in(path) => GuardMode::Opens,
            Access::Protect
                if !rule.exists() && rule.origin.layer == Layer::Profile && rule.origin.is_user_supplied() =>
            {
                GuardMode::Names
            }
            _ => GuardMode::Off,
        };
        let least = if self.is_guarded { GuardMode::Names } else { GuardMode::Off };
        self.iter().map(need).fold(least, GuardMode::max)
    }

    /// The widest writable place that holds `path`.
    pub(crate) fn writable_ancestor(&self, path: &Path) -> Option<&Path> {
        self.above(path).filter(|(_, rule)| rule.access == Access::Write).last().map(|(place, _)| place)
    }

    /// What stands between the jail and changing a resolved `path`, beyond its mounts.
    pub(crate) fn restriction(&self, path: &Path, programs: &Programs) -> Option<Restriction> {
        let (at, around) = match self.evaluate(path)? {
            RuleMatch::Rule(at, rule) if rule.access != Access::Deny => (at, rule),
            _ => return self.enclosing_grant(path).map(|_| Restriction::Denied),
        };
        if around.is_jails_own() || around.node == Node::Device {
            return None;
        }
        if around.access != Access::Write {
            self.writable_ancestor(path)?;
            let protection = Protection { root: at.to_owned(), origin: around.origin.clone() };
            match around.enforcement {
                Enforcement::Mount | Enforcement::Guard => return Some(Restriction::Protected(protection)),
                Enforcement::Tracked => return Some(Restriction::Tracked(protection)),
                Enforcement::GitControl { .. } => {}
            }
        }
        let is_lifted = |root: &Path| self.lifts(root, path);
        // One that was a git directory at the start stays one, whatever a jail takes out of it.
        let known = at.parent().filter(|_| around.access != Access::Write);
        let control = Control::within(path, |dir| Some(dir) == known || git::is_git_dir(dir));
        if control.as_ref().is_none_or(|control| control.kind == ControlKind::DotGit) {
            match programs.holding(path, &self.git) {
                Ok(Some(root)) if !is_lifted(&root) => {
                    return Some(Restriction::Tracked(Protection { root, origin: git::RUN_BY_GIT }));
                }
                Ok(_) => {}
                Err(_) => {
                    let origin = Origin::named(Layer::Mandatory, "the settings of its repository cannot be read");
                    return Some(Restriction::Protected(Protection { root: path.to_owned(), origin }));
                }
            }
        }
        control.filter(|control| !is_lifted(&control.root)).map(Restriction::Control)
    }

    /// Whether a `write` rule on `root`, or between that and `path`, lifts a protection that has no rule of its own.
    pub(crate) fn lifts(&self, root: &Path, path: &Path) -> bool {
        let mut narrowest = [root, path].into_iter().filter_map(|name| self.above(name).next());
        narrowest.any(|(at, rule)| rule.access == Access::Write && is_within(at, root))
    }

    /// Whether `path` is a control file of the workspace's own repository that must stay.
    pub(crate) fn must_stay(&self, path: &Path) -> bool {
        self.above(path)
            .next()
            .is_some_and(|(_, rule)| rule.enforcement == Enforcement::GitControl { removable: false })
    }

    /// The denied and protected paths beneath `dir`, which moving `dir` or linking it would get round.
    pub(crate) fn restricted_beneath(&self, dir: &Path) -> impl Iterator<Item = (&Path, &Rule)> {
        let is_restricted = |rule: &Rule| {
            rule.access != Access::Write
                && rule.glob.is_none()
                && rule.enforcement != Enforcement::GitControl { removable: true }
        };
        self.beneath(dir).filter(move |(path, rule)| {
            is_restricted(rule)
                && *path != dir
                && self.enclosing_grant(path).is_some()
                && self.writable_ancestor(path).is_some()
        })
    }

    /// Whether a glob that depends on directories' names could match beneath `dir`.
    pub(crate) fn has_path_globs_in(&self, dir: &Path) -> bool {
        self.enclosing_grant(dir).is_some_and(|(_, around)| around.globs_apply)
            && self.globs.can_match_in(dir)
            && !self.globs.are_by_name()
    }

    /// The protected paths that are missing from writable places, where only a guard can keep them so.
    pub(crate) fn protected_and_missing(&self) -> impl Iterator<Item = &Path> {
        let is_in_writable = |path: &Path| path.parent().and_then(|dir| self.access(dir)) == Some(Access::Write);
        let missing = self.iter().filter(|(_, rule)| rule.access == Access::Protect && !rule.exists());
        missing.map(|(path, _)| path).filter(move |path| is_in_writable(path))
    }
}
