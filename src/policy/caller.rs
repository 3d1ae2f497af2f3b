//! The process that asks for a jail: its environment, directory and home.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use crate::error::{Context, Result};
use crate::sys::users::{self, User};

/// A snapshot, so that a policy does not change with the process.
#[derive(Debug)]
pub(crate) struct Caller {
    pub env: BTreeMap<OsString, OsString>,
    pub cwd: PathBuf,
    pub uid: u32,
    pub gid: u32,
    /// The entry in the user database, if there is one.
    pub user: Option<User>,
    /// What `~` stands for.
    pub home: PathBuf,
}

/// The home of a caller who has none.
const SPARE_HOME: &str = "/run/home";

impl Caller {
    pub fn current() -> Result<Self> {
        let uid = rustix::process::geteuid().as_raw();
        let mut caller = Self {
            env: std::env::vars_os().collect(),
            cwd: std::env::current_dir().cannot("find the current directory")?,
            uid,
            gid: rustix::process::getegid().as_raw(),
            user: users::by_uid(uid),
            home: SPARE_HOME.into(),
        };
        let listed = caller.user.as_ref().map(|user| user.home.clone());
        if let Some(home) = caller.path("HOME").into_iter().chain(listed).find(|home| home.parent().is_some()) {
            caller.home = home.components().collect();
        }
        Ok(caller)
    }

    pub fn var(&self, name: &str) -> Option<&OsStr> {
        self.env.get(OsStr::new(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    /// The variable's value, if it is an absolute path.
    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.var(name).map(PathBuf::from).filter(|path| path.is_absolute())
    }

    /// Where a tool keeps its files: as `variable` says, else at `usual` in the home.
    pub fn dir(&self, variable: &str, usual: &str) -> PathBuf {
        self.path(variable).unwrap_or_else(|| self.home.join(usual))
    }

    /// The directories that hold a site file and `profiles/`, the user's first.
    pub fn config_dirs(&self) -> Vec<PathBuf> {
        let mut dirs = vec![self.dir("XDG_CONFIG_HOME", ".config").join("jail"), self.home.join(".config/jail")];
        dirs.dedup();
        dirs.push("/etc/jail".into());
        dirs
    }

    /// What `jail` keeps from one jail to the next.
    pub fn state_dir(&self) -> PathBuf {
        self.dir("XDG_STATE_HOME", ".local/state").join("jail")
    }

    /// The absolute directories of `PATH`.
    pub fn search_path(&self) -> impl Iterator<Item = PathBuf> {
        std::env::split_paths(self.var("PATH").unwrap_or_default()).filter(|dir| dir.is_absolute())
    }

    /// `path` with the home written as `~`.
    pub fn abbreviate(&self, path: &Path) -> PathBuf {
        match path.strip_prefix(&self.home) {
            Ok(rest) => Path::new("~").iter().chain(rest).collect(),
            Err(_) => path.to_owned(),
        }
    }
}
