//! The command's environment: cleared, but for what the policy keeps or sets.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::account::Account;
use super::caller::Caller;
use super::format::{ENGINES, Key};
use super::sources::Sources;
use crate::error::{Error, Result};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// What the profiles and flags say about the environment.
#[derive(Debug, Default, Clone)]
pub(crate) struct Environment {
    pub pass: BTreeSet<OsString>,
    pub set: BTreeMap<OsString, OsString>,
    /// The variables of secrets, which get their placeholders at the start.
    pub withheld: BTreeSet<OsString>,
    /// Directories for the end of `PATH`.
    pub added_to_path: Vec<String>,
    /// Otherwise no wildcard passes the proxies, which the gateway uses, nor systemd's sockets.
    pub shares_network: bool,
}

impl Environment {
    pub(super) fn merge(sources: &Sources, flags: &[OsString]) -> Result<Self> {
        let mut merged = Self::default();
        for (document, profile) in &sources.profiles {
            for (index, name) in profile.env.pass.iter().enumerate() {
                merged.add(name.as_ref(), None).map_err(|error| error.at(Key::item(document, "env.pass", index)))?;
            }
            for (name, value) in &profile.env.set {
                merged
                    .add(name.as_ref(), Some(value.as_ref()))
                    .map_err(|error| error.at(Key::new(document, "env.set")))?;
            }
            for (index, dir) in profile.env.path.iter().enumerate() {
                merged.add_to_path(dir).map_err(|error| error.at(Key::item(document, "env.path", index)))?;
            }
        }
        for flag in flags {
            let mut parts = flag.as_bytes().splitn(2, |byte| *byte == b'=').map(OsStr::from_bytes);
            merged.add(parts.next().unwrap_or_default(), parts.next()).map_err(|error| error.at("--env"))?;
        }
        Ok(merged)
    }

    fn add(&mut self, name: &OsStr, value: Option<&OsStr>) -> Result<()> {
        if !is_valid_variable(name, value.unwrap_or_default()) {
            // Whatever follows a `=` may be a secret.
            let name = name.to_string_lossy().split('=').next().unwrap_or_default().to_owned();
            let error = Error::new(format_args!("`{name}` is not a valid variable"));
            return Err(error.with_fix("a name is not empty and has no `=`; nothing may hold a NUL"));
        }
        if let Some(value) = value {
            self.set.insert(name.into(), value.into());
        } else {
            self.set.remove(name);
            self.pass.insert(name.into());
        }
        Ok(())
    }

    pub(super) fn add_to_path(&mut self, dir: &str) -> Result<()> {
        if !dir.starts_with('/') || dir.contains([':', '\0']) {
            return Err(
                Error::new(format_args!("`{dir}` cannot be on PATH")).with_fix("start it with `/`, and leave out `:`")
            );
        }
        if !self.added_to_path.iter().any(|known| known == dir) {
            self.added_to_path.push(dir.into());
        }
        Ok(())
    }

    /// The variables that the command starts with.
    pub fn variables(&self, caller: &Caller, account: &Account) -> BTreeMap<OsString, OsString> {
        let wildcards: Vec<&[u8]> =
            self.pass.iter().map(|name| name.as_bytes()).filter(|name| name.contains(&b'*')).collect();
        let by_wildcard = |name: &OsStr| {
            let upper = name.as_bytes().to_ascii_uppercase();
            let leads_out = upper.ends_with(b"_PROXY") || upper.starts_with(b"LISTEN_") || upper == b"NOTIFY_SOCKET";
            (self.shares_network || !leads_out)
                && wildcards.iter().any(|pattern| fits(pattern, name.as_bytes()))
                && !is_api_key(name)
        };
        let passed = caller.env.iter().filter(|(name, _)| self.pass.contains(*name) || by_wildcard(name));
        let mut variables = BTreeMap::from([("PATH".into(), DEFAULT_PATH.into())]);
        variables.extend(passed.map(|(name, value)| (name.clone(), value.clone())));
        variables.insert("HOME".into(), account.home.clone().into());
        variables.extend(["USER", "LOGNAME"].map(|name| (name.into(), account.name.clone().into())));
        variables.extend(self.set.clone());
        variables.retain(|name, _| !self.withheld.contains(name));
        if let Some(path) = variables.get_mut(OsStr::new("PATH")) {
            for dir in &self.added_to_path {
                path.push(format!(":{dir}"));
            }
        }
        variables
    }
}

pub(crate) fn is_valid_variable(name: &OsStr, value: &OsStr) -> bool {
    let has = |text: &OsStr, byte| text.as_bytes().contains(&byte);
    !name.is_empty() && !has(name, b'=') && !has(name, 0) && !has(value, 0)
}

pub(super) fn is_api_key(name: &OsStr) -> bool {
    ENGINES.api_keys.iter().any(|key| name == key.as_str())
}

/// Whether `name` fits `pattern`, in which each `*` stands for any text.
fn fits(pattern: &[u8], name: &[u8]) -> bool {
    let mut pieces = pattern.split(|byte| *byte == b'*');
    let (first, last) = (pieces.next().unwrap_or_default(), pieces.next_back().unwrap_or_default());
    let middle = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    let after = |rest: &[u8], piece: &[u8]| Some(rest.windows(piece.len()).position(|at| at == piece)? + piece.len());
    middle
        .and_then(|rest| pieces.filter(|p| !p.is_empty()).try_fold(rest, |rest, piece| rest.get(after(rest, piece)?..)))
        .is_some()
}
