//! npm's settings, which pnpm and Yarn 1 read too.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::PathBuf;

use super::reader::SettingsReader;
use crate::policy::{Caller, ToolConfig};

const PREFIX: &str = "npm_config_";

pub(super) fn config(reader: &mut SettingsReader) -> Option<ToolConfig> {
    let caller = reader.caller;
    let variables = reader.variables(|name| name.to_lowercase().starts_with(PREFIX));
    let key = |name: &str| name.to_lowercase().trim_start_matches(PREFIX).replace('_', "-");
    let variables: BTreeMap<String, String> = variables.into_iter().map(|(name, value)| (key(&name), value)).collect();
    let named = |key: &str| variables.get(key).map(PathBuf::from).filter(|path| path.is_absolute());
    let node = caller.search_path().find_map(|bin| bin.join("node").canonicalize().ok());
    let beside_node = node.and_then(|node| Some(node.parent()?.with_file_name("etc/npmrc")));
    let users = named("userconfig").unwrap_or_else(|| caller.home.join(".npmrc"));

    let mut values = BTreeMap::new();
    for file in [Some("/etc/npmrc".into()), named("globalconfig").or(beside_node), Some(users)].into_iter().flatten() {
        let text = reader.file(&file).unwrap_or_default();
        // What follows a section's header is no setting of npm's.
        let lines = text.lines().map(str::trim).take_while(|line| !line.starts_with('['));
        for (key, value) in lines.filter_map(|line| line.split_once('=')) {
            values.insert(unquote(key).to_owned(), expand(unquote(value), caller));
        }
    }
    values.extend(variables);

    let mut lines = String::new();
    for (key, value) in values {
        let value = match key.as_str() {
            "cafile" => Some(value).filter(|path| path.starts_with('/')),
            key if key == "registry" || is_scopes_registry(key) => reader.index(&value),
            _ => None,
        };
        if let Some(value) = value {
            let _ = writeln!(lines, "{key}={}", serde_json::Value::from(value));
        }
    }
    (!lines.is_empty()).then_some(ToolConfig::Npm(lines))
}

fn is_scopes_registry(key: &str) -> bool {
    let scope = key.strip_prefix('@').and_then(|rest| rest.strip_suffix(":registry"));
    scope.is_some_and(|scope| scope.chars().all(|c| c.is_ascii_alphanumeric() || "-_.~".contains(c)))
}

/// Outside quotes, a comment may follow.
fn unquote(text: &str) -> &str {
    let text = text.trim();
    let quoted = ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote));
    quoted.unwrap_or_else(|| text.split([';', '#']).next().unwrap_or_default().trim())
}

/// Replaces each `${NAME}` and `${NAME?}`.
fn expand(mut text: &str, caller: &Caller) -> String {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${")
        && let Some((name, after)) = rest.split_once('}')
    {
        expanded += before;
        expanded += &caller.var(name.trim_end_matches('?')).unwrap_or_default().to_string_lossy();
        text = after;
    }
    expanded + text
}
