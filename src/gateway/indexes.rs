//! What `:pip`, `:npm` and `:cargo` stand for, learnt from the user's own tools.
//!
//! At the start the tool says which index it is set to use. At the jail's first use of the network
//! it fetches one small package, and the hosts that it visits are the index and its download hosts.
//! Both happen in a jail with an empty workspace, and both answers are cached.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::policy::{AddressClass, Host, HostRule, Hosts, Index, Limits, Origin, Policy, Request, Rules, Span};
use crate::supervise::{Command, Output};

/// How long an answer is kept, and how long a failure.
const KEPT: [Duration; 2] = [Duration::from_secs(7 * 24 * 3600), Duration::from_secs(300)];
/// Less than the jail's resolver waits.
const PATIENCE: Duration = Duration::from_secs(25);

/// What a jail can reach, with its aliases expanded.
#[derive(Clone, Default)]
pub struct Reach {
    pub hosts: Hosts,
    /// What points the jail's tools at the user's indexes. It holds no password.
    pub(crate) variables: BTreeMap<String, String>,
    /// The indexes whose download hosts are not known yet.
    pending: Vec<Tool>,
    pub(super) scout: Option<Arc<Scout>>,
}

impl Reach {
    /// As far as is known without the network.
    pub(crate) fn at_start(policy: &Policy) -> Self {
        let network = policy.network();
        let mut reach = Self { hosts: network.hosts.clone(), ..Self::default() };
        for (index, origin) in &network.indexes {
            let tool = Tool::new(*index, origin, policy);
            reach.variables.extend(tool.known.variables.clone());
            match network.site_indexes.get(index) {
                Some(rules) => reach.hosts.allow.extend(rules.iter().cloned()),
                None => {
                    reach.hosts.allow.extend(tool.rules());
                    reach.pending.extend(tool.known.fetched.is_none().then_some(tool));
                }
            }
        }
        reach
    }

    /// In full. It asks a package index if no answer is cached.
    pub fn of(policy: &Policy) -> Self {
        let mut reach = Self::at_start(policy);
        let scouted = reach.take_scouting().map(|scout| scout());
        reach.hosts.allow.extend(scouted.unwrap_or_default());
        reach
    }

    /// Points the jail's tools at the user's indexes. Returns the variables that this takes.
    pub(crate) fn configure_tools(&self, _: &Policy, _: &mut Rules) -> BTreeMap<String, String> {
        self.variables.clone()
    }

    /// The work of finding the rest, if there is any.
    pub(super) fn take_scouting(&mut self) -> Option<impl FnOnce() -> Vec<HostRule> + use<>> {
        let pending = Some(std::mem::take(&mut self.pending)).filter(|pending| !pending.is_empty())?;
        Some(move || pending.into_iter().flat_map(Tool::fetch).collect())
    }
}

/// Notes the hosts that a tool visits.
pub(super) struct Scout {
    origin: Origin,
    /// What the tool is set to use.
    configured: Hosts,
    entries: Mutex<Vec<String>>,
}

impl Scout {
    /// Returns `hosts` with what has been noted. The index itself may be a mirror on the LAN, but
    /// it cannot send the tool to any other address there.
    pub fn visit(&self, host: &Host, port: u16, addresses: &[SocketAddr], own: &[IpAddr], hosts: &Hosts) -> Hosts {
        let mut entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        if entries.is_empty() || self.configured.decide(host, port).allowed {
            let local = addresses.iter().filter(|address| AddressClass::of(address.ip(), own) != AddressClass::Public);
            entries.extend(local.map(SocketAddr::to_string));
        }
        entries.push(format!("{host}:{port}"));
        Hosts { allow: [hosts.allow.clone(), rules(&entries, &self.origin)].concat(), deny: Vec::new() }
    }
}

fn rules(entries: &[String], origin: &Origin) -> Vec<HostRule> {
    entries.iter().filter_map(|entry| HostRule::allowing(entry, origin).ok()).collect()
}

/// What is cached of one tool.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Known {
    variables: BTreeMap<String, String>,
    entries: Vec<String>,
    /// Whether fetching a package worked, once it has been tried.
    fetched: Option<bool>,
}

#[derive(Clone)]
struct Tool {
    index: Index,
    origin: Origin,
    /// For a jail in which the tool has its own settings.
    request: Request,
    cache: PathBuf,
    known: Known,
}

impl Tool {
    fn new(index: Index, origin: &Origin, policy: &Policy) -> Self {
        let settings = policy.tool_settings(index);
        let limits = Limits { timeout: Some(Span(PATIENCE)), ..Limits::default() };
        let env = settings.variables.iter().map(OsString::from).collect();
        let request = Request {
            profiles: vec![settings.add_on.into()],
            read: settings.files.clone(),
            env,
            limits,
            ..Request::default()
        };
        let mut tool = Self { index, origin: origin.clone(), request, cache: settings.cache, known: Known::default() };
        if let Some(known) = tool.cached() {
            tool.known = known;
        } else if !settings.files.is_empty() || !settings.variables.is_empty() {
            tool.ask_for_settings();
            tool.save();
        }
        tool
    }

    fn rules(&self) -> Vec<HostRule> {
        rules(&self.known.entries, &self.origin)
    }

    fn cached(&self) -> Option<Known> {
        let age = self.cache.metadata().ok()?.modified().ok()?.elapsed().ok()?;
        let known: Known = serde_json::from_slice(&std::fs::read(&self.cache).ok()?).ok()?;
        (age < KEPT[usize::from(known.fetched == Some(false))]).then_some(known)
    }

    /// Without a cache it only takes longer.
    fn save(&self) -> Option<()> {
        let dir = self.cache.parent().filter(|dir| std::fs::create_dir_all(dir).is_ok())?;
        let file = tempfile::NamedTempFile::new_in(dir).ok()?;
        serde_json::to_writer(&file, &self.known).ok()?;
        file.persist(&self.cache).ok().map(drop)
    }

    fn run(&self, script: &str, reach: Reach) -> Option<Output> {
        let empty = tempfile::tempdir().ok()?;
        let policy =
            Policy::load(&Request { workspace: Some(empty.path().to_owned()), ..self.request.clone() }).ok()?;
        Command::new(&policy, "/bin/sh").args(["-c", script]).reaching(reach).output().ok()
    }

    fn ask_for_settings(&mut self) {
        let script = match self.index {
            Index::Pip => "python3 -m pip config list || pip config list",
            Index::Npm => "npm config list --long",
            // Cargo has no stable command for it.
            Index::Cargo => {
                r#"cd "${CARGO_HOME:-$HOME/.cargo}"; cat config config.toml; env | sed -n 's/^CARGO_REGISTRIES_.*_INDEX=/index=/p'"#
            }
        };
        let output = self.run(script, Reach::default()).map(|output| output.stdout).unwrap_or_default();
        let text = String::from_utf8_lossy(&output);
        let settings =
            text.lines().filter_map(|line| line.split_once('=')).filter(|(key, _)| !key.starts_with([';', '#']));
        let mut settings: Vec<(&str, &str)> =
            settings.map(|(key, value)| (key.trim(), value.trim().trim_matches(['\'', '"']))).collect();
        // The strongest of pip's sections comes last.
        settings.sort_by_key(|(key, _)| ["install.", ":env:"].iter().position(|section| key.starts_with(section)));
        for (key, value) in settings {
            let value = value.replace("\\n", " ");
            let words = value.split_whitespace().map(|word| word.trim_matches('"'));
            let urls: Vec<url::Url> =
                words.filter_map(|word| without_login(word.trim_start_matches("sparse+"))).collect();
            let addresses = urls.iter().map(url::Url::as_str).collect::<Vec<_>>().join(" ");
            let mut set = |names: &[&str], value: &str| {
                self.known.variables.extend(names.iter().map(|name| (name.to_string(), value.to_owned())))
            };
            match (self.index, key.rsplit('.').next().unwrap_or_default()) {
                (Index::Pip, "index-url") => set(&["PIP_INDEX_URL", "UV_DEFAULT_INDEX"], &addresses),
                (Index::Pip, "extra-index-url") => set(&["PIP_EXTRA_INDEX_URL", "UV_EXTRA_INDEX_URL"], &addresses),
                (Index::Pip, "trusted-host") => set(&["PIP_TRUSTED_HOST"], &value),
                (Index::Pip, "cert") => set(&["PIP_CERT"], &value),
                (Index::Npm, "cafile") if value.starts_with('/') => set(&["npm_config_cafile"], &value),
                (Index::Npm, _) if key == "registry" || key.ends_with(":registry") => {
                    set(&[&format!("npm_config_{key}")], &addresses)
                }
                // The `rust` add-on carries cargo's own settings in.
                (Index::Cargo, "registry" | "index") => {}
                _ => continue,
            }
            self.known.entries.extend(
                urls.iter().filter_map(|url| Some(format!("{}:{}", url.host_str()?, url.port_or_known_default()?))),
            );
        }
    }

    /// No code of the package runs.
    fn fetch(mut self) -> Vec<HostRule> {
        let script = match self.index {
            Index::Pip => {
                "set -- download --no-deps --only-binary :all: --disable-pip-version-check --retries 1 --timeout 10 pip
                           if python3 -m pip --version; then python3 -m pip \"$@\"; else pip \"$@\"; fi"
            }
            Index::Npm => "npm pack --ignore-scripts --no-update-notifier --fetch-retries 0 ms",
            Index::Cargo => {
                "cargo init --lib --vcs none --name scout && echo 'cfg-if = \"1\"' >> Cargo.toml && cargo --config net.retry=0 fetch"
            }
        };
        let configured = Hosts { allow: self.rules(), deny: Vec::new() };
        let hosts = Hosts { allow: [self.rules(), rules(&["*".into()], &self.origin)].concat(), deny: Vec::new() };
        let scout = Arc::new(Scout { origin: self.origin.clone(), configured, entries: Mutex::default() });
        let output = self.run(script, Reach { hosts, scout: Some(scout.clone()), ..Reach::default() });
        self.known.fetched = Some(output.is_some_and(|output| output.report.exit_status() == 0));
        self.known.entries.append(&mut scout.entries.lock().unwrap_or_else(PoisonError::into_inner));
        self.known.entries.sort();
        self.known.entries.dedup();
        self.save();
        self.rules()
    }
}

/// A web address, with no user or password.
fn without_login(text: &str) -> Option<url::Url> {
    let mut url = url::Url::parse(text).ok().filter(|url| url.scheme().starts_with("http"))?;
    url.set_username("").and(url.set_password(None)).ok().map(|()| url)
}
