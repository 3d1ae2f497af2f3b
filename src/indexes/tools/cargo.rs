//! The indexes in cargo's settings, and their tokens. The `rust` add-on carries the settings themselves in.

use std::collections::BTreeMap;

use toml::{Table, Value};

use super::reader::SettingsReader;
use crate::policy::ToolConfig;

const PREFIX: &str = "CARGO_REGISTRIES_";

pub(super) fn read(reader: &mut SettingsReader) -> Vec<ToolConfig> {
    let home = reader.caller.dir("CARGO_HOME", ".cargo");
    // By the names of their variables, such as CARGO_REGISTRIES_ACME_INDEX.
    let mut values = BTreeMap::new();
    for name in ["config.toml", "config"] {
        let settings = reader.toml(&home.join(name)).unwrap_or_default();
        for address in tables(&settings, "source").filter_map(|(_, source)| source.get("registry")?.as_str()) {
            reader.index(address.trim_start_matches("sparse+"));
        }
        reader.trust(settings.get("http").and_then(|http| http.get("cainfo")?.as_str()));
        add_registries(&mut values, &settings);
    }
    let variables = reader.variables(|name| name.starts_with(PREFIX) || name.starts_with("CARGO_HTTP_"));
    if !values.is_empty() || !variables.is_empty() {
        for name in ["credentials.toml", "credentials"] {
            let text = reader.credentials_file(&home.join(name)).unwrap_or_default();
            add_registries(&mut values, &text.parse().unwrap_or_default());
        }
    }
    values.extend(variables);

    let mut configs = Vec::new();
    for (registry, address) in values.iter().filter_map(|(name, value)| Some((name.strip_suffix("_INDEX")?, value))) {
        let index = reader.index(address.trim_start_matches("sparse+")).and_then(|index| index.parse().ok());
        // git does not send the token, and an index in git is on a host with more than packages.
        if let Some((index, token)) = index.zip(values.get(&format!("{registry}_TOKEN")))
            && address.starts_with("sparse+")
        {
            reader.add_login(&index, token);
            configs.push(ToolConfig::CargoToken(registry.into()));
        }
    }
    configs
}

fn tables<'a>(settings: &'a Table, key: &str) -> impl Iterator<Item = (&'a String, &'a Value)> {
    settings.get(key).and_then(Value::as_table).into_iter().flatten()
}

fn add_registries(values: &mut BTreeMap<String, String>, settings: &Table) {
    for (name, registry) in tables(settings, "registries") {
        for key in ["index", "token"] {
            if let Some(value) = registry.get(key).and_then(Value::as_str) {
                values.insert(format!("{PREFIX}{name}_{key}").to_uppercase().replace('-', "_"), value.into());
            }
        }
    }
}
