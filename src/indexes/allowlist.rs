//! What aliases such as `:pip` stand for, learned from the user's own tools.
//!
//! Their settings name the indexes. At the jail's first use of the network each tool fetches one
//! small package, and the hosts that it visits are the download hosts. That happens in a jail with
//! an empty workspace, and the answer is cached.

use std::ffi::OsString;
use std::net::ToSocketAddrs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::public::is_named_after;
use super::tools::{ToolSettings, tool_settings};
use crate::error::Result;
use crate::gateway::{GatewayHosts, IndexLogin, IndexProbe, Interception, SecretText, allowing, local_entries};
use crate::policy::{
    BASELINE, HostRule, Hosts, Index, Limits, Origin, Policy, PolicyBuilder, Request, Span, ToolConfig,
};
use crate::sys::net::{own_addresses, resolve_without_modules};

/// How long the cache keeps an answer.
const MAX_AGE: Duration = Duration::from_secs(7 * 24 * 3600);
const MAX_AGE_OF_FAILURE: Duration = Duration::from_secs(300);
/// Less than the jail's resolver waits.
const TIMEOUT: Duration = Duration::from_secs(25);

/// What a shell exits with when it finds no such program.
const NOT_FOUND: u8 = 127;

/// What a jail can reach, with its aliases expanded.
#[derive(Clone, Default)]
pub struct ResolvedAllowlist {
    pub hosts: Hosts,
    /// What points the jail's tools at the user's indexes. It holds no password.
    pub(crate) configs: Vec<ToolConfig>,
    pub(crate) logins: Vec<IndexLogin>,
    /// The files of certificates that the tools are set to trust.
    pub(crate) certificates: Vec<PathBuf>,
    /// For a jail whose secrets have been read already.
    pub(crate) interception: Option<Arc<Interception>>,
    /// Why an index may not work, in words.
    pub(crate) problems: Vec<String>,
    /// The indexes whose download hosts are not known yet.
    pending: Vec<IndexTool>,
    probe: Option<Arc<IndexProbe>>,
}

/// Runs a script in a jail with this policy and these hosts. Returns the exit status.
pub(crate) type RunProbe = fn(&Policy, &str, ResolvedAllowlist) -> Option<u8>;

impl ResolvedAllowlist {
    /// As far as is known without the network.
    pub(crate) fn at_start(policy: &Policy) -> Self {
        let network = policy.network();
        let mut allowlist =
            Self { hosts: network.hosts.clone(), configs: network.tool_configs.clone(), ..Self::default() };
        for (index, origin) in &network.indexes {
            let tool = IndexTool::new(*index, origin, policy);
            allowlist.configs.extend(tool.settings.configs.clone());
            allowlist.problems.extend(tool.settings.problems.clone());
            allowlist.logins.extend(tool.logins());
            allowlist.certificates.extend(tool.settings.certificates.clone());
            if let Some(rules) = network.site_indexes.get(index) {
                allowlist.hosts.allow.extend(rules.iter().cloned());
                continue;
            }
            allowlist.hosts.allow.extend(tool.configured());
            match tool.cached() {
                Some(known) => allowlist.add(&tool, &known),
                None => allowlist.pending.push(tool),
            }
        }
        allowlist
    }

    /// Reads the secrets, if the jail has any or has rules on requests.
    pub(crate) fn take_interception(&mut self, policy: &Policy) -> Result<Option<Arc<Interception>>> {
        if let Some(prepared) = self.interception.take() {
            return Ok(Some(prepared));
        }
        Ok(Interception::prepare(policy, std::mem::take(&mut self.logins), &self.certificates)?.map(Arc::new))
    }

    /// Asks the package indexes whose answers are not cached.
    pub(crate) fn complete(&mut self, run: RunProbe) {
        for tool in std::mem::take(&mut self.pending) {
            self.add(&tool, &tool.fetch(run));
        }
    }

    pub(crate) fn for_gateway(self, run: RunProbe) -> GatewayHosts {
        let rest = (!self.pending.is_empty()).then(|| self.clone());
        let mut allowed =
            GatewayHosts { hosts: self.hosts, problems: self.problems, probe: self.probe, complete: None };
        if let Some(mut rest) = rest {
            allowed.complete = Some(Box::new(move || {
                rest.complete(run);
                rest.for_gateway(run)
            }));
        }
        allowed
    }

    fn add(&mut self, tool: &IndexTool, known: &CachedProbe) {
        self.hosts.allow.extend(allowing(&known.entries, &tool.origin));
        self.problems.extend(tool.problem(known.status));
    }
}

/// The index that `host` belongs to, of those that `policy` does not allow. It asks no tool.
pub(crate) fn index_of(host: &str, policy: &Policy) -> Option<Index> {
    let network = policy.network();
    Index::ALL.into_iter().filter(|index| !network.indexes.contains_key(index)).find(|index| {
        let is_host = |entry: &String| entry.rsplit_once(':').map_or(&**entry, |(name, _)| name) == host;
        if let Some(rules) = network.site_indexes.get(index) {
            return rules.iter().any(|rule| is_host(&rule.to_string()));
        }
        let tool = IndexTool::new(*index, &BASELINE, policy);
        let servers = &tool.settings.servers;
        servers.iter().any(|(name, _)| name == host)
            || tool.cached().is_some_and(|known| known.entries.iter().any(is_host))
            || servers.is_empty() && is_named_after(host, *index)
    })
}

/// What is cached of one alias.
#[derive(Serialize, Deserialize)]
struct CachedProbe {
    entries: Vec<String>,
    /// The exit status of fetching a package.
    status: u8,
    /// The name of an index had no address, as when a VPN is down.
    is_partial: bool,
}

#[derive(Clone)]
struct IndexTool {
    index: Index,
    origin: Origin,
    settings: ToolSettings,
    has_proxy: bool,
}

impl IndexTool {
    fn new(index: Index, origin: &Origin, policy: &Policy) -> Self {
        let has_proxy = policy.caller().has_proxy();
        Self { index, origin: origin.clone(), settings: tool_settings(policy, index), has_proxy }
    }

    /// The indexes that its settings name.
    fn configured(&self) -> Vec<HostRule> {
        let entries: Vec<String> = self.settings.servers.iter().map(|(host, port)| format!("{host}:{port}")).collect();
        allowing(&entries, &self.origin)
    }

    fn logins(&self) -> Vec<IndexLogin> {
        let login = |((server, path), authorization): (&(String, String), &SecretText)| {
            let host = HostRule::intercepting(server, &self.origin).ok()?;
            Some(IndexLogin {
                name: self.index.alias(),
                host,
                path: path.clone(),
                authorization: authorization.clone(),
            })
        };
        self.settings.logins.iter().filter_map(login).collect()
    }

    /// What to tell the user, if fetching a package ended with this `status`.
    fn problem(&self, status: u8) -> Option<String> {
        let programs = match self.index {
            Index::Pip => "pip or uv",
            Index::Npm => "npm",
            Index::Cargo => "cargo",
            Index::Go => "go",
            Index::Maven => "mvn or gradle",
        };
        // What the tool printed may hold a token.
        let cause = match status {
            0 => return None,
            NOT_FOUND => format!("{programs} is not installed"),
            _ => format!("{programs} could not fetch a package from the index"),
        };
        let fix = "name them with `--allow-host`, or under `[indexes]` in a site file";
        Some(format!("`{}` may lack some hosts, since {cause}; {fix}", self.index.alias()))
    }

    fn cached(&self) -> Option<CachedProbe> {
        let cache = &self.settings.cache;
        let age = cache.metadata().ok()?.modified().ok()?.elapsed().ok()?;
        let known: CachedProbe = serde_json::from_slice(&std::fs::read(cache).ok()?).ok()?;
        let max_age = if known.status != 0 || known.is_partial { MAX_AGE_OF_FAILURE } else { MAX_AGE };
        (age < max_age).then_some(known)
    }

    /// Without a cache it only takes longer.
    fn save(&self, known: &CachedProbe) -> Option<()> {
        let dir = self.settings.cache.parent().filter(|dir| std::fs::create_dir_all(dir).is_ok())?;
        let file = tempfile::NamedTempFile::new_in(dir).ok()?;
        serde_json::to_writer(&file, known).ok()?;
        file.persist(&self.settings.cache).ok().map(drop)
    }

    /// Runs `script` in a jail in which the tool has its own settings. Returns the exit status.
    fn run(&self, run: RunProbe, script: &str, allowlist: ResolvedAllowlist) -> Option<u8> {
        let empty = tempfile::tempdir().ok()?;
        let request = Request {
            workspace: Some(empty.path().to_owned()),
            profiles: vec![self.index.add_on().into()],
            read: self.settings.files.clone(),
            env: self.settings.variables.iter().map(OsString::from).collect(),
            limits: Limits { timeout: Some(Span(TIMEOUT)), ..Limits::default() },
            ..Request::default()
        };
        let mut policy = PolicyBuilder::new(Policy::load(&request).ok()?, self.origin.clone());
        policy.remove_caches();
        run(&policy.build(), script, allowlist)
    }

    /// No code of the package runs.
    fn fetch(&self, run: RunProbe) -> CachedProbe {
        let script = match self.index {
            Index::Pip => include_str!("fetch-wheel.sh"),
            Index::Npm => "npm pack --ignore-scripts --no-update-notifier --fetch-retries 0 ms",
            Index::Cargo => {
                "cargo init --lib --vcs none --name probe && echo 'cfg-if = \"1\"' >> Cargo.toml && cargo --config net.retry=0 fetch"
            }
            // With `direct`, a proxy that fails would have the module's own site allowed.
            Index::Go => r#"GOPROXY=$(go env GOPROXY | sed s/direct/off/g) go mod download rsc.io/quote@v1.5.2"#,
            Index::Maven => include_str!("fetch-pom.sh"),
        };
        let configured = Hosts { allow: self.configured(), deny: Vec::new() };
        let hosts =
            Hosts { allow: [self.configured(), allowing(&["*".into()], &self.origin)].concat(), deny: Vec::new() };
        let probe = Arc::new(IndexProbe::new(self.origin.clone(), configured));
        let allowlist = ResolvedAllowlist {
            hosts,
            configs: self.settings.configs.clone(),
            logins: self.logins(),
            certificates: self.settings.certificates.clone(),
            probe: Some(probe.clone()),
            ..ResolvedAllowlist::default()
        };
        let status = self.run(run, script, allowlist);
        let entries = probe.take_entries();
        let mut known = CachedProbe { entries, status: status.unwrap_or(1), is_partial: false };
        self.add_local_addresses(&mut known);
        known.entries.sort();
        known.entries.dedup();
        self.save(&known);
        known
    }

    /// One package comes from one index. The others, such as a scope's, may be on the LAN too.
    fn add_local_addresses(&self, known: &mut CachedProbe) {
        resolve_without_modules();
        let own = own_addresses().unwrap_or_default();
        for (host, port) in &self.settings.servers {
            match format!("{host}:{port}").to_socket_addrs() {
                Ok(addresses) => known.entries.extend(local_entries(addresses, &own)),
                // Behind a proxy, only the proxy may resolve names.
                Err(_) => known.is_partial |= !self.has_proxy,
            }
        }
    }
}
