//! Changes a loaded policy, for the programs that add rules of their own.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::environment::Environment;
use super::files::{Links, RuleKind, RuleSpec};
use super::{MergedLimits, MergedNetwork, Policy, Switches};
use crate::error::Result;
use crate::rules::{Access, Origin};

/// Its paths are absolute and literal: no alias, `~` or glob is expanded.
pub(crate) struct PolicyBuilder {
    policy: Policy,
    /// Of the rules that are added.
    origin: Origin,
}

impl PolicyBuilder {
    pub fn new(policy: Policy, origin: Origin) -> Self {
        Self { policy, origin }
    }

    /// The policy so far.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    pub fn build(self) -> Policy {
        self.policy
    }

    pub fn add(&mut self, path: impl Into<PathBuf>, access: Access, kind: RuleKind) {
        self.policy.files.paths.push(RuleSpec::new(path, access, &self.origin, kind));
    }

    /// Adds a file that exists only in the jail.
    pub fn add_file(&mut self, path: impl Into<PathBuf>, content: impl Into<Vec<u8>>) {
        self.policy.files.paths.push(RuleSpec::synthetic(path, content, &self.origin));
    }

    /// Adds what a user wrote, and expands it as an entry of a profile's `files.deny`.
    pub fn deny_as_written(&mut self, entry: &Path) -> Result<()> {
        self.policy.files.deny_as_written(entry, &self.origin, &self.policy.caller)
    }

    pub fn rule_specs(&mut self) -> &mut Vec<RuleSpec> {
        &mut self.policy.files.paths
    }

    /// For a jail whose commands all run in inner jails with `inner`: takes over its globs, its
    /// policy files and the rules that `keep` accepts, and leaves the guard to those jails.
    pub fn inherit(&mut self, inner: &Policy, keep: impl Fn(&RuleSpec) -> bool) {
        let files = &mut self.policy.files;
        files.paths.extend(inner.files.paths.iter().filter(|spec| keep(spec)).cloned());
        files.globs.clone_from(&inner.files.globs);
        files.exceptions.clone_from(&inner.files.exceptions);
        files.empties.clone_from(&inner.files.empties);
        files.caches = inner.files.caches.for_outer_jail();
        files.policy_files.extend_from_slice(&inner.files.policy_files);
        files.has_guarded_inner_jails = inner.is_guarded();
    }

    /// For a policy that an outer jail has inherited.
    pub fn use_caches_of_outer_jail(&mut self) {
        self.policy.files.caches.move_into_outer_jail();
    }

    pub fn remove_caches(&mut self) {
        self.policy.files.caches = Default::default();
    }

    /// For a jail that runs nothing of the user's. It then reads no secret and no login.
    pub fn remove_secrets(&mut self) {
        self.policy.network.secrets.clear();
        self.policy.network.indexes.clear();
    }

    pub fn take_no_paths(&mut self) {
        self.policy.switches.ask.paths = false;
        self.policy.files.takes_paths = false;
    }

    pub fn set_links(&mut self, links: Links) {
        self.policy.files.links = links;
    }

    pub fn set_variable(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.policy.environment.set.insert(name.into(), value.into());
    }

    pub fn pass_variable(&mut self, name: &str) {
        self.policy.environment.pass.insert(name.into());
    }

    /// Fixes the variables at their present values, without those whose name is `unwanted`.
    pub fn remove_variables(&mut self, unwanted: impl Fn(&str) -> bool) {
        let mut set = self.policy.environment();
        set.retain(|name, _| !unwanted(&name.to_string_lossy()));
        self.replace_variables(set);
    }

    pub fn replace_variables(&mut self, set: BTreeMap<OsString, OsString>) {
        self.policy.environment = Environment { set, ..Environment::default() };
    }

    pub fn network(&mut self) -> &mut MergedNetwork {
        &mut self.policy.network
    }

    pub fn limits(&mut self) -> &mut MergedLimits {
        &mut self.policy.limits
    }

    pub fn switches(&mut self) -> &mut Switches {
        &mut self.policy.switches
    }
}
