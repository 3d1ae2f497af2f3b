//! Reads which package indexes the caller's tools are set to use, and writes config files that say
//! the same without any password or token. One file a tool.

mod cargo;
mod go;
mod maven;
mod netrc;
mod npm;
mod pip;
mod reader;
mod uv;

use crate::policy::{Index, Policy};
use crate::util::digest::digest;
use reader::SettingsReader;
pub(crate) use reader::ToolSettings;

pub(crate) fn tool_settings(policy: &Policy, index: Index) -> ToolSettings {
    let mut reader = SettingsReader::new(policy);
    let configs = match index {
        Index::Pip => {
            let pip = pip::read(&mut reader);
            let uv = uv::config(&mut reader, &pip);
            netrc::add_logins(&mut reader);
            vec![pip.config(), uv]
        }
        Index::Npm => vec![npm::config(&mut reader)],
        Index::Cargo => cargo::read(&mut reader).into_iter().map(Some).collect(),
        Index::Go => vec![go::config(&mut reader)],
        Index::Maven => vec![Some(maven::config(&mut reader))],
    };
    if !reader.settings.files.is_empty() {
        reader.variables(|name| ["XDG_CONFIG_HOME", "XDG_CONFIG_DIRS"].contains(&name));
    }
    let name = format!("{}-{}.json", index.add_on(), digest(reader.inputs.join("\n"), 16));
    ToolSettings {
        configs: configs.into_iter().flatten().collect(),
        cache: policy.caller().cache_dir().join("indexes").join(name),
        ..reader.settings
    }
}
