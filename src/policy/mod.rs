//! Parses, merges and decides. Knows no kernel feature.
//!
//! A [`Policy`] is what the files and flags say, fixed when it is loaded. Its [`Rules`] are what
//! that comes to on the filesystem at one moment; every start works them out anew.
#![forbid(unsafe_code)]

mod account;
mod builder;
mod caller;
mod environment;
mod files;
pub(crate) mod format;
mod grants;
mod limits;
mod lint;
mod network;
mod profile_table;
mod request;
mod revision;
mod save;
mod secrets;
mod snapshot;
mod sources;
mod switches;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
pub use crate::rules::{
    Access, AddressClass, Decision, Glob, GuardMode, Host, HostDecision, HostRule, Hosts, Layer, Operation, Origin,
    OriginKind, RequestRule, Rule, Rules, UnixSockets,
};
pub use account::{Account, RESERVED_ID};
pub(crate) use builder::PolicyBuilder;
pub use caller::Caller;
use environment::Environment;
pub(crate) use environment::is_valid_variable;
use files::FileSpecs;
pub(crate) use files::{BASELINE, CERTIFICATE_VARIABLES, Links, Mandatory, MandatoryRules, RuleKind, RuleSpec, caches};
pub use format::{
    Count, FilesMode, Index, Limits, Login, NetworkMode, Percent, PublishedPort, Size, Span, Unlisted, profile_schema,
    site_schema,
};
pub(crate) use grants::{GRANTED, GrantLimits, PathGrant};
pub(crate) use limits::too_little_memory;
pub use limits::{Limit, MergedLimits};
pub use network::MergedNetwork;
pub(crate) use network::{ToolConfig, Trust};
pub use request::{AskFor, Request};
pub use secrets::{Secret, SecretSource};
pub(crate) use snapshot::PolicySnapshot;
use sources::Sources;
pub(crate) use sources::is_profile_file;
pub use switches::{AskSwitches, EngineSwitches, Switches};

/// Everything that a jail may do, merged from the three layers.
#[derive(Debug, Clone)]
pub struct Policy {
    caller: Caller,
    account: Account,
    files: FileSpecs,
    network: MergedNetwork,
    environment: Environment,
    limits: MergedLimits,
    switches: Switches,
    takes_hosts: bool,
}

impl Policy {
    /// Reads and merges the site files, the profiles and the flags of `request`.
    pub fn load(request: &Request) -> Result<Self> {
        Self::merge(request, Caller::current()?)
    }

    /// As [`load`](Self::load), for `caller` in place of this process.
    pub fn load_for(request: &Request, caller: &Caller) -> Result<Self> {
        Self::merge(request, caller.clone())
    }

    fn merge(request: &Request, caller: Caller) -> Result<Self> {
        let workspace = files::workspace::choose(request.workspace.as_deref(), &caller);
        // An error in a file is reported before one in the workspace.
        let sources = Sources::read(request, workspace.as_ref().ok().map(|workspace| &*workspace.path), &caller)?;
        let switches = Switches::merge(&sources, request)?;
        let workspace = workspace?;
        let account = Account::choose(&caller, request.user.as_deref(), &workspace.path)?;
        let network = MergedNetwork::merge(&sources, request, &switches, &caller)?;
        let mut environment = Environment::merge(&sources, &request.env)?;
        let mut files = FileSpecs::merge(&sources, request, &switches, workspace, &caller, &account)?;
        files.prepare_for_network(&caller, switches.network_mode, network.allows_any());
        for secret in network.secrets.values() {
            if let SecretSource::File(file) = &secret.source {
                files.paths.push(RuleSpec::new(file, Access::Deny, &secret.origin, RuleKind::Required));
            }
        }
        environment.withheld.extend(network.secrets.keys().map(OsString::from));
        environment.shares_network = switches.network_mode == NetworkMode::Host;
        if switches.nesting {
            files.prepare_for_nesting(&sources, &caller, switches.owns_data);
            environment.add_to_path(files::nesting::PROGRAM_DIR)?;
        }
        environment.pass.extend(files.variables.iter().map(OsString::from));
        let limits = limits::merge(&sources, &request.limits)?;
        let ask = switches.ask;
        let policy = Self { caller, account, files, network, environment, limits, switches, takes_hosts: false };
        Ok(policy.taking_grants(ask.hosts, ask.paths))
    }

    /// The same policy, for a jail that can also be granted `hosts` or `paths` while it runs.
    pub(crate) fn taking_grants(mut self, hosts: bool, paths: bool) -> Self {
        if hosts && self.switches.can_have_gateway() {
            if !self.has_gateway() {
                self.files.prepare_for_network(&self.caller, NetworkMode::Private, true);
                self.environment.pass.extend(self.files.variables.iter().map(OsString::from));
            }
            self.takes_hosts = true;
        }
        self.files.takes_paths |= paths;
        self
    }

    pub(crate) fn takes_hosts(&self) -> bool {
        self.takes_hosts
    }

    pub(crate) fn takes_paths(&self) -> bool {
        self.files.takes_paths
    }

    /// Whether a jail can reach any host through its gateway, now or after a grant.
    pub(crate) fn has_gateway(&self) -> bool {
        self.network.allows_any() || self.takes_hosts
    }

    /// The file rules as of now. Fails if a grant is missing or conflicts with a mandatory deny.
    pub fn rules(&self) -> Result<Rules> {
        let (rules, problems) = self.resolve();
        problems.into_iter().next().map_or(Ok(rules), Err)
    }

    /// As [`rules`](Self::rules), but goes on after a problem and returns them all.
    pub fn resolve(&self) -> (Rules, Vec<Error>) {
        files::resolve(&self.files, &self.caller, &self.account, self.is_guarded())
    }

    /// As [`rules`](Self::rules), for a sandbox that has only mounts.
    pub fn rules_without_guard(&self) -> Result<Rules> {
        let (rules, problems) = files::resolve(&self.files, &self.caller, &self.account, false);
        problems.into_iter().next().map_or(Ok(rules), Err)
    }

    /// Whether a guard enforces the built-in protections: this jail's own, or with `nesting` its inner jails'.
    pub(crate) fn is_guarded(&self) -> bool {
        if self.switches.nesting {
            return self.files.has_guarded_inner_jails;
        }
        self.switches.live && crate::sys::seccomp::can_listen()
    }

    /// Where the records lie of which commits arrived during a jail.
    pub(crate) fn provenance_dir(&self) -> PathBuf {
        self.caller.state_dir().join("repositories")
    }

    /// The directory that holds this workspace's caches, if the policy has any.
    pub(crate) fn caches_dir(&self) -> Option<&Path> {
        self.files.caches.root.as_deref()
    }

    /// The workspace, with no link in its path.
    pub fn workspace(&self) -> &Path {
        &self.files.workspace.path
    }

    /// Where a command starts: the current directory if it lies in the workspace, else that.
    pub fn directory(&self) -> &Path {
        if self.caller.cwd.starts_with(self.workspace()) { &self.caller.cwd } else { self.workspace() }
    }

    pub(crate) fn caller(&self) -> &Caller {
        &self.caller
    }

    pub fn account(&self) -> &Account {
        &self.account
    }

    pub fn limits(&self) -> &MergedLimits {
        &self.limits
    }

    /// The lists as written. [`ResolvedAllowlist`](crate::ResolvedAllowlist) has them with their aliases expanded.
    pub fn network(&self) -> &MergedNetwork {
        &self.network
    }

    /// A variable of the caller's, whether or not the jail gets it.
    pub fn callers_variable(&self, name: &str) -> Option<&std::ffi::OsStr> {
        self.caller.var(name)
    }

    pub fn switches(&self) -> &Switches {
        &self.switches
    }

    /// The variables that a command starts with.
    pub fn environment(&self) -> BTreeMap<OsString, OsString> {
        self.environment.variables(&self.caller, &self.account)
    }

    /// `path` as a flag takes it: `~` is the home, and a relative one starts at the current directory.
    pub fn absolute(&self, path: &Path) -> Result<PathBuf> {
        self.caller.absolute(path)
    }

    /// `path` with the caller's home written as `~`.
    pub fn abbreviate(&self, path: &Path) -> PathBuf {
        match path.strip_prefix(&self.caller.home) {
            Ok(rest) => Path::new("~").iter().chain(rest).collect(),
            Err(_) => path.to_owned(),
        }
    }

    /// The rules on paths as they were asked for, before they are resolved.
    pub(crate) fn rule_specs(&self) -> &[RuleSpec] {
        &self.files.paths
    }

    pub(crate) fn links(&self) -> Links {
        self.files.links
    }

    /// Whether a jail with this policy could have chosen what `path` leads to.
    pub fn could_control(&self, path: &Path) -> bool {
        self.files.writable().leads_through(path)
    }

    /// The directories of the caller's `PATH` that a jail with this policy cannot write.
    pub fn safe_search_path(&self) -> impl Iterator<Item = PathBuf> {
        let dirs = std::env::split_paths(self.callers_variable("PATH").unwrap_or("/usr/bin:/bin".as_ref()));
        dirs.filter(|dir| dir.is_absolute() && !self.could_control(dir))
    }

    /// Where the caller has `program`, there or in `~/.local/bin`, so that no such jail could have put it there.
    pub fn installed(&self, program: &str) -> Option<PathBuf> {
        let dirs = self.safe_search_path().chain(self.absolute("~/.local/bin".as_ref()).ok());
        dirs.map(|dir| dir.join(program)).find(|path| path.is_file() && !self.could_control(path))
    }
}
