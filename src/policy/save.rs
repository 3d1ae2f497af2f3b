//! Stores the flags of a request, and what was approved for always, as the profile of a workspace.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use super::format::Document;
use super::profile_table::ProfileTable;
use super::sources::saved_profile;
use super::{Policy, Request};
use crate::error::{Context, Error, Result, printable};
use crate::rules::Operation;
use crate::rules::symlinks::Resolver;
use crate::sys::mountinfo;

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
        policy.change_saved(self.saved, |profile| profile.add_flags(self, &policy))
    }
}

impl Policy {
    /// Adds an approved host to the workspace's saved profile.
    pub(crate) fn save_host(&self, entry: &str) -> Result<()> {
        self.save_approved(|profile| profile.add_host(entry))
    }

    pub(crate) fn save_path(&self, operation: Operation, path: &Path) -> Result<()> {
        self.save_approved(|profile| profile.add_optional_path(operation, path))
    }

    fn save_approved(&self, change: impl FnOnce(&mut ProfileTable) -> Result<()>) -> Result<()> {
        // It would go to the enclosing jail's private home, and be lost with that.
        if mountinfo::in_jail() {
            return Err(Error::new("no profile can be saved from inside a jail"));
        }
        self.change_saved(true, change).map(drop)
    }

    /// Unless it `keeps` what is saved, `change` starts with nothing.
    fn change_saved(
        &self,
        keeps: bool,
        change: impl FnOnce(&mut ProfileTable) -> Result<()>,
    ) -> Result<Option<PathBuf>> {
        let file = saved_profile(self.workspace(), &self.caller);
        let dir = file.parent().unwrap_or(&file);
        let doing = format!("save {}", file.display());
        std::fs::create_dir_all(dir).cannot(&doing)?;
        let _lock = File::open(dir).and_then(|dir| dir.lock().map(|()| dir)).cannot(&doing)?;
        let mut profile = ProfileTable::default();
        if keeps && file.exists() {
            profile.0 = Document::read(&file, &mut 0)?.parse()?;
        }
        change(&mut profile)?;
        if profile.0.is_empty() {
            if file.exists() {
                std::fs::remove_file(&file).cannot(&doing)?;
            }
            return Ok(None);
        }
        let workspace = printable(&self.workspace().to_string_lossy());
        let text = format!("# The flags for {workspace}. `jail save` rewrites this file.\n{}", profile.0);
        let mut new = tempfile::NamedTempFile::new_in(dir).cannot(&doing)?;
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
