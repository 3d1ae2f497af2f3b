//! Writes the flags of a request as a profile.

use std::ffi::OsStr;
use std::path::Path;

use toml::{Table, Value};

use super::format::Document;
use super::secrets::split_flag;
use super::sources::is_profile_file;
use super::{AskFor, Policy, Request};
use crate::error::{Error, Result};
use crate::rules::Operation;

impl Request {
    /// One profile that says what this request does, which gave `policy`. It holds the content of the files that
    /// `--profile` names, so it can take their place.
    pub(crate) fn to_profile(&self, policy: &Policy) -> Result<Table> {
        let mut whole = ProfileTable::default();
        for profile in &self.profiles {
            if is_profile_file(&profile.to_string_lossy()) {
                whole.add_file(&policy.absolute(profile)?)?;
            } else {
                append(&mut whole.0, "extends", text(profile.as_os_str())?.into());
            }
        }
        whole.add_flags(&Self { profiles: Vec::new(), ..self.clone() }, policy)?;
        Ok(whole.0)
    }
}

#[derive(Default)]
pub(super) struct ProfileTable(pub Table);

impl ProfileTable {
    pub fn add_flags(&mut self, request: &Request, policy: &Policy) -> Result<()> {
        for profile in &request.profiles {
            let is_file = is_profile_file(&profile.to_string_lossy());
            let profile = if is_file { policy.absolute(profile)? } else { profile.clone() };
            append(&mut self.0, "extends", text(profile.as_os_str())?.into());
        }
        let paths = [
            ("read", &request.read),
            ("write", &request.write),
            ("protect", &request.protect),
            ("deny", &request.deny),
            ("except", &request.except),
            ("empty", &request.empty),
        ];
        for (key, paths) in paths {
            for path in paths {
                let path = text(path.as_os_str())?;
                let matches_anywhere = path.starts_with("**/") || path.contains('*') && !path.contains('/');
                if policy.caller.cwd != policy.workspace() && !matches_anywhere && !path.starts_with(['/', '~', ':']) {
                    return Err(Error::new(format_args!("`{path}` would start at the workspace in a profile"))
                        .with_fix("run this in the workspace"));
                }
                append(self.table("files")?, key, path.into());
            }
        }
        for host in &request.allow_hosts {
            self.add_host(host)?;
        }
        for flag in &request.secrets {
            let (name, host) = split_flag(flag)?;
            append(table(self.table("secrets")?, name)?, "hosts", host.into());
        }
        for port in &request.publish {
            append(self.table("network")?, "publish", port.to_string().into());
        }
        for (kind, key) in [(AskFor::Hosts, "hosts"), (AskFor::Paths, "paths")] {
            if request.ask.contains(&kind) {
                self.table("ask")?.insert(key.into(), true.into());
            }
        }
        if let Some(mode) = request.unix_sockets {
            let mode = Value::try_from(mode).map_err(Error::new)?;
            self.table("network")?.insert("unixSockets".into(), mode);
        }
        for variable in &request.env {
            self.add_variable(variable.to_str().ok_or_else(|| Error::new("--env: a profile holds only UTF-8"))?)?;
        }
        let limits = &request.limits;
        for (key, value) in [
            ("memory", limits.memory.map(|size| size.to_string())),
            ("cpu", limits.cpu.map(|percent| percent.to_string())),
            ("tasks", limits.tasks.map(|count| count.to_string())),
            ("disk", limits.disk.map(|size| size.to_string())),
            ("timeout", limits.timeout.map(|span| span.to_string())),
        ] {
            if let Some(value) = value {
                self.table("limits")?.insert(key.into(), value.into());
            }
        }
        Ok(())
    }

    pub fn add_host(&mut self, entry: &str) -> Result<()> {
        append(self.table("network")?, "allow", entry.into());
        Ok(())
    }

    /// Adds an absolute `path` that may go missing. It replaces such entries beneath it that give no more.
    pub fn add_optional_path(&mut self, operation: Operation, path: &Path) -> Result<()> {
        let written = text(path.as_os_str())?;
        if written.contains('*') || written.trim_ascii() != written {
            return Err(Error::new(format_args!("a profile cannot name `{written}`")));
        }
        let is_beneath = |entry: &Value| {
            let named = entry.get("path").and_then(Value::as_str);
            entry.get("optional") == Some(&true.into()) && named.is_some_and(|named| Path::new(named).starts_with(path))
        };
        let files = self.table("files")?;
        for narrower in [Operation::Read, operation] {
            if let Some(Value::Array(entries)) = files.get_mut(&narrower.to_string()) {
                entries.retain(|entry| !is_beneath(entry));
            }
        }
        // A jail that is once granted its directory could put a link in its place.
        let entry = toml::toml! { path = written
            optional = true
            followLinks = false
        };
        append(files, &operation.to_string(), entry.into());
        Ok(())
    }

    fn add_file(&mut self, file: &Path) -> Result<()> {
        let mut content: Table = Document::read(file, &mut 0)?.parse()?;
        content.remove("$schema");
        for name in content.get_mut("extends").and_then(Value::as_array_mut).into_iter().flatten() {
            if let Some(relative) = name.as_str().filter(|name| is_profile_file(name) && !name.starts_with('~')) {
                *name = text(file.with_file_name(relative).as_os_str())?.into();
            }
        }
        merge(&mut self.0, content)
    }

    fn add_variable(&mut self, variable: &str) -> Result<()> {
        let env = self.table("env")?;
        if let Some((name, value)) = variable.split_once('=') {
            table(env, "set")?.insert(name.into(), value.into());
            return Ok(());
        }
        if let Some(Value::Table(set)) = env.get_mut("set") {
            set.remove(variable);
        }
        append(env, "pass", variable.into());
        Ok(())
    }

    fn table(&mut self, key: &str) -> Result<&mut Table> {
        table(&mut self.0, key)
    }
}

/// Lists add up, and of a single value the later counts.
fn merge(whole: &mut Table, added: Table) -> Result<()> {
    for (key, value) in added {
        match value {
            // A secret's source is one value.
            Value::Table(_) if key == "from" => drop(whole.insert(key, value)),
            Value::Table(inner) => merge(table(whole, &key)?, inner)?,
            Value::Array(items) if !items.is_empty() => items.into_iter().for_each(|item| append(whole, &key, item)),
            Value::Array(_) if whole.contains_key(&key) => {}
            value => drop(whole.insert(key, value)),
        }
    }
    Ok(())
}

fn table<'a>(parent: &'a mut Table, key: &str) -> Result<&'a mut Table> {
    let value = parent.entry(key).or_insert_with(|| Table::new().into());
    value.as_table_mut().ok_or_else(|| Error::new(format_args!("`{key}` in the profile is not a table")))
}

/// An item that is there already moves to the end, since the order can matter.
fn append(table: &mut Table, key: &str, item: Value) {
    if let Value::Array(items) = table.entry(key).or_insert_with(|| Value::Array(Vec::new())) {
        items.retain(|earlier| *earlier != item);
        items.push(item);
    }
}

fn text(word: &OsStr) -> Result<&str> {
    word.to_str().ok_or_else(|| Error::new(format_args!("{}: a profile holds only UTF-8", word.display())))
}
