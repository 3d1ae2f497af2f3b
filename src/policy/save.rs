//! Stores the flags of a request as the profile of its workspace.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use toml::{Table, Value};

use super::format::Document;
use super::sources::{is_profile_file, saved_profile};
use super::{Policy, Request};
use crate::error::{Context, Error, Result, printable};
use crate::rules::symlinks::Resolver;

impl Request {
    /// Adds these flags to those that are saved for the workspace, or without [`saved`](Self::saved) replaces those.
    ///
    /// Returns the profile that holds them, unless nothing is saved now.
    pub fn save(&self) -> Result<Option<PathBuf>> {
        for (is_given, flag) in [(!self.sites.is_empty(), "--site"), (self.user.is_some(), "--user")] {
            if is_given {
                return Err(Error::new(format_args!("a profile cannot hold {flag}")).with_fix("give it at each start"));
            }
        }
        let policy = Policy::load(self)?;
        policy.rules()?;
        refuse_writable_profiles(&policy)?;

        let (dir, file) = saved_profile(policy.workspace(), &policy.caller);
        let doing = format!("save {}", file.display());
        std::fs::create_dir_all(&dir).cannot(&doing)?;
        let _lock = File::open(&dir).and_then(|dir| dir.lock().map(|()| dir)).cannot(&doing)?;
        let mut profile = SavedProfile::default();
        if self.saved && file.exists() {
            profile.0 = Document::read(&file, &mut 0)?.parse()?;
        }
        profile.add_flags(self, &policy)?;
        if profile.0.is_empty() {
            if file.exists() {
                std::fs::remove_file(&file).cannot(&doing)?;
            }
            return Ok(None);
        }
        let workspace = printable(&policy.workspace().to_string_lossy());
        let text = format!("# The flags for {workspace}. `jail save` rewrites this file.\n{}", profile.0);
        let mut new = tempfile::NamedTempFile::new_in(&dir).cannot(&doing)?;
        new.write_all(text.as_bytes()).and_then(|()| new.as_file().sync_all()).cannot(&doing)?;
        new.persist(&file).map_err(|failure| failure.error).cannot(&doing)?;
        Ok(Some(file))
    }
}

/// Later jails would obey such a file unasked.
fn refuse_writable_profiles(policy: &Policy) -> Result<()> {
    let config_dirs = policy.caller.config_dirs();
    let real = |path: &Path| Resolver::default().resolve(path).path;
    for file in &policy.files.policy_files {
        let is_config = config_dirs.iter().any(|dir| file.starts_with(dir) && real(file).starts_with(real(dir)));
        if !is_config && policy.could_control(file) {
            return Err(Error::new(format_args!("{} lies where a jail can write", file.display()))
                .with_fix("move it to ~/.config/jail/profiles, and give its name"));
        }
    }
    Ok(())
}

#[derive(Default)]
struct SavedProfile(Table);

impl SavedProfile {
    fn add_flags(&mut self, request: &Request, policy: &Policy) -> Result<()> {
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
        ];
        for (key, paths) in paths {
            for path in paths {
                let path = text(path.as_os_str())?;
                if policy.caller.cwd != policy.workspace() && !path.starts_with(['/', '~', ':']) {
                    return Err(Error::new(format_args!("`{path}` would start at the workspace once it is saved"))
                        .with_fix("run `jail save` in the workspace"));
                }
                append(self.table("files")?, key, path.into());
            }
        }
        for host in &request.allow_hosts {
            append(self.table("network")?, "allow", host.as_str().into());
        }
        for port in &request.publish {
            append(self.table("network")?, "publish", port.to_string().into());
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

fn table<'a>(parent: &'a mut Table, key: &str) -> Result<&'a mut Table> {
    let value = parent.entry(key).or_insert_with(|| Table::new().into());
    value.as_table_mut().ok_or_else(|| Error::new(format_args!("`{key}` in the saved profile is not a table")))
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
