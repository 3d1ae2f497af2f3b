//! uv's settings. It reads none of pip's, and has no command that prints its own.

use std::collections::BTreeSet;
use std::path::PathBuf;

use toml::{Table, Value};

use super::pip::Pip;
use super::reader::{SettingsReader, basic, trusted_hosts};
use crate::policy::ToolConfig;

/// Settings that say how indexes are used, and hold no secret.
const PLAIN_KEYS: [&str; 3] = ["index-strategy", "native-tls", "system-certs"];
const PLAIN_INDEX_KEYS: [&str; 4] = ["name", "default", "explicit", "format"];

const VARIABLES: [&str; 7] = [
    "UV_INDEX",
    "UV_DEFAULT_INDEX",
    "UV_EXTRA_INDEX_URL",
    "UV_INSECURE_HOST",
    "UV_NATIVE_TLS",
    "UV_SYSTEM_CERTS",
    "UV_CONFIG_FILE",
];

/// With no index of its own, uv gets pip's: the jail could not connect to its default.
pub(super) fn config(reader: &mut SettingsReader, pip: &Pip) -> Option<ToolConfig> {
    let mut settings = from_variables(reader);
    for file in files(reader) {
        merge(&mut settings, reader.toml(&file).unwrap_or_default());
    }
    let mut kept = without_secrets(reader, &settings);
    if !["index", "index-url", "extra-index-url", "pip"].iter().any(|key| kept.contains_key(*key)) {
        merge(&mut kept, from_pip(pip));
    }
    (!kept.is_empty()).then(|| ToolConfig::Uv(kept.to_string()))
}

/// The most important comes first.
fn files(reader: &mut SettingsReader) -> Vec<PathBuf> {
    let caller = reader.caller;
    if reader.variables(|name| name == "UV_NO_CONFIG").iter().any(|(_, value)| is_true(value)) {
        return Vec::new();
    }
    if let Some(named) = caller.path("UV_CONFIG_FILE") {
        return vec![named];
    }
    let mut system = reader.system_dirs().into_iter().chain(["/etc".into()]).map(|dir| dir.join("uv/uv.toml"));
    let users = caller.dir("XDG_CONFIG_HOME", ".config").join("uv/uv.toml");
    [users].into_iter().chain(system.find(|file| file.is_file())).collect()
}

fn from_variables(reader: &mut SettingsReader) -> Table {
    // The prefix also covers an index's user and password.
    let variables = reader.variables(|name| VARIABLES.contains(&name) || name.starts_with("UV_INDEX_"));
    let get = |name: &str| variables.iter().find(|(found, _)| found == name).map(|(_, value)| value.as_str());
    let words = |name| get(name).into_iter().flat_map(str::split_whitespace);
    let mut indexes: Vec<Table> = words("UV_INDEX").chain(words("UV_EXTRA_INDEX_URL")).map(index_of).collect();
    if let Some(word) = get("UV_DEFAULT_INDEX").or(get("UV_INDEX_URL")) {
        let mut index = index_of(word);
        index.insert("default".into(), true.into());
        indexes.push(index);
    }
    let mut settings = Table::new();
    settings.insert("index".into(), indexes.into());
    settings.insert("allow-insecure-host".into(), words("UV_INSECURE_HOST").collect::<Vec<_>>().into());
    settings.extend(get("UV_INDEX_STRATEGY").map(|value| ("index-strategy".into(), value.into())));
    for (name, key) in [("UV_NATIVE_TLS", "native-tls"), ("UV_SYSTEM_CERTS", "system-certs")] {
        settings.extend(get(name).map(|value| (key.into(), is_true(value).into())));
    }
    settings
}

/// From `URL` or `NAME=URL`.
fn index_of(word: &str) -> Table {
    match word.split_once('=').filter(|(name, _)| !name.contains([':', '/'])) {
        Some((name, url)) => Table::from_iter([("name".into(), name.into()), ("url".into(), url.into())]),
        None => Table::from_iter([("url".into(), word.into())]),
    }
}

fn is_true(value: &str) -> bool {
    ["1", "true", "yes", "on", "y", "t"].contains(&value.to_lowercase().as_str())
}

fn from_pip(pip: &Pip) -> Table {
    let mut settings = Table::new();
    settings.extend(pip.index.clone().map(|index| ("index-url".into(), index.into())));
    insert_list(&mut settings, "extra-index-url", pip.extra_indexes.clone());
    insert_list(&mut settings, "allow-insecure-host", pip.trusted_hosts.clone());
    settings
}

/// As uv does: lists add up, and of a single value the more important one counts.
fn merge(settings: &mut Table, lesser: Table) {
    for (key, value) in lesser {
        match (settings.get_mut(&key), value) {
            (Some(Value::Array(items)), Value::Array(more)) => items.extend(more),
            (Some(Value::Table(table)), Value::Table(more)) => merge(table, more),
            (Some(_), _) => {}
            (None, value) => drop(settings.insert(key, value)),
        }
    }
}

fn without_secrets(reader: &mut SettingsReader, settings: &Table) -> Table {
    let list = |key: &str| settings.get(key).and_then(Value::as_array).into_iter().flatten();
    let mut kept = only(settings, &PLAIN_KEYS);
    let index = settings.get("index-url").and_then(Value::as_str).and_then(|address| reader.index(address));
    kept.extend(index.map(|index| ("index-url".into(), index.into())));
    let extra = list("extra-index-url").filter_map(|address| reader.index(address.as_str()?));
    insert_list(&mut kept, "extra-index-url", extra.collect());
    let insecure = trusted_hosts(list("allow-insecure-host").filter_map(Value::as_str));
    reader.unverified.extend(insecure.clone());
    insert_list(&mut kept, "allow-insecure-host", insecure);

    // One file may have only one default index, and each name only once. The first counts.
    let (mut indexes, mut names, mut has_default) = (Vec::new(), BTreeSet::new(), false);
    for index in list("index").filter_map(Value::as_table) {
        let is_default = index.get("default").and_then(Value::as_bool) == Some(true);
        let is_new = index.get("name").and_then(Value::as_str).is_none_or(|name| names.insert(name));
        if is_new
            && !(is_default && has_default)
            && let Some(url) = index.get("url").and_then(Value::as_str).and_then(|address| reader.index(address))
        {
            has_default |= is_default;
            if let Some(name) = index.get("name").and_then(Value::as_str) {
                add_login_from_variables(reader, name, &url);
            }
            let mut index = only(index, &PLAIN_INDEX_KEYS);
            index.insert("url".into(), url.into());
            indexes.push(index);
        }
    }
    insert_list(&mut kept, "index", indexes);

    let for_pip = settings.get("pip").and_then(Value::as_table).map(|table| without_secrets(reader, table));
    kept.extend(for_pip.filter(|table| !table.is_empty()).map(|table| ("pip".into(), table.into())));
    kept
}

fn add_login_from_variables(reader: &mut SettingsReader, name: &str, address: &str) {
    let name = name.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let get = |part: &str| reader.caller.var(&format!("UV_INDEX_{name}_{part}")).and_then(|value| value.to_str());
    let (user, password) = (get("USERNAME"), get("PASSWORD"));
    if user.or(password).is_some()
        && let Ok(url) = address.parse()
    {
        reader.add_login(&url, &basic(user.unwrap_or_default(), password.unwrap_or_default()));
    }
}

fn only(table: &Table, keys: &[&str]) -> Table {
    let kept = table.iter().filter(|(key, _)| keys.contains(&key.as_str()));
    kept.map(|(key, value)| (key.clone(), value.clone())).collect()
}

fn insert_list(table: &mut Table, key: &str, items: Vec<impl Into<Value>>) {
    if !items.is_empty() {
        table.insert(key.into(), items.into());
    }
}
