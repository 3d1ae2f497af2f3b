//! Merges `all`, a group and an endpoint's own section. Denies add up; else the narrowest decides.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::format::{ConfigFile, Preset, Rate, Section};
use crate::error::{Error, Result};
use crate::serve::endpoint::Endpoint;

/// What holds for one endpoint.
#[derive(Debug, Clone)]
pub(in crate::serve) struct EndpointSettings {
    pub enabled: bool,
    /// `None` is the workspace.
    pub allow: Option<Vec<String>>,
    pub deny: BTreeSet<String>,
    pub read_only: bool,
    pub follow_links: bool,
    /// `None` is any.
    pub commands: Option<Vec<String>>,
    pub max_request: u64,
    pub max_output: Option<u64>,
    pub max_duration: Option<Duration>,
    pub max_concurrent: u32,
    pub rate: Option<Rate>,
}

const MIB: u64 = 1 << 20;

/// An error, and the dotted key of the config that it is about.
type KeyError = (String, Error);

pub(super) fn merge(file: &ConfigFile) -> Result<BTreeMap<Endpoint, EndpointSettings>, KeyError> {
    for (name, section) in &file.endpoints {
        validate(name, section)?;
    }
    let chosen = match (&file.only, file.preset) {
        (Some(_), Some(_)) => Err(Error::new("`preset` chooses the endpoints too").with_fix("keep one of the two")),
        (Some(only), None) => Endpoint::select_all(only),
        (None, preset) => Endpoint::select_all(preset.unwrap_or(Preset::Full).endpoints()),
    };
    let chosen = chosen.map_err(|error| ("only".into(), error))?;
    let merged = |&endpoint| Ok((endpoint, merge_one(file, endpoint, chosen.contains(&endpoint))?));
    Endpoint::ALL.iter().map(merged).collect::<Result<_>>().map_err(|error| ("endpoints".into(), error))
}

/// A key that would do nothing is an error, since someone counts on it.
fn validate(name: &str, section: &Section) -> Result<(), KeyError> {
    let table = format!("endpoints.{name}");
    let members = Endpoint::select(name).map_err(|error| (table.clone(), error))?;
    if members == [Endpoint::Health] {
        return Err((table, Error::new("`health` is always on, and has no settings")));
    }
    let any = |fits: fn(Endpoint) -> bool| members.iter().copied().any(fits);
    let unused = [
        ("allow", section.allow.is_some() && !any(Endpoint::starts_jail)),
        ("deny", !section.deny.is_empty() && !any(Endpoint::starts_jail)),
        ("readOnly", section.read_only.is_some() && !any(Endpoint::starts_jail)),
        ("followLinks", section.follow_links.is_some() && !any(Endpoint::takes_paths)),
        ("commands", section.commands.is_some() && !any(Endpoint::takes_command)),
    ];
    if let Some((key, _)) = unused.iter().find(|(_, unused)| *unused) {
        let error = Error::new(format_args!("this has no meaning for `{name}`"));
        return Err((format!("{table}.{key}"), error.with_fix("move it to the endpoint that it is for")));
    }
    for path in section.allow.iter().flatten() {
        check_allowed(path).map_err(|error| (format!("{table}.allow"), error))?;
    }
    Ok(())
}

/// Refuses what would quietly mean another path than it seems to.
fn check_allowed(path: &str) -> Result<()> {
    if path.is_empty() || path.contains(['*', '\0']) || path.starts_with(['~', ':', '$']) {
        Err(Error::new(format_args!("`{path}` is not a plain path, and only `deny` takes globs and aliases"))
            .with_fix("name a directory or a file, from the workspace or from `/`"))
    } else if path.trim() != path {
        Err(Error::new(format_args!("the path `{path}` begins or ends with a space"))
            .with_fix("remove the space; if it is part of the name, put `./` before it or `/` after it"))
    } else {
        Ok(())
    }
}

fn merge_one(file: &ConfigFile, endpoint: Endpoint, chosen: bool) -> Result<EndpointSettings> {
    use Endpoint::*;
    let sections: Vec<&Section> = endpoint.names().iter().filter_map(|name| file.endpoints.get(*name)).collect();
    macro_rules! narrowest {
        ($key:ident) => {
            sections.iter().rev().find_map(|section| section.$key.clone())
        };
    }
    let enabled = endpoint == Health || narrowest!(enabled).unwrap_or(chosen);
    if enabled && !chosen && file.only.is_some() {
        let error = Error::new(format_args!("`{endpoint}` is enabled here, and left out of `only`"));
        return Err(error.with_fix("add it to `only`, or drop `enabled`"));
    }
    let allow = narrowest!(allow);
    if enabled && endpoint.takes_command() && allow.is_some() {
        let error =
            Error::new(format_args!("`allow` cannot hold for `{endpoint}`: a process sees its whole workspace"));
        return Err(error.with_fix("put `allow` under `files`, and narrow processes with `deny` or `readOnly`"));
    }
    let usual_request = match endpoint {
        Upload => 8192 * MIB,
        Convert => 256 * MIB,
        _ => 4 * MIB,
    };
    let usual_output = match endpoint {
        Run | Start | Output => Some(MIB),
        List | Search => Some(4 * MIB),
        _ => None,
    };
    let usual_duration = match endpoint {
        Start | Terminal | Watch => None,
        Upload | Download | Archive => Some(Duration::from_secs(3600)),
        _ => Some(Duration::from_secs(600)),
    };
    Ok(EndpointSettings {
        enabled,
        allow,
        deny: sections.iter().flat_map(|section| section.deny.iter().cloned()).collect(),
        read_only: narrowest!(read_only).unwrap_or(false),
        follow_links: narrowest!(follow_links).unwrap_or(false),
        commands: narrowest!(commands),
        max_request: narrowest!(max_request).map_or(usual_request, |size| size.0),
        max_output: narrowest!(max_output).map(|size| size.0).or(usual_output),
        max_duration: narrowest!(max_duration).map(|span| span.0).or(usual_duration),
        max_concurrent: narrowest!(max_concurrent).map_or(if endpoint == Convert { 4 } else { 128 }, u32::from),
        rate: narrowest!(rate),
    })
}
