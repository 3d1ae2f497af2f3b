//! What every format needs of a policy, and the notes on what it could not say.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use crate::launch::resolve_allowlist;
use crate::policy::{Access, FilesMode, Hosts, NetworkMode, Rule, Rules, UnixSockets};
use crate::{Error, Policy, Result};

/// What the other sandboxes read as a pattern. None has a way to escape them.
const WILDCARDS: [char; 7] = ['*', '?', '[', ']', '{', '}', '\\'];

pub(super) struct Exporter<'a> {
    pub policy: &'a Policy,
    pub rules: Rules,
    pub hosts: Hosts,
    pub notes: Vec<String>,
}

/// The file rules for a sandbox that takes paths and globs in the same lists.
#[derive(Default)]
pub(super) struct PathLists {
    pub read: Vec<String>,
    pub write: Vec<String>,
    /// Read-only parts of what is writable.
    pub protect: Vec<String>,
    pub deny: Vec<String>,
}

impl<'a> Exporter<'a> {
    pub fn of(policy: &'a Policy) -> Result<Self> {
        let (rules, hosts) = (policy.rules_without_guard()?, resolve_allowlist(policy).hosts);
        let mut exporter = Self { policy, rules, hosts, notes: Vec::new() };
        for rule in &policy.network().rules {
            if !exporter.hosts.deny.iter().any(|deny| deny.covers(&rule.host)) {
                exporter.stricter(format_args!("no access to {}, which has rules on its requests", rule.host));
                exporter.hosts.deny.push(rule.host.clone());
            }
        }
        for name in policy.network().secrets.keys() {
            exporter.stricter(format_args!("no request gets the secret {name}"));
            exporter.not_enforced(format_args!("a variable {name} is not replaced by a placeholder"));
        }
        Ok(exporter)
    }

    pub fn stricter(&mut self, what: impl Display) {
        self.notes.push(format!("stricter: {what}"));
    }

    pub fn not_enforced(&mut self, what: impl Display) {
        self.notes.push(format!("not enforced: {what}"));
    }

    pub fn is_broad(&self) -> bool {
        self.policy.switches().mode == FilesMode::Broad
    }

    pub fn shares_network(&self) -> bool {
        self.policy.switches().network_mode == NetworkMode::Host
    }

    /// The access of the narrowest rule above `path`.
    pub fn around(&self, path: &Path) -> Option<Access> {
        self.rules.access(path.parent()?)
    }

    /// The rules about the host's files. Each sandbox makes its own `/proc` and `/dev`.
    pub fn paths(&self) -> impl Iterator<Item = (&Path, &Rule)> {
        self.rules.iter().filter(|(path, rule)| {
            let is_system = path.starts_with("/proc") || path.starts_with("/dev");
            let is_synthetic = rule.is_jails_own() && rule.access.is_visible();
            !is_system && !is_synthetic
        })
    }

    /// The denies in `/sys`. A jail has no `/sys` unless it is granted, but other sandboxes do.
    pub fn hidden_denies_in_sys(&self) -> impl Iterator<Item = &Path> {
        let denied = self.rules.beneath("/sys".as_ref()).filter(|(_, rule)| rule.access == Access::Deny);
        denied.map(|(path, _)| path).filter(|path| !self.around(path).is_some_and(Access::is_visible))
    }

    /// For a list that nothing overrides: those of `paths` that do not hold the workspace. `opens`
    /// says which grants within one are lost, and `effect` what the list does.
    pub fn deny_whole(&mut self, paths: Vec<PathBuf>, opens: fn(Access) -> bool, effect: &str) -> Vec<PathBuf> {
        let (around, closed): (Vec<_>, Vec<_>) =
            paths.into_iter().partition(|path| self.policy.workspace().starts_with(path));
        for path in around {
            self.not_enforced(format_args!("{} holds the workspace, so it is not {effect}", path.display()));
        }
        for path in &closed {
            if self.rules.beneath(path).any(|(_, rule)| opens(rule.access) && !rule.is_jails_own()) {
                self.stricter(format_args!("all of {} is {effect}, with the grants in it", path.display()));
            }
        }
        closed
    }

    /// The links in `/` on the way to a grant, such as `/bin`.
    pub fn top_links(&self) -> impl Iterator<Item = &Path> {
        self.rules.links().map(|(link, _)| link).filter(|link| link.parent() == Some(Path::new("/")))
    }

    /// Names the rules that `paths` leaves out, unless every jail has them.
    pub fn note_system_rules(&mut self) {
        let written = self.rules.iter().filter(|(_, rule)| rule.origin.is_file() || rule.origin.is_user_supplied());
        let (mut denied, mut granted) = (Vec::new(), Vec::new());
        for (path, rule) in written.filter(|(path, _)| path.starts_with("/proc") || path.starts_with("/dev")) {
            if rule.access == Access::Deny { &mut denied } else { &mut granted }.push(path.display().to_string());
        }
        if !denied.is_empty() {
            self.not_enforced(format_args!("the denies on {}", denied.join(", ")));
        }
        if !granted.is_empty() {
            self.stricter(format_args!("no access to {}", granted.join(", ")));
        }
        if !self.policy.network().publish.is_empty() {
            self.stricter("no port is published");
        }
    }

    /// The notes of a sandbox that wraps one command and has no limits.
    pub fn note_for_wrapper(&mut self) {
        self.note_system_rules();
        self.not_enforced("the limits on memory, CPU, tasks, disk and time");
        self.stricter("the home and /tmp are closed, where a jail has empty ones");
        if self.policy.switches().unix_sockets != UnixSockets::None {
            self.stricter("no Unix sockets");
        }
        if !self.rules.globs().is_empty() {
            self.not_enforced("deny globs on files that appear while a command runs");
        }
    }

    /// Where `program` is installed, if the policy hides that. It runs a helper from there in its sandbox.
    pub fn installation(&mut self, program: &str) -> Option<String> {
        let real = self.policy.installed(program)?.canonicalize().ok()?;
        let is_scope = |dir: &&Path| dir.parent().is_some_and(|parent| parent.ends_with("node_modules"));
        let installation = real.ancestors().find(is_scope).unwrap_or(&real);
        let is_hidden = self.rules.access(installation).is_none_or(|access| access == Access::Private);
        let path = installation.to_str().filter(|path| is_hidden && !path.contains(WILDCARDS))?;
        self.not_enforced(format_args!("{path} is readable, since {program} cannot start a command without it"));
        Some(path.into())
    }

    pub fn lists(&mut self) -> Result<PathLists> {
        let (mut lists, mut dropped) = (PathLists::default(), Vec::new());
        // Other sandboxes read braces and classes in their own ways, so those globs' matches are listed too.
        let is_simple =
            |rule: &Rule| rule.glob.as_ref().is_some_and(|glob| !glob.absolute().contains(['[', '{', '\\']));
        for (path, rule) in self.paths().filter(|(path, rule)| !is_simple(rule) || path.is_symlink()) {
            let (around, name) = (self.around(path), text(path)?);
            let list = match rule.access {
                // What is not shown needs no cover.
                Access::Deny | Access::Private if !around.is_some_and(Access::is_visible) => continue,
                Access::Deny | Access::Private => &mut lists.deny,
                Access::Read | Access::Protect if around == Some(Access::Write) && name.contains(WILDCARDS) => {
                    &mut lists.deny
                }
                _ if name.contains(WILDCARDS) => &mut dropped,
                Access::Write => &mut lists.write,
                _ if around == Some(Access::Write) => &mut lists.protect,
                _ => &mut lists.read,
            };
            list.push(name.replace(WILDCARDS, "?"));
        }
        lists.deny.extend(globs(&self.rules));
        for path in dropped {
            self.stricter(format_args!("no access to {path}, whose name would be read as a glob"));
        }
        Ok(lists)
    }
}

/// The deny globs, each from a directory that it covers.
pub(super) fn globs(rules: &Rules) -> Vec<String> {
    let covered = rules.iter().filter(|(path, rule)| rule.globs_apply && path.is_dir());
    let tops: Vec<&Path> = covered
        .map(|(path, _)| path)
        .filter(|path| !rules.above(path).skip(1).any(|(_, rule)| rule.globs_apply))
        .collect();
    let each = rules.globs.anchored().flat_map(|(base, glob)| {
        let glob = glob.pattern();
        let dirs = if base.parent().is_none() && glob.starts_with("**/") { tops.clone() } else { vec![base] };
        dirs.into_iter().map(move |dir| format!("{}/{glob}", path_as_glob(dir).trim_end_matches('/')))
    });
    // A directory that matches is denied with all that it holds.
    each.flat_map(|glob| [Some(format!("{glob}/**")).filter(|_| !glob.ends_with("/**")), Some(glob)])
        .flatten()
        .collect()
}

/// A glob that matches `path`, and little else.
pub(super) fn path_as_glob(path: &Path) -> String {
    path.to_string_lossy().replace(WILDCARDS, "?").replace(char::REPLACEMENT_CHARACTER, "*")
}

pub(super) fn text(path: &Path) -> Result<&str> {
    path.to_str().ok_or_else(|| {
        Error::new(format_args!("{} is not UTF-8, so the format cannot name it", path.display())).with_fix("rename it")
    })
}
