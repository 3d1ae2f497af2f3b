//! Finds and reads the site files and the profiles, each after those that it extends.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::caller::Caller;
use super::files::expand;
use super::format::{Document, Key, Limits, Profile, Site};
use super::request::Request;
use crate::error::{Context, Error, Result, unknown};
use crate::util::digest::digest;
use crate::util::dir::children;
use crate::util::small_file::is_missing;

macro_rules! built_in {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../profiles/", $name, ".toml")))),*]
    };
}

const BUILT_IN: &[(&str, &str)] = built_in![
    "command", "office", "hardened", "python", "node", "rust", "go", "java", "browser", "service", "claude", "codex"
];

/// Where a jail finds the site file of the jail around it: the first, unless it has the host's `/etc` and that lacks it.
pub(super) const SITE_FILES: [&str; 2] = ["/etc/jail/site.toml", "/run/jail/site.toml"];

/// How many profiles deep `extends` may go.
const MAX_DEPTH: usize = 32;

/// The documents of one policy, in the order in which they merge.
#[derive(Default)]
pub(crate) struct Sources {
    pub sites: Vec<(Arc<Document>, Site)>,
    pub profiles: Vec<(Arc<Document>, Profile)>,
    bytes: u64,
}

impl Sources {
    /// The site files that always apply, and nothing else.
    pub fn usual_sites(caller: &Caller) -> Result<Self> {
        let mut sources = Self::default();
        let usual = caller.config_dirs().into_iter().rev().map(|dir| dir.join("site.toml"));
        for site in usual.chain([SITE_FILES[1].into()]) {
            if is_present(&site, caller)? {
                sources.add_site(&site)?;
            }
        }
        Ok(sources)
    }

    pub fn read(request: &Request, workspace: Option<&Path>, caller: &Caller) -> Result<Self> {
        let mut sources = Self::usual_sites(caller)?;
        for site in &request.sites {
            sources.add_site(&expand::absolute(site, &caller.cwd, caller)?)?;
        }
        let mut profiles = vec![PathBuf::from("command")];
        if request.saved {
            profiles.extend(stored_profile("default", caller)?);
            if let Some(workspace) = workspace {
                let file = saved_profile(workspace, caller);
                if is_present(&file, caller)? {
                    profiles.push(file);
                }
            }
        }
        for profile in profiles.iter().chain(&request.profiles) {
            let document = sources.find(profile, &caller.cwd, caller)?;
            sources.add_profile(document, caller, &mut Vec::new())?;
        }
        Ok(sources)
    }

    /// The files that the policy was read from.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let sites = self.sites.iter().map(|(document, _)| document);
        sites.chain(self.profiles.iter().map(|(document, _)| document)).filter_map(|document| document.path.as_deref())
    }

    /// The lowest of each limit that a site sets.
    pub fn ceilings(&self) -> Limits {
        let all = || self.sites.iter().map(|(_, site)| &site.limits);
        Limits {
            memory: all().filter_map(|limits| limits.memory).min(),
            cpu: all().filter_map(|limits| limits.cpu).min(),
            tasks: all().filter_map(|limits| limits.tasks).min(),
            disk: all().filter_map(|limits| limits.disk).min(),
            timeout: all().filter_map(|limits| limits.timeout).min(),
        }
    }

    pub fn has_built_in(&self, name: &str) -> bool {
        self.profiles.iter().any(|(document, _)| document.built_in == Some(name))
    }

    fn add_site(&mut self, path: &Path) -> Result<()> {
        let document = Document::read(path, &mut self.bytes)?;
        let site = document.parse()?;
        self.sites.push((Arc::new(document), site));
        Ok(())
    }

    /// `chain` holds the profiles that led here. A profile merges once, where it first appears.
    fn add_profile(&mut self, document: Document, caller: &Caller, chain: &mut Vec<PathBuf>) -> Result<()> {
        let identity = identify(&document);
        if self.profiles.iter().any(|(merged, _)| identify(merged) == identity) {
            return Ok(());
        }
        let profile: Profile = document.parse()?;
        let document = Arc::new(document);
        let dir = document.path.as_deref().and_then(Path::parent).unwrap_or(&caller.cwd);
        chain.push(identity);
        for (index, name) in profile.extends.iter().enumerate() {
            let annotate = |error: Error| error.at(Key::item(&document, "extends", index));
            let base = self.find(Path::new(name), dir, caller).map_err(annotate)?;
            if chain.contains(&identify(&base)) {
                let names: Vec<String> = chain.iter().map(|name| name.display().to_string()).collect();
                let cause = format!("the profiles extend each other in a cycle: {} -> {name}", names.join(" -> "));
                return Err(annotate(Error::new(cause).with_fix("remove one of these `extends`")));
            }
            if chain.len() == MAX_DEPTH {
                return Err(annotate(Error::new(format_args!("`extends` goes more than {MAX_DEPTH} profiles deep"))));
            }
            self.add_profile(base, caller, chain)?;
        }
        chain.pop();
        self.profiles.push((document, profile));
        Ok(())
    }

    /// A file relative to `dir` if `profile` names one, else a built-in or a stored profile.
    fn find(&mut self, profile: &Path, dir: &Path, caller: &Caller) -> Result<Document> {
        let name = profile.to_string_lossy();
        if is_profile_file(&name) {
            return Document::read(&expand::absolute(profile, dir, caller)?, &mut self.bytes);
        }
        if let Some((name, text)) = BUILT_IN.iter().find(|(built_in, _)| *built_in == name) {
            return Ok(Document::built_in(name, text));
        }
        if let Some(file) = stored_profile(&name, caller)? {
            return Document::read(&file, &mut self.bytes);
        }
        let dirs = profile_dirs(caller);
        let stored = dirs.iter().flat_map(|dir| children(dir));
        let stored: Vec<String> = stored.filter_map(|file| Some(file.file_stem()?.to_str()?.into())).collect();
        Err(unknown("profile", &name, BUILT_IN.iter().map(|(name, _)| *name).chain(stored.iter().map(String::as_str))))
    }
}

fn profile_dirs(caller: &Caller) -> Vec<PathBuf> {
    caller.config_dirs().iter().map(|dir| dir.join("profiles")).collect()
}

fn stored_profile(name: &str, caller: &Caller) -> Result<Option<PathBuf>> {
    for dir in profile_dirs(caller) {
        for format in ["toml", "json"] {
            let file = dir.join(format!("{name}.{format}"));
            if is_present(&file, caller)? {
                return Ok(Some(file));
            }
        }
    }
    Ok(None)
}

/// The file that holds the saved flags of `workspace`.
pub(super) fn saved_profile(workspace: &Path, caller: &Caller) -> PathBuf {
    caller.config_dir().join(format!("workspaces/{}.toml", digest(workspace.as_os_str().as_encoded_bytes(), 16)))
}

/// A profile with a slash or a format's extension is a file. Any other is a name.
pub(crate) fn is_profile_file(profile: &str) -> bool {
    let lower = profile.to_lowercase();
    lower.contains('/') || lower.ends_with(".toml") || lower.ends_with(".json")
}

/// What tells two profiles apart, however each was named.
fn identify(document: &Document) -> PathBuf {
    match &document.path {
        Some(path) => path.canonicalize().unwrap_or_else(|_| path.clone()),
        None => PathBuf::from(&document.name),
    }
}

/// A file that may be there but cannot be seen is an error, or its rules would go in silence.
/// The exception is a `HOME` that is closed to the caller, as `su` without a login leaves it.
fn is_present(path: &Path, caller: &Caller) -> Result<bool> {
    match path.symlink_metadata() {
        Ok(_) => Ok(true),
        Err(error) if is_missing(&error) => Ok(false),
        Err(_) if path.starts_with(&caller.home) && caller.home.join(".").metadata().is_err() => Ok(false),
        Err(error) => Err(error).cannot(format_args!("read {}", path.display())),
    }
}
