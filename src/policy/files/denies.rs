//! The built-in mandatory denies, and the exceptions to them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::specs::{RuleKind, RuleSpec};
use crate::policy::format::{ENGINES, EngineFiles, Login};
use crate::policy::{Account, Caller, Switches};
use crate::rules::{Access, Layer, Origin, OriginKind};

const BUILT_IN: Origin = Origin::named(Layer::Mandatory, "built in");
const LOGINS: Origin = Origin::new(Layer::Profile, OriginKind::Login, "logins");

const DATA_DIR: &str = "/srv/agent-server/data";

/// Keys, and the sockets of engines that run without root.
const IN_EACH_HOME: [&str; 5] =
    [".ssh", ".gnupg", ".docker/run", ".docker/desktop", ".local/share/containers/podman/machine"];

/// Under `/run`, and under each user's runtime directory.
const IN_EACH_RUN: [&str; 5] = ["docker.sock", "docker", "containerd", "podman", "k3s/containerd"];

/// Whole directories where possible: a daemon makes its socket anew at each start.
const SOCKETS: [&str; 5] = ["/var/run/docker.sock", "/var/lib/lxd", "/var/snap/lxd", "/var/lib/incus", "/run/incus"];

pub(super) fn built_in(caller: &Caller, account: &Account, switches: &Switches) -> Vec<RuleSpec> {
    let homes = BTreeSet::from_iter(account.homes(caller).filter(|home| home.is_absolute()));
    let runtimes = [caller.uid, account.uid].map(|uid| PathBuf::from(format!("/run/user/{uid}")));
    let runs = BTreeSet::from_iter(runtimes.into_iter().chain(caller.path("XDG_RUNTIME_DIR")).chain(["/run".into()]));
    let named = ["DOCKER_HOST", "CONTAINER_HOST"].map(|name| caller.var(name)?.to_str()?.strip_prefix("unix://"));

    let mut denied: Vec<PathBuf> = SOCKETS.into_iter().chain(named.into_iter().flatten()).map(PathBuf::from).collect();
    denied.extend(homes.iter().flat_map(|home| IN_EACH_HOME.map(|name| home.join(name))));
    denied.extend(runs.iter().flat_map(|run| IN_EACH_RUN.map(|name| run.join(name))));
    let mut specs = vec![data(DATA_DIR.into(), &BUILT_IN, RuleKind::DataDir, switches)];
    for engine in &ENGINES.all {
        let moved = caller.var(&engine.variable).map(|dir| caller.cwd.join(dir));
        let in_use = moved.clone().unwrap_or_else(|| account.home.join(&engine.dir));
        let opened = switches.logins.contains(&Login(&engine.name));
        let dirs =
            homes.iter().map(|home| (home.join(&engine.dir), *home)).chain(moved.iter().map(|d| (d.clone(), &**d)));
        for (dir, beside) in dirs.filter(|(dir, _)| !opened || *dir != in_use) {
            denied.push(dir.join(&engine.secret));
            denied.extend(engine.second_secret.as_ref().map(|name| beside.join(name)));
        }
        if opened {
            specs.extend(open_login(engine, &in_use, moved.as_ref().unwrap_or(&account.home)));
        }
    }
    let denied = denied.into_iter().filter(|path| path.is_absolute());
    specs.extend(denied.map(|path| RuleSpec::new(path, Access::Deny, &BUILT_IN, RuleKind::Required)));
    specs
}

/// An engine saves its login by rename, so it needs the whole directory.
fn open_login(engine: &EngineFiles, dir: &Path, beside: &Path) -> Vec<RuleSpec> {
    let mut specs = vec![RuleSpec::new(dir, Access::Write, &LOGINS, RuleKind::Implicit)];
    specs.extend(engine.settings.iter().map(|name| RuleSpec::protect(dir.join(name), &LOGINS)));
    // It lists MCP servers, which the host would later run.
    if let Some(name) = &engine.second_secret {
        specs.push(RuleSpec::new(beside.join(name), Access::Read, &LOGINS, RuleKind::Implicit));
    }
    specs
}

/// The rule for a service's data: denied, unless this jail is the service.
pub(super) fn data(dir: PathBuf, origin: &Origin, kind: RuleKind, switches: &Switches) -> RuleSpec {
    if switches.owns_data {
        return RuleSpec::new(dir, Access::Write, &origin.in_layer(Layer::Profile), RuleKind::Implicit);
    }
    RuleSpec::new(dir, Access::Deny, origin, kind)
}
