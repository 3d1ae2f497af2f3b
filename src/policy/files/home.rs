//! What stays out of reach when the user grants a whole home, and `jail`'s own directories.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::resolve::Resolver;
use super::rules::Access;
use super::wishes::{Terms, Wish, Wishes};
use crate::error::{Error, Result};
use crate::policy::origin::{Layer, Origin};
use crate::policy::{Account, Caller};

const CREDENTIALS: Origin = Origin::named(Layer::Baseline, "it usually holds credentials");
const STARTUP: Origin = Origin::named(Layer::Baseline, "the host's programs run what it says");
const OWN: Origin = Origin::named(Layer::Baseline, "jail's own files");

const XDG_DIRS: [(&str, &str); 3] =
    [("XDG_CONFIG_HOME", ".config"), ("XDG_CACHE_HOME", ".cache"), ("XDG_DATA_HOME", ".local/share")];

#[derive(Deserialize)]
struct Lists {
    credentials: Vec<PathBuf>,
    startup: Vec<PathBuf>,
}

/// The rules for each home that the workspace or a grant of the user's holds.
pub(super) fn usual_files(
    asked: &Wishes,
    caller: &Caller,
    account: &Account,
    resolver: &mut Resolver,
) -> Result<Vec<Wish>> {
    let users = asked.paths.iter().filter(|wish| wish.access.shows() && wish.origin.is_users());
    let mut granted: Vec<PathBuf> = users.map(|wish| resolver.resolve(&wish.path).path).collect();
    granted.push(asked.workspace.path.clone());
    let listed = caller.user.iter().map(|user| &user.home).chain(&account.listed_home);
    let mut homes: Vec<PathBuf> = listed.chain([&caller.home]).map(|home| resolver.resolve(home).path).collect();
    homes.retain(|home| home.parent().is_some() && granted.iter().any(|grant| home.starts_with(grant)));
    homes.sort();
    homes.dedup();
    if homes.is_empty() {
        return Ok(Vec::new());
    }
    let lists: Lists = toml::from_str(include_str!("../../../profiles/home-files.toml")).map_err(Error::new)?;
    let places = |name: &Path| {
        let moved = XDG_DIRS
            .iter()
            .filter_map(|(variable, dir)| Some(caller.path(variable)?.join(name.strip_prefix(dir).ok()?)));
        homes.iter().map(|home| home.join(name)).chain(moved).collect::<Vec<_>>()
    };
    let denied = lists.credentials.iter().flat_map(|name| places(name)).filter(|path| *path != asked.workspace.path);
    let denied = denied.map(|path| Wish::new(path, Access::Deny, &CREDENTIALS, Terms::Asked));
    let protected = lists.startup.iter().flat_map(|name| places(name));
    Ok(denied.chain(protected.map(|path| Wish::new(path, Access::Protect, &STARTUP, Terms::Narrowing))).collect())
}

/// What later jails obey. No grant makes it writable.
pub(super) fn own_dirs(caller: &Caller) -> Vec<Wish> {
    let protect = |dir| Wish::new(dir, Access::Protect, &OWN.within(Layer::Mandatory), Terms::Narrowing);
    let mut private = vec![caller.dir("XDG_CACHE_HOME", ".cache").join("jail"), caller.state_dir()];
    private.extend([".cache/jail", ".local/state/jail"].map(|dir| caller.home.join(dir)));
    let deny = |dir| Wish::new(dir, Access::Deny, &OWN, Terms::Asked);
    caller.config_dirs().into_iter().map(protect).chain(private.into_iter().map(deny)).collect()
}
