//! A merged policy as data, for a `jail` inside another jail, which has neither the files nor the
//! variables that it was merged from.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::environment::{Environment, is_api_key};
use super::files::FileSpecs;
use super::{MergedLimits, Policy, Request, Switches, ToolConfig, Trust};
use crate::error::Result;
use crate::rules::Hosts;

#[derive(Serialize, Deserialize)]
pub(crate) struct PolicySnapshot {
    callers_home: PathBuf,
    home: PathBuf,
    files: FileSpecs,
    hosts: Hosts,
    tool_configs: Vec<ToolConfig>,
    trust: Option<Trust>,
    variables: Vec<(OsString, OsString)>,
    limits: MergedLimits,
    switches: Switches,
}

impl PolicySnapshot {
    /// It holds no API key, and no alias of an index: expand those into the policy's network first.
    pub fn new(policy: Policy) -> Self {
        Self {
            variables: policy.environment().into_iter().filter(|(name, _)| !is_api_key(name)).collect(),
            callers_home: policy.caller.home,
            home: policy.account.home,
            files: policy.files,
            hosts: policy.network.hosts,
            tool_configs: policy.network.tool_configs,
            trust: policy.network.trust,
            limits: policy.limits,
            switches: policy.switches,
        }
    }

    /// The policy, for a command in the current directory.
    pub fn into_policy(self) -> Result<Policy> {
        let workspace = Some(self.files.workspace.path.clone());
        let mut policy = Policy::load(&Request { workspace, ..Request::default() })?;
        policy.caller.home = self.callers_home;
        policy.account.home = self.home;
        policy.files = self.files;
        policy.network.hosts = self.hosts;
        policy.network.tool_configs = self.tool_configs;
        policy.network.trust = self.trust;
        policy.environment = Environment { set: self.variables.into_iter().collect(), ..Environment::default() };
        // The enclosing jail enforces the policy's limits on disk and time.
        policy.limits = MergedLimits { disk: policy.limits.disk, timeout: policy.limits.timeout, ..self.limits };
        policy.takes_hosts = self.switches.ask.hosts;
        policy.switches = self.switches;
        Ok(policy)
    }
}
