//! The built-in mandatory denies, and the exceptions to them.

use std::path::{Path, PathBuf};

use super::specs::{RuleKind, RuleSpec};
use crate::policy::{Account, Caller, Login, Switches};
use crate::rules::{Access, Layer, Origin};

const BUILT_IN: Origin = Origin::named(Layer::Mandatory, "built in");
const LOGINS: Origin = Origin::named(Layer::Profile, "logins");

const DATA_DIR: &str = "/srv/agent-server/data";

/// Keys, and the sockets of engines that run without root.
const IN_EACH_HOME: [&str; 5] =
    [".ssh", ".gnupg", ".docker/run", ".docker/desktop", ".local/share/containers/podman/machine"];

/// Under `/run`, and under each user's runtime directory.
const IN_EACH_RUN: [&str; 5] = ["docker.sock", "docker", "containerd", "podman", "k3s/containerd"];

/// Whole directories where possible: a daemon makes its socket anew at each start.
const SOCKETS: [&str; 5] = ["/var/run/docker.sock", "/var/lib/lxd", "/var/snap/lxd", "/var/lib/incus", "/run/incus"];

/// Where an engine keeps its login, and what else lies there.
struct Engine {
    login: Login,
    variable: &'static str,
    dir: &'static str,
    secret: &'static str,
    /// A second secret: in the home, or in the directory where `variable` has moved that.
    beside: Option<&'static str>,
    /// What the engine obeys when the user runs it outside a jail.
    settings: &'static [&'static str],
}

const ENGINES: [Engine; 2] = [
    Engine {
        login: Login::Claude,
        variable: "CLAUDE_CONFIG_DIR",
        dir: ".claude",
        secret: ".credentials.json",
        beside: Some(".claude.json"),
        settings: &[
            "settings.json",
            "settings.local.json",
            "CLAUDE.md",
            "agents",
            "commands",
            "hooks",
            "plugins",
            "skills",
        ],
    },
    Engine {
        login: Login::Codex,
        variable: "CODEX_HOME",
        dir: ".codex",
        secret: "auth.json",
        beside: None,
        settings: &[
            "config.toml",
            "environments.toml",
            "hooks.json",
            "AGENTS.md",
            "plugins",
            "prompts",
            "rules",
            "skills",
        ],
    },
];

pub(super) fn built_in(caller: &Caller, account: &Account, switches: &Switches) -> Vec<RuleSpec> {
    let listed = caller.user.iter().map(|user| &user.home).chain(&account.listed_home);
    let homes = distinct(listed.chain([&caller.home]).filter(|home| home.is_absolute()).cloned());
    let runtimes = [caller.uid, account.uid].map(|uid| PathBuf::from(format!("/run/user/{uid}")));
    let runs = distinct(runtimes.into_iter().chain(caller.path("XDG_RUNTIME_DIR")).chain(["/run".into()]));
    let named = ["DOCKER_HOST", "CONTAINER_HOST"].map(|name| caller.var(name)?.to_str()?.strip_prefix("unix://"));

    let mut denied: Vec<PathBuf> = SOCKETS.into_iter().chain(named.into_iter().flatten()).map(PathBuf::from).collect();
    denied.extend(homes.iter().flat_map(|home| IN_EACH_HOME.map(|name| home.join(name))));
    denied.extend(runs.iter().flat_map(|run| IN_EACH_RUN.map(|name| run.join(name))));
    let mut specs = vec![data(DATA_DIR.into(), &BUILT_IN, RuleKind::AroundWorkspaces, switches)];
    for engine in &ENGINES {
        let moved = caller.var(engine.variable).map(|dir| caller.cwd.join(dir));
        let in_use = moved.clone().unwrap_or_else(|| account.home.join(engine.dir));
        let opened = switches.logins.contains(&engine.login);
        let dirs = homes.iter().map(|home| (home.join(engine.dir), home)).chain(moved.iter().map(|d| (d.clone(), d)));
        for (dir, beside) in dirs.filter(|(dir, _)| !opened || *dir != in_use) {
            denied.push(dir.join(engine.secret));
            denied.extend(engine.beside.map(|name| beside.join(name)));
        }
        if opened {
            specs.extend(engine.open(&in_use, moved.as_ref().unwrap_or(&account.home)));
        }
    }
    let denied = denied.into_iter().filter(|path| path.is_absolute());
    specs.extend(denied.map(|path| RuleSpec::new(path, Access::Deny, &BUILT_IN, RuleKind::Asked)));
    specs
}

impl Engine {
    /// An engine saves its login by rename, so it needs the whole directory.
    fn open(&self, dir: &Path, beside: &Path) -> Vec<RuleSpec> {
        let mut specs = vec![RuleSpec::new(dir, Access::Write, &LOGINS, RuleKind::Offered)];
        let protected = self.settings.iter().map(|name| dir.join(name));
        specs.extend(protected.map(|path| RuleSpec::new(path, Access::Protect, &LOGINS, RuleKind::Narrowing)));
        // It lists MCP servers, which the host would later run.
        specs
            .extend(self.beside.map(|name| RuleSpec::new(beside.join(name), Access::Read, &LOGINS, RuleKind::Offered)));
        specs
    }
}

/// The rule for a service's data: denied, unless this jail is the service.
pub(super) fn data(dir: PathBuf, origin: &Origin, kind: RuleKind, switches: &Switches) -> RuleSpec {
    match switches.owns_data {
        true => RuleSpec::new(dir, Access::Write, &origin.within(Layer::Profile), RuleKind::Offered),
        false => RuleSpec::new(dir, Access::Deny, origin, kind),
    }
}

fn distinct(paths: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = paths.collect();
    paths.sort();
    paths.dedup();
    paths
}
