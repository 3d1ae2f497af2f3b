//! Reads which package indexes the caller's tools are set to use, and writes config files that say
//! the same without any password or token. One file a tool.

mod cargo;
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
    let (add_on, configs) = match index {
        Index::Pip => {
            let pip = pip::read(&mut reader);
            let uv = uv::config(&mut reader, &pip);
            ("python", vec![pip.config(), uv])
        }
        Index::Npm => ("node", vec![npm::config(&mut reader)]),
        Index::Cargo => {
            cargo::read(&mut reader);
            ("rust", Vec::new())
        }
    };
    if !reader.settings.files.is_empty() {
        reader.variables(|name| ["XDG_CONFIG_HOME", "XDG_CONFIG_DIRS"].contains(&name));
    }
    let name = format!("{add_on}-{}.json", digest(reader.inputs.join("\n"), 16));
    ToolSettings {
        add_on,
        configs: configs.into_iter().flatten().collect(),
        cache: policy.caller().cache_dir().join("indexes").join(name),
        ..reader.settings
    }
}
