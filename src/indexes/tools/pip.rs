//! pip's settings. They are read here, since a host that has only uv, or makes its pip in a virtual
//! environment, has no pip to ask.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::PathBuf;

use super::reader::{SettingsReader, trusted_hosts};
use crate::policy::ToolConfig;

#[derive(Default)]
pub(super) struct Pip {
    pub index: Option<String>,
    pub extra_indexes: Vec<String>,
    pub trusted_hosts: Vec<String>,
    certificates: Option<String>,
}

pub(super) fn read(reader: &mut SettingsReader) -> Pip {
    let (mut global, mut install) = (BTreeMap::new(), BTreeMap::new());
    for file in files(reader) {
        for (section, key, value) in parse(&reader.file(&file).unwrap_or_default()) {
            match section.as_str() {
                "global" => global.insert(key, value),
                "install" => install.insert(key, value),
                _ => None,
            };
        }
    }
    let variables = reader.variables(|name| name.starts_with("PIP_"));
    let variables = variables.into_iter().map(|(name, value)| (normal(name.trim_start_matches("PIP_")), value));
    let all = global.into_iter().chain(install).chain(variables);
    let values: BTreeMap<String, String> = all.filter(|(_, value)| !value.trim().is_empty()).collect();
    let words = |key| values.get(key).into_iter().flat_map(|value| value.split_whitespace());
    reader.trust(values.get("cert").map(|path| path.trim()));
    reader.unverified.extend(trusted_hosts(words("trusted-host")));
    Pip {
        index: values.get("index-url").and_then(|address| reader.index(address.trim())),
        extra_indexes: words("extra-index-url").filter_map(|address| reader.index(address)).collect(),
        trusted_hosts: trusted_hosts(words("trusted-host")),
        certificates: values.get("cert").map(|path| path.trim().to_owned()).filter(|path| !path.contains('\n')),
    }
}

/// Each one overrides those before it.
fn files(reader: &SettingsReader) -> Vec<PathBuf> {
    let caller = reader.caller;
    let named = caller.path("PIP_CONFIG_FILE");
    if named.as_deref() == Some("/dev/null".as_ref()) {
        return Vec::new();
    }
    let mut files: Vec<PathBuf> = reader.system_dirs().iter().map(|dir| dir.join("pip/pip.conf")).collect();
    files.push("/etc/pip.conf".into());
    if !named.as_ref().is_some_and(|file| file.exists()) {
        files.push(caller.home.join(".pip/pip.conf"));
        files.push(caller.dir("XDG_CONFIG_HOME", ".config").join("pip/pip.conf"));
    }
    let environment = caller.path("VIRTUAL_ENV").or_else(|| caller.path("CONDA_PREFIX"));
    files.extend(environment.map(|prefix| prefix.join("pip.conf")));
    files.extend(named);
    files
}

/// The section, key and value of each setting, as Python's `configparser` reads them.
fn parse(text: &str) -> Vec<(String, String, String)> {
    let mut settings: Vec<(String, String, String)> = Vec::new();
    // A line that is indented further than the last key goes on with its value.
    let (mut section, mut key_indent) = ("", None);
    for line in text.lines() {
        let (content, indent) = (line.trim(), line.len() - line.trim_start().len());
        if content.is_empty() || content.starts_with(['#', ';']) {
            continue;
        }
        if key_indent.is_some_and(|key| indent > key)
            && let Some((.., value)) = settings.last_mut()
        {
            let _ = write!(value, "\n{content}");
        } else if let Some((name, _)) = content.strip_prefix('[').and_then(|rest| rest.rsplit_once(']')) {
            (section, key_indent) = (name, None);
        } else if let Some((key, value)) = content.split_once(['=', ':']) {
            settings.push((section.to_owned(), normal(key), value.trim().to_owned()));
            key_indent = Some(indent);
        }
    }
    settings
}

fn normal(key: &str) -> String {
    key.trim().trim_start_matches("--").to_lowercase().replace('_', "-")
}

impl Pip {
    pub fn config(&self) -> Option<ToolConfig> {
        let mut lines = String::new();
        for (key, value) in [
            ("index-url", self.index.clone().unwrap_or_default()),
            ("extra-index-url", self.extra_indexes.join(" ")),
            ("trusted-host", self.trusted_hosts.join(" ")),
            ("cert", self.certificates.clone().unwrap_or_default()),
        ] {
            if !value.is_empty() {
                let _ = writeln!(lines, "{key} = {value}");
            }
        }
        (!lines.is_empty()).then(|| ToolConfig::Pip(format!("[global]\n{lines}")))
    }
}
