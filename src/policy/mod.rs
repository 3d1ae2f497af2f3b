//! Parses, merges and decides. Knows no kernel feature.
//!
//! A [`Policy`] is what the files and flags say, fixed when it is loaded. Its [`Rules`] are what
//! that comes to on the filesystem at one moment; every start works them out anew.
#![forbid(unsafe_code)]

mod account;
mod caller;
mod engine;
mod environment;
mod files;
pub(crate) mod format;
mod limits;
mod lint;
mod network;
mod request;
mod revision;
mod sources;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
pub use crate::rules::{
    Access, AddressClass, Decision, Glob, GuardMode, Host, HostDecision, HostRule, Hosts, Layer, Operation, Origin,
    Rule, Rules, UnixSockets,
};
pub use account::{Account, RESERVED_ID};
pub(crate) use caller::Caller;
pub use engine::{EngineSwitches, Unlisted};
use environment::Environment;
use files::FileSpecs;
pub(crate) use files::baseline::{BASELINE, MINIMAL_ALIAS};
pub(crate) use files::{Links, Mandatory, MandatoryRules, PolicySnapshot, expand};
use format::Profile;
pub use format::{
    Count, FilesMode, Index, Limits, Login, NetworkMode, Percent, Size, Span, profile_schema, site_schema,
};
pub(crate) use limits::too_little_memory;
pub use limits::{Limit, MergedLimits};
pub use network::Network;
pub(crate) use network::ToolConfig;
pub use request::Request;
use sources::Sources;

/// Everything that a jail may do, merged from the three layers.
#[derive(Debug)]
pub struct Policy {
    caller: Caller,
    account: Account,
    files: FileSpecs,
    network: Network,
    environment: Environment,
    limits: MergedLimits,
    switches: Switches,
}

/// The settings on which the last profile that names them decides.
#[derive(Debug, Default, Clone, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Switches {
    pub mode: FilesMode,
    pub live: bool,
    pub nesting: bool,
    pub lock_personality: bool,
    pub logins: BTreeSet<Login>,
    pub owns_data: bool,
    pub network_mode: NetworkMode,
    pub unix_sockets: UnixSockets,
    pub engine: EngineSwitches,
}

impl Policy {
    /// Reads and merges the site files, the profiles and the flags of `request`.
    pub fn load(request: &Request) -> Result<Self> {
        let caller = Caller::current()?;
        let sources = Sources::read(request, &caller)?;
        let switches = Switches::merge(&sources, request)?;
        let workspace = files::workspace::choose(request.workspace.as_deref(), &caller)?;
        let account = Account::choose(&caller, request.user.as_deref(), &workspace.path)?;
        let network = Network::merge(&sources, request, &switches)?;
        let mut environment = Environment::merge(&sources, &request.env)?;
        let mut files = FileSpecs::merge(&sources, request, &switches, workspace, &caller, &account)?;
        files.prepare_for_network(&caller, switches.network_mode, network.allows_any());
        environment.shares_network = switches.network_mode == NetworkMode::Host;
        if switches.nesting {
            files.prepare_for_nesting(&sources, &caller, switches.owns_data);
            environment.added_to_path = Some(files::nesting::PROGRAM_DIR);
        }
        environment.pass.extend(files.variables.iter().map(OsString::from));
        let limits = limits::merge(&sources, &request.limits)?;
        Ok(Self { caller, account, files, network, environment, limits, switches })
    }

    /// The file rules as of now. Fails if a grant is missing or conflicts with a mandatory deny.
    pub fn rules(&self) -> Result<Rules> {
        let (rules, problems) = self.survey();
        problems.into_iter().next().map_or(Ok(rules), Err)
    }

    /// As [`rules`](Self::rules), but goes on after a problem and returns them all.
    pub fn survey(&self) -> (Rules, Vec<Error>) {
        files::survey(&self.files, &self.caller, &self.account, self.is_guarded())
    }

    /// As [`rules`](Self::rules), for a sandbox that has only mounts.
    pub fn rules_without_guard(&self) -> Result<Rules> {
        let (rules, problems) = files::survey(&self.files, &self.caller, &self.account, false);
        problems.into_iter().next().map_or(Ok(rules), Err)
    }

    /// Whether a guard holds the built-in protections: this jail's own, or for an engine its commands'.
    pub(crate) fn is_guarded(&self) -> bool {
        match self.switches.nesting {
            true => self.files.has_guarded_commands,
            false => self.switches.live && crate::sys::seccomp::can_listen(),
        }
    }

    /// Where the records lie of which commits arrived during a jail.
    pub(crate) fn provenance_dir(&self) -> PathBuf {
        self.caller.state_dir().join("repositories")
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

    /// The lists as written. [`Reach`](crate::Reach) has them with their aliases expanded.
    pub fn network(&self) -> &Network {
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
        files::expand::absolute(path, &self.caller.cwd, &self.caller)
    }

    /// `path` with the caller's home written as `~`.
    pub fn abbreviate(&self, path: &Path) -> PathBuf {
        self.caller.abbreviate(path)
    }
}

impl Switches {
    fn merge(sources: &Sources, request: &Request) -> Result<Self> {
        fn last<T: Default>(sources: &Sources, field: impl Fn(&Profile) -> Option<T>) -> T {
            sources.profiles.iter().rev().find_map(|(_, profile)| field(profile)).unwrap_or_default()
        }
        let switches = Self {
            mode: last(sources, |profile| profile.files.mode),
            live: last(sources, |profile| profile.files.live),
            lock_personality: last(sources, |profile| profile.lock_personality),
            nesting: last(sources, |profile| profile.nesting),
            logins: sources.profiles.iter().flat_map(|(_, profile)| profile.logins.iter().copied()).collect(),
            owns_data: last(sources, |profile| profile.owns_data),
            network_mode: last(sources, |profile| profile.network.mode),
            engine: EngineSwitches {
                unlisted: last(sources, |profile| profile.engine.unlisted),
                web_search: last(sources, |profile| profile.engine.web_search),
            },
            unix_sockets: request.unix_sockets.unwrap_or_else(|| last(sources, |profile| profile.network.unix_sockets)),
        };
        if switches.nesting && sources.has_built_in("hardened") {
            return Err(Error::new("`hardened` cannot hold in a jail with `nesting`")
                .with_fix("give `hardened` to the inner jails instead"));
        }
        Ok(switches)
    }
}
