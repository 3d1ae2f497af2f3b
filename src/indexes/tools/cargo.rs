//! The indexes in cargo's settings. The `rust` add-on carries the settings themselves in.

use toml::Value;

use super::reader::SettingsReader;

pub(super) fn read(reader: &mut SettingsReader) {
    let home = reader.caller.dir("CARGO_HOME", ".cargo");
    let mut addresses = Vec::new();
    for name in ["config.toml", "config"] {
        let settings = reader.toml(&home.join(name)).unwrap_or_default();
        for (table, key) in [("source", "registry"), ("registries", "index")] {
            let entries = settings.get(table).and_then(Value::as_table).into_iter().flat_map(|table| table.values());
            addresses.extend(entries.filter_map(|entry| entry.get(key)?.as_str()).map(str::to_owned));
        }
    }
    let variables = reader.variables(|name| name.starts_with("CARGO_REGISTRIES_") || name.starts_with("CARGO_HTTP_"));
    addresses.extend(variables.into_iter().filter(|(name, _)| name.ends_with("_INDEX")).map(|(_, value)| value));
    for address in addresses {
        reader.index(address.trim_start_matches("sparse+"));
    }
}
