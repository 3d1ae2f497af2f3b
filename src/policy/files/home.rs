//! What stays denied or protected when the user grants a whole home, and `jail`'s own directories.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::specs::{FileSpecs, RuleKind, RuleSpec};
use crate::error::{Error, Result};
use crate::policy::{Account, Caller};
use crate::rules::symlinks::Resolver;
use crate::rules::{Access, Layer, Origin};

const CREDENTIALS: Origin = Origin::named(Layer::Baseline, "it usually holds credentials");
const STARTUP: Origin = Origin::named(Layer::Baseline, "the host's programs run what it says");
const OWN: Origin = Origin::named(Layer::Baseline, "jail's own files");

const XDG_DIRS: [(&str, &str); 3] =
    [("XDG_CONFIG_HOME", ".config"), ("XDG_CACHE_HOME", ".cache"), ("XDG_DATA_HOME", ".local/share")];

#[derive(Deserialize)]
struct HomeFiles {
    credentials: Vec<PathBuf>,
    startup: Vec<PathBuf>,
}

/// The rules for each home that the workspace or a grant of the user's holds.
pub(crate) fn sensitive_files(
    specs: &FileSpecs,
    caller: &Caller,
    account: &Account,
    resolver: &mut Resolver,
) -> Result<Vec<RuleSpec>> {
    let users = specs.paths.iter().filter(|spec| spec.access.is_visible() && spec.origin.is_user_supplied());
    let mut granted: Vec<PathBuf> = users.map(|spec| resolver.resolve(&spec.path).path).collect();
    granted.push(specs.workspace.path.clone());
    let mut homes: Vec<PathBuf> = account.homes(caller).map(|home| resolver.resolve(home).path).collect();
    homes.retain(|home| home.parent().is_some() && granted.iter().any(|grant| home.starts_with(grant)));
    homes.sort();
    homes.dedup();
    if homes.is_empty() {
        return Ok(Vec::new());
    }
    let lists: HomeFiles = toml::from_str(include_str!("../../../profiles/home-files.toml")).map_err(Error::new)?;
    let places = |name: &Path| {
        let moved = XDG_DIRS
            .iter()
            .filter_map(|(variable, dir)| Some(caller.path(variable)?.join(name.strip_prefix(dir).ok()?)));
        homes.iter().map(|home| home.join(name)).chain(moved).collect::<Vec<_>>()
    };
    let denied = lists.credentials.iter().flat_map(|name| places(name)).filter(|path| *path != specs.workspace.path);
    let denied = denied.map(|path| RuleSpec::new(path, Access::Deny, &CREDENTIALS, RuleKind::Required));
    let protected = lists.startup.iter().flat_map(|name| places(name));
    Ok(denied.chain(protected.map(|path| RuleSpec::protect(path, &STARTUP))).collect())
}

/// What later jails obey. No grant makes it writable.
pub(super) fn own_dirs(caller: &Caller) -> Vec<RuleSpec> {
    let protect = |dir| RuleSpec::protect(dir, &OWN.in_layer(Layer::Mandatory));
    let mut private = vec![caller.cache_dir(), caller.state_dir()];
    private.extend([".cache/jail", ".local/state/jail"].map(|dir| caller.home.join(dir)));
    let deny = |dir| RuleSpec::new(dir, Access::Deny, &OWN, RuleKind::Required);
    caller.config_dirs().into_iter().map(protect).chain(private.into_iter().map(deny)).collect()
}
