//! The network half of a policy.

use std::collections::BTreeMap;

use super::format::{Index, Key, NetworkMode, PublishedPort};
use super::secrets::{self, Secret};
use super::{Caller, Request, Sources, Switches};
use crate::error::{Error, Result, unknown};
use crate::rules::{HostRule, Hosts, Layer, Origin, RequestRule, UnixSockets};

/// The most addresses and published ports. Each takes a socket at the start.
const MAX_FIXED: usize = 128;

/// What the profiles and flags say about the network.
#[derive(Debug, Default, Clone)]
pub struct MergedNetwork {
    pub hosts: Hosts,
    /// The package indexes that aliases ask for.
    pub indexes: BTreeMap<Index, Origin>,
    /// What site files say that those aliases stand for.
    pub(crate) site_indexes: BTreeMap<Index, Vec<HostRule>>,
    /// For an inner jail, whose aliases were expanded outside.
    pub(crate) tool_configs: Vec<ToolConfig>,
    pub publish: BTreeMap<PublishedPort, Origin>,
    /// Their hosts, and those of the secrets, are among the allowed ones.
    pub rules: Vec<RequestRule>,
    pub secrets: BTreeMap<String, Secret>,
    /// For an inner jail, whose enclosing jail's gateway ends TLS.
    pub(crate) trust: Option<Trust>,
    /// A profile has an `allow` list, if only an empty one.
    pub has_list: bool,
}

impl MergedNetwork {
    pub(super) fn merge(sources: &Sources, request: &Request, switches: &Switches, caller: &Caller) -> Result<Self> {
        let mut network = Self { secrets: secrets::merge(sources, request, caller)?, ..Self::default() };
        for (document, site) in &sources.sites {
            for (index, key, entries) in site.indexes.each() {
                let rules = network.site_indexes.entry(index).or_default();
                for (item, entry) in entries.iter().enumerate() {
                    let origin = Key::item(document, key, item).origin(Layer::Baseline);
                    rules.push(HostRule::allowing(entry, &origin).map_err(|error| origin.annotate(error))?);
                }
            }
        }
        for (document, profile) in &sources.profiles {
            network.has_list |= profile.network.allow.is_some();
            let origin = |key, item| Key::item(document, key, item).origin(Layer::Profile);
            for (item, entry) in profile.network.allow.iter().flatten().enumerate() {
                network.allow(entry, origin("network.allow", item))?;
            }
            for (item, entry) in profile.network.deny.iter().enumerate() {
                let origin = origin("network.deny", item);
                network.hosts.deny.push(HostRule::parse(entry, &origin).map_err(|error| origin.annotate(error))?);
            }
            for (item, port) in profile.network.publish.iter().enumerate() {
                network.add_published(*port, origin("network.publish", item));
            }
            for (item, table) in profile.network.rules.iter().enumerate() {
                let origin = origin("network.rules", item);
                let rule = HostRule::intercepting(&table.0.host, &origin)
                    .and_then(|host| RequestRule::new(host, table.0.methods.as_deref(), table.0.paths.as_deref()));
                network.rules.push(rule.map_err(|error| origin.annotate(error))?);
            }
        }
        for port in &request.publish {
            network.add_published(*port, Origin::flag("--publish"));
        }
        for entry in &request.allow_hosts {
            network.allow(entry, Origin::flag("--allow-host"))?;
        }
        // A profile may give only the source, for the jails that name a host.
        network.secrets.retain(|_, secret| !secret.hosts.is_empty());
        let of_secrets = network.secrets.values().flat_map(|secret| &secret.hosts);
        for host in network.rules.iter().map(|rule| &rule.host).chain(of_secrets) {
            if !network.hosts.allow.iter().any(|known| known.includes(host)) {
                network.hosts.allow.push(host.clone());
            }
        }
        network.check(switches)
    }

    fn allow(&mut self, entry: &str, origin: Origin) -> Result<()> {
        if let Some(index) = Index::ALL.into_iter().find(|index| index.alias() == entry) {
            self.indexes.insert(index, origin);
        } else if entry.starts_with(':') && entry.contains(char::is_alphabetic) && entry.matches(':').count() == 1 {
            return Err(origin.annotate(unknown("alias", entry, Index::ALL.map(Index::alias))));
        } else {
            self.hosts.allow.push(HostRule::allowing(entry, &origin).map_err(|error| origin.annotate(error))?);
        }
        Ok(())
    }

    /// A port of the host leads to one place, so the later entry wins.
    fn add_published(&mut self, port: PublishedPort, origin: Origin) {
        let same_host = PublishedPort { jail: 0, ..port }..=PublishedPort { jail: u16::MAX, ..port };
        if let Some((&earlier, _)) = self.publish.range(same_host).next() {
            self.publish.remove(&earlier);
        }
        self.publish.insert(port, origin);
    }

    /// Whether anything outside can be reached.
    pub fn allows_any(&self) -> bool {
        !self.hosts.allow.is_empty() || !self.indexes.is_empty()
    }

    fn check(self, switches: &Switches) -> Result<Self> {
        let shared = switches.network_mode == NetworkMode::Host;
        if switches.unix_sockets == UnixSockets::Listen && (shared || self.allows_any() || !self.publish.is_empty()) {
            return Err(Error::new("`listen` sockets refuse every connect, so they go only with no network")
                .with_fix("drop the allowed hosts and published ports, or use `--unix-sockets private`"));
        }
        if shared {
            let of_secrets = self.secrets.values().flat_map(|secret| &secret.hosts);
            let intercepted = self.rules.iter().map(|rule| &rule.host).chain(of_secrets);
            let rules = intercepted.chain(&self.hosts.allow).chain(&self.hosts.deny).map(|rule| &rule.origin);
            let error = Error::new("nothing is filtered on the host's network")
                .with_fix("drop this, or set `network.mode = \"private\"`");
            // What a built-in add-on allows is there anyway.
            let written = rules
                .chain(self.indexes.values())
                .chain(self.publish.values())
                .find(|origin| origin.is_user_supplied());
            return written.map_or(Ok(Self::default()), |origin| Err(origin.annotate(error)));
        }
        let addresses = self.hosts.addresses();
        if addresses.len() + self.publish.len() > MAX_FIXED {
            return Err(Error::new(format_args!("more than the limit of {MAX_FIXED} addresses and published ports")));
        }
        // Either end would lead a connection back into the gateway.
        let is_published = |number| self.publish.keys().any(|port| port.host == number || port.jail == number);
        match addresses.iter().find(|address| address.ip().is_loopback() && is_published(address.port())) {
            Some(address) => {
                Err(Error::new(format_args!("port {} is both published and allowed on localhost", address.port()))
                    .with_fix("it is either the jail's or the host's: drop one of the two"))
            }
            None => Ok(self),
        }
    }
}

/// The content of a config file for the jail.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub(crate) enum ToolConfig {
    Pip(String),
    Uv(String),
    Npm(String),
    Go(String),
    Maven(String),
    /// How the variables start of a registry for which cargo must have a token, though the gateway replaces that.
    CargoToken(String),
}

/// What a jail's TLS clients must trust beside the system's roots.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub(crate) struct Trust {
    /// The certificate of the gateway's authority, as PEM.
    pub authority: String,
    /// The files of certificates that the caller's variables and tools name.
    pub files: Vec<std::path::PathBuf>,
}
