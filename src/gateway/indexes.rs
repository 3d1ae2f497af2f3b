//! What `:pip`, `:npm` and `:cargo` stand for, learnt from the user's own tools.
//!
//! Their settings name the indexes. At the jail's first use of the network each tool fetches one
//! small package, and the hosts that it visits are the download hosts. That happens in a jail with
//! an empty workspace, and the answer is cached.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::policy::{
    AddressClass, Host, HostRule, Hosts, Index, Limits, Origin, Policy, Request, Rules, Span, ToolConfig, ToolSettings,
};
use crate::supervise::Command;
use crate::sys::net::{own_addresses, resolve_without_modules};

/// How long an answer is kept, and how long a failure.
const KEPT: [Duration; 2] = [Duration::from_secs(7 * 24 * 3600), Duration::from_secs(300)];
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
    /// Why an index may not work, in words.
    pub(crate) problems: Vec<String>,
    /// The indexes whose download hosts are not known yet.
    pending: Vec<Tool>,
    pub(super) scout: Option<Arc<IndexProbe>>,
}

/// What fetching a package has shown.
pub(super) struct Learnt {
    rules: Vec<HostRule>,
    problem: Option<String>,
}

impl ResolvedAllowlist {
    /// As far as is known without the network.
    pub(crate) fn at_start(policy: &Policy) -> Self {
        let network = policy.network();
        let mut reach = Self { hosts: network.hosts.clone(), configs: network.tool_configs.clone(), ..Self::default() };
        for (index, origin) in &network.indexes {
            let tool = Tool::new(*index, origin, policy);
            reach.configs.extend(tool.settings.configs.clone());
            reach.problems.extend(tool.settings.problems.clone());
            if let Some(rules) = network.site_indexes.get(index) {
                reach.hosts.allow.extend(rules.iter().cloned());
                continue;
            }
            reach.hosts.allow.extend(tool.configured());
            match tool.cached() {
                Some(known) => reach.add(vec![tool.learnt(&known)]),
                None => reach.pending.push(tool),
            }
        }
        reach
    }

    /// In full. It asks a package index if no answer is cached.
    pub fn of(policy: &Policy) -> Self {
        let mut reach = Self::at_start(policy);
        if let Some(scout) = reach.take_scouting() {
            reach.add(scout());
        }
        reach
    }

    /// Points the jail's tools at the user's indexes. Returns the variables that this takes.
    pub(crate) fn configure_tools(&self, policy: &Policy, rules: &mut Rules) -> BTreeMap<String, String> {
        policy.add_tool_configs(&self.configs, rules)
    }

    /// The work of finding the rest, if there is any.
    pub(super) fn take_scouting(&mut self) -> Option<impl FnOnce() -> Vec<Learnt> + use<>> {
        let pending = Some(std::mem::take(&mut self.pending)).filter(|pending| !pending.is_empty())?;
        Some(move || pending.iter().map(Tool::fetch).collect())
    }

    pub(super) fn add(&mut self, learnt: Vec<Learnt>) {
        for Learnt { rules, problem } in learnt {
            self.hosts.allow.extend(rules);
            self.problems.extend(problem);
        }
    }
}

/// Notes the hosts that a tool visits.
pub(super) struct IndexProbe {
    origin: Origin,
    /// What the tool is set to use.
    configured: Hosts,
    entries: Mutex<Vec<String>>,
}

impl IndexProbe {
    /// Returns `hosts` with what has been noted. The index itself may be a mirror on the LAN, but
    /// it cannot send the tool to any other address there.
    pub fn visit(&self, host: &Host, port: u16, addresses: &[SocketAddr], own: &[IpAddr], hosts: &Hosts) -> Hosts {
        let mut entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        if entries.is_empty() || self.configured.decide(host, port).allowed {
            entries.extend(local(addresses.iter().copied(), own));
        }
        entries.push(format!("{host}:{port}"));
        Hosts { allow: [hosts.allow.clone(), rules(&entries, &self.origin)].concat(), deny: Vec::new() }
    }
}

fn rules(entries: &[String], origin: &Origin) -> Vec<HostRule> {
    entries.iter().filter_map(|entry| HostRule::allowing(entry, origin).ok()).collect()
}

/// What is cached of one alias.
#[derive(Serialize, Deserialize)]
struct Known {
    entries: Vec<String>,
    /// The exit status of fetching a package.
    status: u8,
    /// The name of an index had no address, as when a VPN is down.
    is_partial: bool,
}

#[derive(Clone)]
struct Tool {
    index: Index,
    origin: Origin,
    settings: ToolSettings,
    has_proxy: bool,
}

impl Tool {
    fn new(index: Index, origin: &Origin, policy: &Policy) -> Self {
        let has_proxy = ["HTTPS_PROXY", "https_proxy"].iter().any(|name| policy.callers_variable(name).is_some());
        Self { index, origin: origin.clone(), settings: policy.tool_settings(index), has_proxy }
    }

    /// The indexes that its settings name.
    fn configured(&self) -> Vec<HostRule> {
        let entries: Vec<String> = self.settings.servers.iter().map(|(host, port)| format!("{host}:{port}")).collect();
        rules(&entries, &self.origin)
    }

    fn learnt(&self, known: &Known) -> Learnt {
        let (alias, programs) = (self.index.alias(), self.programs());
        // What the tool printed may hold a token.
        let cause = match known.status {
            0 => None,
            NOT_FOUND => Some(format!("{programs} is not installed")),
            _ => Some(format!("{programs} could not fetch a package from the index")),
        };
        let fix = "name them with `--allow-host`, or under `[indexes]` in a site file";
        let problem = cause.map(|cause| format!("`{alias}` may lack some hosts, since {cause}; {fix}"));
        Learnt { rules: rules(&known.entries, &self.origin), problem }
    }

    fn programs(&self) -> &'static str {
        match self.index {
            Index::Pip => "pip or uv",
            Index::Npm => "npm",
            Index::Cargo => "cargo",
        }
    }

    fn cached(&self) -> Option<Known> {
        let cache = &self.settings.cache;
        let age = cache.metadata().ok()?.modified().ok()?.elapsed().ok()?;
        let known: Known = serde_json::from_slice(&std::fs::read(cache).ok()?).ok()?;
        (age < KEPT[usize::from(known.status != 0 || known.is_partial)]).then_some(known)
    }

    /// Without a cache it only takes longer.
    fn save(&self, known: &Known) -> Option<()> {
        let dir = self.settings.cache.parent().filter(|dir| std::fs::create_dir_all(dir).is_ok())?;
        let file = tempfile::NamedTempFile::new_in(dir).ok()?;
        serde_json::to_writer(&file, known).ok()?;
        file.persist(&self.settings.cache).ok().map(drop)
    }

    /// Runs `script` in a jail in which the tool has its own settings. Returns the exit status.
    fn run(&self, script: &str, reach: ResolvedAllowlist) -> Option<u8> {
        let empty = tempfile::tempdir().ok()?;
        let request = Request {
            workspace: Some(empty.path().to_owned()),
            profiles: vec![self.settings.add_on.into()],
            read: self.settings.files.clone(),
            env: self.settings.variables.iter().map(OsString::from).collect(),
            limits: Limits { timeout: Some(Span(TIMEOUT)), ..Limits::default() },
            ..Request::default()
        };
        let policy = Policy::load(&request).ok()?;
        let output = Command::new(&policy, "/bin/sh").args(["-c", script]).reaching(reach).output().ok()?;
        Some(output.report.exit_status())
    }

    /// No code of the package runs.
    fn fetch(&self) -> Learnt {
        let script = match self.index {
            Index::Pip => include_str!("fetch-wheel.sh"),
            Index::Npm => "npm pack --ignore-scripts --no-update-notifier --fetch-retries 0 ms",
            Index::Cargo => {
                "cargo init --lib --vcs none --name scout && echo 'cfg-if = \"1\"' >> Cargo.toml && cargo --config net.retry=0 fetch"
            }
        };
        let configured = Hosts { allow: self.configured(), deny: Vec::new() };
        let hosts = Hosts { allow: [self.configured(), rules(&["*".into()], &self.origin)].concat(), deny: Vec::new() };
        let scout = Arc::new(IndexProbe { origin: self.origin.clone(), configured, entries: Mutex::default() });
        let configs = self.settings.configs.clone();
        let status = self.run(
            script,
            ResolvedAllowlist { hosts, configs, scout: Some(scout.clone()), ..ResolvedAllowlist::default() },
        );
        let entries = std::mem::take(&mut *scout.entries.lock().unwrap_or_else(PoisonError::into_inner));
        let mut known = Known { entries, status: status.unwrap_or(1), is_partial: false };
        self.add_local_addresses(&mut known);
        known.entries.sort();
        known.entries.dedup();
        self.save(&known);
        self.learnt(&known)
    }

    /// One package comes from one index. The others, such as a scope's, may be on the LAN too.
    fn add_local_addresses(&self, known: &mut Known) {
        resolve_without_modules();
        let own = own_addresses().unwrap_or_default();
        for (host, port) in &self.settings.servers {
            match format!("{host}:{port}").to_socket_addrs() {
                Ok(addresses) => known.entries.extend(local(addresses, &own)),
                // Behind a proxy, only the proxy may resolve names.
                Err(_) => known.is_partial |= !self.has_proxy,
            }
        }
    }
}

/// An entry for each of `addresses` that needs one.
fn local(addresses: impl Iterator<Item = SocketAddr>, own: &[IpAddr]) -> impl Iterator<Item = String> {
    addresses
        .filter(|address| AddressClass::of(address.ip(), own) != AddressClass::Public)
        .map(|address| address.to_string())
}
