//! Reads the settings of the caller's tools, and notes what it has read.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use url::Url;

use crate::error::reason;
use crate::gateway::SecretText;
use crate::policy::{Access, Caller, Layer, Policy, Rules, ToolConfig};
use crate::rules::symlinks::Resolver;
use crate::util::text::{has_login, without_logins};

/// A variable with one of these in its name holds a part of a login.
const LOGIN_WORDS: [&str; 4] = ["AUTH", "PASSWORD", "TOKEN", "USERNAME"];

/// The settings of the tools behind one alias, as the caller has them.
#[derive(Clone, Default)]
pub(crate) struct ToolSettings {
    /// Those of their files that exist, and their variables as `--env` takes them, with no login.
    pub files: Vec<PathBuf>,
    pub variables: Vec<String>,
    /// The host and port of each index that those name.
    pub servers: BTreeSet<(String, u16)>,
    pub configs: Vec<ToolConfig>,
    /// The `Authorization` header for each index that has one, by its server and its path.
    pub logins: BTreeMap<(String, String), SecretText>,
    /// The files of certificates that they trust.
    pub certificates: Vec<PathBuf>,
    /// What could not be read, in words.
    pub problems: Vec<String>,
    /// Where to keep what is learned from the tools. Other settings have another file.
    pub cache: PathBuf,
}

/// Keeps a record of all that is read through it.
pub(super) struct SettingsReader<'a> {
    policy: &'a Policy,
    pub caller: &'a Caller,
    rules: OnceCell<Rules>,
    pub settings: ToolSettings,
    /// Each file and variable, with its content.
    pub inputs: Vec<String>,
    /// Of the indexes so far, as they are written.
    pub addresses: Vec<Url>,
    /// The hosts whose certificates the tool does not check.
    pub unverified: Vec<String>,
}

impl<'a> SettingsReader<'a> {
    pub fn new(policy: &'a Policy) -> Self {
        let (rules, settings, inputs, addresses, unverified) = Default::default();
        Self { policy, caller: policy.caller(), rules, settings, inputs, addresses, unverified }
    }

    pub fn file(&mut self, path: &Path) -> Option<String> {
        self.credentials_file(path).inspect(|_| self.settings.files.push(path.to_owned()))
    }

    /// As `file`, for one that no jail gets to see.
    pub fn credentials_file(&mut self, path: &Path) -> Option<String> {
        // What a jail could have written must not choose the hosts of the next.
        if !path.is_file() || self.policy.could_control(path) && !self.is_denied(path) {
            return None;
        }
        let bytes = std::fs::read(path).inspect_err(|error| self.ignore(path, &reason(error))).ok()?;
        let text = String::from_utf8_lossy(&bytes).into_owned();
        self.inputs.push(format!("{path:?} {text:?}"));
        Some(text)
    }

    /// Whether a deny keeps every jail with this policy from choosing what a file in a writable place
    /// holds, as in a writable home. In the workspace, where jails with other rules have been, only a
    /// built-in one does.
    fn is_denied(&self, file: &Path) -> bool {
        // Few starts get here, so the others do not pay for the rules twice.
        let rules = self.rules.get_or_init(|| self.policy.resolve().0);
        let is_safe = |name: &PathBuf| match rules.above(name).next() {
            Some((_, rule)) if rule.access == Access::Deny => {
                rule.origin.layer == Layer::Baseline || !name.starts_with(self.policy.workspace())
            }
            _ => rules.above(name).all(|(_, rule)| rule.access != Access::Write),
        };
        Resolver::default().resolve(file).names().all(is_safe)
    }

    pub fn toml(&mut self, path: &Path) -> Option<toml::Table> {
        // The parser's message would quote the line, which may hold a token.
        self.file(path)?.parse().inspect_err(|_| self.ignore(path, "it is not valid TOML")).ok()
    }

    pub fn ignore(&mut self, path: &Path, cause: &str) {
        self.settings.problems.push(format!("the index settings in {} are ignored: {cause}", path.display()));
    }

    /// The caller's variables whose names fit, with their values.
    pub fn variables(&mut self, fits: impl Fn(&str) -> bool) -> Vec<(String, String)> {
        let all = self.caller.env.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str()));
        let found = all.filter(|(name, value)| fits(name) && !value.is_empty());
        let found: Vec<(String, String)> = found.map(|(name, value)| (name.into(), value.into())).collect();
        for (name, value) in &found {
            self.inputs.push(format!("{name} {value:?}"));
            if has_login(value) {
                self.settings.variables.push(format!("{name}={}", without_logins(value)));
            } else if !LOGIN_WORDS.iter().any(|word| name.to_uppercase().contains(word)) {
                self.settings.variables.push(name.clone());
            }
        }
        found
    }

    /// The directories of system-wide settings, the most important first.
    pub fn system_dirs(&self) -> Vec<PathBuf> {
        let dirs = self.caller.var("XDG_CONFIG_DIRS").unwrap_or("/etc/xdg".as_ref());
        std::env::split_paths(dirs).filter(|dir| dir.is_absolute()).collect()
    }

    /// The address of an index with no user, password or query. Its server is noted.
    pub fn index(&mut self, address: &str) -> Option<String> {
        let Ok(mut url) = Url::parse(address) else {
            // A directory. To leave it out would send the tool to its default index.
            return (address.starts_with('/') && !address.contains(char::is_control)).then(|| address.to_owned());
        };
        if url.scheme().starts_with("http") {
            self.addresses.push(url.clone());
        }
        if url.scheme() != "file" {
            url.set_username("").and(url.set_password(None)).ok()?;
        }
        url.set_query(None);
        url.set_fragment(None);
        if let Some((host, port)) = url.host_str().zip(url.port_or_known_default())
            && url.scheme().starts_with("http")
        {
            self.settings.servers.insert((host.to_owned(), port));
        }
        Some(url.into())
    }

    /// The first for an index counts.
    pub fn add_login(&mut self, index: &Url, authorization: &str) {
        let Some((host, port)) = index.host_str().zip(index.port_or_known_default()) else { return };
        let server = format!("{host}:{port}");
        if index.scheme() == "https" && self.unverified.iter().any(|entry| entry == host || *entry == server) {
            let problem =
                format!("{host} gets no login, since its certificate is not checked; set `cert` for it instead");
            return self.settings.problems.push(problem);
        }
        let path = percent_encoding::percent_decode_str(index.path().trim_end_matches('/')).decode_utf8_lossy() + "/";
        self.settings.logins.entry((server, path.into())).or_insert_with(|| authorization.trim().to_owned().into());
    }

    /// Notes a file of certificates.
    pub fn trust(&mut self, file: Option<&str>) {
        self.settings.certificates.extend(file.map(PathBuf::from).filter(|file| file.is_absolute()));
    }
}

pub(super) fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

/// The hosts in a list of those whose certificates are not checked. They may be written as addresses.
pub(super) fn trusted_hosts<'a>(words: impl Iterator<Item = &'a str>) -> Vec<String> {
    let host =
        |word: &'a str| word.rsplit_once("://").map_or(word, |(_, rest)| rest).split('/').next()?.rsplit('@').next();
    words.filter_map(host).map(str::to_owned).collect()
}
