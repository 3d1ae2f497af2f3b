//! Go's module proxy and checksum database.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::reader::SettingsReader;
use crate::policy::ToolConfig;
use crate::util::text::has_login;

const KEYS: [&str; 6] = ["GOPROXY", "GOSUMDB", "GONOSUMDB", "GONOPROXY", "GOPRIVATE", "GOINSECURE"];

pub(super) fn config(reader: &mut SettingsReader) -> Option<ToolConfig> {
    let file =
        reader.caller.path("GOENV").unwrap_or_else(|| reader.caller.dir("XDG_CONFIG_HOME", ".config").join("go/env"));
    let text = reader.file(&file).unwrap_or_default();
    let written = text.lines().filter_map(|line| line.split_once('=')).filter(|(key, _)| KEYS.contains(key));
    let mut values: BTreeMap<String, String> = written.map(|(key, value)| (key.into(), value.trim().into())).collect();
    values.extend(reader.variables(|name| KEYS.contains(&name)));

    let mut lines = String::new();
    for (key, mut value) in values {
        if key == "GOPROXY" {
            value = value.split_inclusive([',', '|']).map(|entry| proxy(reader, entry)).collect();
        }
        if !has_login(&value) && !value.contains(char::is_control) {
            let _ = writeln!(lines, "{key}={value}");
        }
    }
    (!lines.is_empty()).then_some(ToolConfig::Go(lines))
}

/// One entry of the list, with the sign after it, which says when the next is tried.
fn proxy(reader: &mut SettingsReader, entry: &str) -> String {
    let address = entry.trim_end_matches([',', '|']);
    let clean = match address.trim() {
        word @ ("" | "direct" | "off") => Some(word.to_owned()),
        address if address.contains("://") => reader.index(address),
        host => reader.index(&format!("https://{host}")),
    };
    format!("{}{}", clean.as_deref().unwrap_or("off"), &entry[address.len()..])
}
