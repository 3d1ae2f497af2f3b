//! Puts the config files of the package managers where those find them in the jail.
//!
//! Each goes beneath the user's own file in the tool's order, so a file that the user granted still
//! counts. No rule is loosened: where the usual place is the host's or is denied, the file goes to a
//! private directory, and a variable names it.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::gateway::CARGO_PLACEHOLDER;
use crate::policy::{BASELINE, Policy, ToolConfig};
use crate::rules::symlinks::Resolver;
use crate::rules::{Access, Node, Rule, Rules};

/// Returns the variables that the tools need in order to find the files.
pub(crate) fn add_tool_configs(policy: &Policy, configs: &[ToolConfig], rules: &mut Rules) -> BTreeMap<String, String> {
    let mut variables = BTreeMap::new();
    for config in configs {
        let (usual, content, spare_name) = match config {
            ToolConfig::Pip(content) => ("/etc/pip.conf".into(), content, "pip/pip.conf"),
            ToolConfig::Uv(content) => ("/etc/uv/uv.toml".into(), content, "uv/uv.toml"),
            ToolConfig::Npm(content) => (npmrc(policy), content, "npmrc"),
            ToolConfig::Go(content) => (home(policy).join(".config/go/env"), content, "go.env"),
            ToolConfig::Maven(content) => (home(policy).join(".m2/settings.xml"), content, "settings.xml"),
            ToolConfig::CargoToken(registry) => {
                variables.insert(format!("{registry}_TOKEN"), CARGO_PLACEHOLDER.into());
                variables.insert(format!("{registry}_CREDENTIAL_PROVIDER"), "cargo:token".into());
                continue;
            }
        };
        let is_system_wide = matches!(config, ToolConfig::Pip(_) | ToolConfig::Uv(_));
        if rules.is_private(&usual) || is_system_wide && shows_unnamed_file(rules, &usual) {
            rules.add_synthetic(usual, content.as_str(), BASELINE);
            continue;
        }
        let real = Resolver::default().resolve(&usual);
        let is_shown = real.node == Node::File && rules.access(&real.path).is_some_and(Access::is_visible);
        let Some(dir) = rules.spare_dir() else { continue };
        let spare = format!("{dir}/{spare_name}");
        match (config, is_shown) {
            (ToolConfig::Npm(_), true) => variables.insert("NPM_CONFIG_GLOBALCONFIG".into(), spare.clone()),
            (ToolConfig::Npm(_), false) => variables.insert("NPM_CONFIG_USERCONFIG".into(), spare.clone()),
            // The others read only the first file that they find.
            (_, true) => continue,
            (ToolConfig::Go(_), false) => variables.insert("GOENV".into(), spare.clone()),
            (ToolConfig::Maven(_), false) => variables.insert("MAVEN_ARGS".into(), format!("--settings {spare}")),
            (_, false) => variables.insert("XDG_CONFIG_DIRS".into(), format!("{dir}:/etc/xdg")),
        };
        rules.add_synthetic(spare.into(), content.as_str(), BASELINE);
    }
    variables
}

/// The user's own, as npm finds it in the jail. Its system-wide one lies in its installation.
fn npmrc(policy: &Policy) -> PathBuf {
    let variables = policy.environment();
    let get = |name: &str| variables.get(OsStr::new(name)).map(PathBuf::from).filter(|path| path.is_absolute());
    get("npm_config_userconfig").or_else(|| get("NPM_CONFIG_USERCONFIG")).unwrap_or_else(|| home(policy).join(".npmrc"))
}

fn home(policy: &Policy) -> PathBuf {
    let named = policy.environment().remove(OsStr::new("HOME")).map(PathBuf::from).filter(|path| path.is_absolute());
    Resolver::default().resolve(named.as_ref().unwrap_or(&policy.account().home)).path
}

/// Whether the host's file shows read-only, and only because a directory above it does.
fn shows_unnamed_file(rules: &Rules, path: &Path) -> bool {
    let is_unnamed = |(at, rule): (&Path, &Rule)| at != path && rule.access == Access::Read;
    let real = Resolver::default().resolve(path);
    rules.above(path).next().is_some_and(is_unnamed) && real.node == Node::File && real.links.is_empty()
}
