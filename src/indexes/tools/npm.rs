//! npm's settings, which pnpm and Yarn 1 read too.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use url::{Position, Url};

use super::reader::{SettingsReader, basic};
use crate::indexes::public::is_named_after;
use crate::policy::{Caller, Index, ToolConfig};

const PREFIX: &str = "npm_config_";

pub(super) fn config(reader: &mut SettingsReader) -> Option<ToolConfig> {
    let caller = reader.caller;
    let variables = reader.variables(|name| name.to_lowercase().starts_with(PREFIX));
    let key = |name: &str| match name.get(PREFIX.len()..).unwrap_or_default() {
        of_registry if of_registry.starts_with("//") => of_registry.to_owned(),
        key => key.to_lowercase().replace('_', "-"),
    };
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
    for (key, value) in &values {
        let value = match key.as_str() {
            "cafile" => Some(value.clone()).filter(|path| path.starts_with('/')),
            key if key == "registry" || is_scopes_registry(key) => reader.index(value),
            _ => None,
        };
        if let Some(value) = value {
            let _ = writeln!(lines, "{key}={}", serde_json::Value::from(value));
        }
    }
    reader.trust(values.get("cafile").map(String::as_str));
    add_logins(reader, &values);
    (!lines.is_empty()).then_some(ToolConfig::Npm(lines))
}

/// A login's key is a registry's address with no scheme, or that of a directory above it.
fn add_logins(reader: &mut SettingsReader, values: &BTreeMap<String, String>) {
    let mut registries = reader.addresses.clone();
    if !values.contains_key("registry") {
        let hosts = values.keys().filter_map(|key| key.strip_prefix("//")?.split('/').next());
        let public = hosts.filter(|host| is_named_after(host, Index::Npm));
        registries.extend(public.filter_map(|host| format!("https://{host}/").parse::<Url>().ok()));
    }
    for registry in registries {
        let server = &registry[Position::BeforeHost..Position::AfterPort];
        let mut dirs = Path::new(registry.path()).ancestors().map(|dir| dir.to_string_lossy());
        let authorization = dirs.find_map(|dir| {
            let address = format!("//{server}{}", dir.trim_end_matches('/'));
            login_at(values, &format!("{address}/")).or_else(|| login_at(values, &address))
        });
        if let Some(authorization) = authorization {
            reader.add_login(&registry, &authorization);
        }
    }
}

fn login_at(values: &BTreeMap<String, String>, address: &str) -> Option<String> {
    let get = |key: &str| values.get(&format!("{address}:{key}")).filter(|value| !value.is_empty());
    if let Some(token) = get("_authToken") {
        return Some(format!("Bearer {token}"));
    }
    if let Some(encoded) = get("_auth") {
        return Some(format!("Basic {encoded}"));
    }
    let password = String::from_utf8(BASE64_STANDARD.decode(get("_password")?).ok()?).ok()?;
    Some(basic(get("username")?, &password))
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
