//! Where pip, npm and cargo keep the settings that say which index they use.

use std::path::PathBuf;

use crate::policy::revision::digest;
use crate::policy::{Index, Policy};

/// One tool's settings, as the caller has them.
pub(crate) struct ToolSettings {
    /// The profile that shows the tool.
    pub add_on: &'static str,
    /// Those of its files, and the names of those of its variables, that exist.
    pub files: Vec<PathBuf>,
    pub variables: Vec<String>,
    /// Where to keep what is learnt from it. Other settings have another file.
    pub cache: PathBuf,
}

impl Policy {
    pub(crate) fn tool_settings(&self, index: Index) -> ToolSettings {
        let caller = &self.caller;
        let (home, config, cargo) =
            (&caller.home, caller.dir("XDG_CONFIG_HOME", ".config"), caller.dir("CARGO_HOME", ".cargo"));
        let (add_on, prefixes, mut files): (_, &[&str], Vec<PathBuf>) = match index {
            Index::Pip => {
                let files = [
                    "/etc/pip.conf".into(),
                    "/etc/xdg/pip/pip.conf".into(),
                    home.join(".pip/pip.conf"),
                    config.join("pip/pip.conf"),
                ];
                let environments = ["VIRTUAL_ENV", "CONDA_PREFIX"]
                    .into_iter()
                    .filter_map(|name| Some(caller.path(name)?.join("pip.conf")));
                (
                    "python",
                    &["PIP_"],
                    files.into_iter().chain(environments).chain(caller.path("PIP_CONFIG_FILE")).collect(),
                )
            }
            Index::Npm => {
                let named =
                    ["NPM_CONFIG_USERCONFIG", "npm_config_userconfig"].into_iter().filter_map(|name| caller.path(name));
                let beside_node = caller
                    .search_path()
                    .filter(|bin| bin.join("node").is_file())
                    .take(1)
                    .map(|bin| bin.with_file_name("etc/npmrc"));
                (
                    "node",
                    &["NPM_CONFIG_"],
                    ["/etc/npmrc".into(), home.join(".npmrc")].into_iter().chain(named).chain(beside_node).collect(),
                )
            }
            Index::Cargo => {
                ("rust", &["CARGO_REGISTRIES_", "CARGO_HTTP_"], vec![cargo.join("config.toml"), cargo.join("config")])
            }
        };
        // What a jail could have written must not choose the hosts of the next.
        let writable = self.files.writable();
        files.retain(|file| file.is_file() && !writable.leads_through(file));
        let named = caller
            .env
            .keys()
            .filter_map(|name| name.to_str())
            .filter(|name| prefixes.iter().any(|prefix| name.to_uppercase().starts_with(prefix)));
        let mut variables: Vec<String> = named.map(str::to_owned).collect();
        variables.extend(caller.var("XDG_CONFIG_HOME").filter(|_| !files.is_empty()).map(|_| "XDG_CONFIG_HOME".into()));

        let contents = files.iter().map(|file| format!("{file:?} {:?}", std::fs::read(file).ok()));
        let values = variables.iter().map(|name| format!("{name} {:?}", caller.var(name)));
        let name = format!("{add_on}-{}.json", digest(contents.chain(values)));
        ToolSettings {
            add_on,
            cache: caller.dir("XDG_CACHE_HOME", ".cache").join("jail/indexes").join(name),
            files,
            variables,
        }
    }
}
