//! The secrets that the gateway puts in a jail's requests. A policy knows where each comes from, and no value.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::path::PathBuf;

use super::files::expand;
use super::format::{Key, SourceTable};
use super::{Caller, Request, Sources};
use crate::error::{Error, Result, quoted};
use crate::rules::{HostRule, Layer, Origin};

/// The variables without which a jail's commands would not work.
const RESERVED_NAMES: [&str; 4] = ["HOME", "LOGNAME", "PATH", "USER"];

/// A value that a jail can use and cannot read.
#[derive(Debug, Clone)]
pub struct Secret {
    /// Where it may go.
    pub hosts: Vec<HostRule>,
    pub source: SecretSource,
    /// Of the source.
    pub origin: Origin,
}

/// Where a secret's value comes from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SecretSource {
    /// The caller's variable of the secret's name.
    Variable,
    File(PathBuf),
    /// What this prints, outside the jail.
    Command(Vec<String>),
}

/// Of a command, only the program is named: an argument may be a secret too.
impl Display for SecretSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Variable => f.write_str("your variable"),
            Self::File(path) => write!(f, "the file {}", path.display()),
            Self::Command(words) => write!(f, "the command {}", quoted(words.first().map_or("", String::as_str))),
        }
    }
}

/// Hosts add up, and the last source counts.
pub(super) fn merge(sources: &Sources, request: &Request, caller: &Caller) -> Result<BTreeMap<String, Secret>> {
    let mut secrets = BTreeMap::new();
    for (document, profile) in &sources.profiles {
        let origin = Key::new(document, "secrets").origin(Layer::Profile);
        for (name, table) in &profile.secrets {
            let secret = add(&mut secrets, name, &table.0.hosts, &origin).map_err(|error| origin.annotate(error))?;
            if let Some(from) = &table.0.from {
                secret.source = source(&from.0, caller).map_err(|error| origin.annotate(error.at(name)))?;
                secret.origin = origin.clone();
            }
        }
    }
    let origin = Origin::flag("--secret");
    for flag in &request.secrets {
        let (name, host) = split_flag(flag)?;
        add(&mut secrets, name, &[host.into()], &origin).map_err(|error| origin.annotate(error))?;
    }
    Ok(secrets)
}

/// No error quotes the flag, which may hold a value by mistake.
pub(super) fn split_flag(flag: &str) -> Result<(&str, &str)> {
    let fix = "write it like API_TOKEN@api.example.org, with the value in your variable API_TOKEN";
    if flag.contains('=') {
        return Err(Error::new("--secret takes no value, since others can read a command line").with_fix(fix));
    }
    flag.split_once('@').ok_or_else(|| Error::new("--secret needs a name and a host").with_fix(fix))
}

fn add<'a>(
    secrets: &'a mut BTreeMap<String, Secret>,
    name: &str,
    hosts: &[String],
    origin: &Origin,
) -> Result<&'a mut Secret> {
    let is_name = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !RESERVED_NAMES.contains(&name);
    if !is_name {
        return Err(Error::new("that is no name for a secret")
            .with_fix("name a variable of its own, in letters, digits and `_`, such as API_TOKEN"));
    }
    let new = || Secret { hosts: Vec::new(), source: SecretSource::Variable, origin: origin.clone() };
    let secret = secrets.entry(name.into()).or_insert_with(new);
    for host in hosts {
        let host = HostRule::intercepting(host, origin)?;
        if !secret.hosts.iter().any(|known| known.includes(&host)) {
            secret.hosts.push(host);
        }
    }
    Ok(secret)
}

fn source(table: &SourceTable, caller: &Caller) -> Result<SecretSource> {
    match (&table.file, &table.command) {
        (Some(file), None) => {
            let path = expand::absolute(file.as_ref(), "".as_ref(), caller)?;
            if !path.is_absolute() {
                return Err(Error::new(format_args!("`{file}` is relative")).with_fix("start it with `/` or `~`"));
            }
            Ok(SecretSource::File(path))
        }
        (None, Some(words)) if !words.is_empty() => Ok(SecretSource::Command(words.clone())),
        _ => Err(Error::new("`from` has either a `file`, or a `command` with a program in it")),
    }
}
