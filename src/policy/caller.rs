//! The process that asks for a jail: its environment, directory and home.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use crate::error::{Context, Result};
use crate::sys::users::{self, User};

/// Who asks for a policy, and from where. It is a snapshot, so a policy does not change with the process.
#[derive(Debug, Clone)]
pub struct Caller {
    pub(crate) env: BTreeMap<OsString, OsString>,
    pub(crate) cwd: PathBuf,
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    /// The entry in the user database, if there is one.
    pub(crate) user: Option<User>,
    /// What `~` stands for.
    pub(crate) home: PathBuf,
    system_config_dir: PathBuf,
}

/// The home of a caller who has none.
const FALLBACK_HOME: &str = "/run/home";

impl Caller {
    /// This process.
    pub fn current() -> Result<Self> {
        let cwd = std::env::current_dir().cannot("find the current directory")?;
        let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        Ok(Self::resolved(std::env::vars_os().collect(), cwd, uid, gid))
    }

    /// A caller with these variables and ids, whose current directory is `dir`.
    pub fn new(env: BTreeMap<OsString, OsString>, dir: &Path, uid: u32, gid: u32) -> Result<Self> {
        Ok(Self::resolved(env, dir.canonicalize().cannot(format_args!("find {}", dir.display()))?, uid, gid))
    }

    /// Reads the system's `site.toml` and `profiles/` from the absolute `dir`, in place of `/etc/jail`.
    #[must_use]
    pub fn with_system_config_dir(self, dir: impl Into<PathBuf>) -> Self {
        Self { system_config_dir: dir.into(), ..self }
    }

    fn resolved(env: BTreeMap<OsString, OsString>, cwd: PathBuf, uid: u32, gid: u32) -> Self {
        let user = users::by_uid(uid);
        let named = env.get(OsStr::new("HOME")).map(Path::new).filter(|home| home.is_absolute());
        let home = named.into_iter().chain(user.as_ref().map(|user| &*user.home)).find(|home| home.parent().is_some());
        let home = home.unwrap_or(FALLBACK_HOME.as_ref()).components().collect();
        Self { env, cwd, uid, gid, user, home, system_config_dir: "/etc/jail".into() }
    }

    /// Its home in the user database, and what `~` stands for.
    pub(crate) fn homes(&self) -> impl Iterator<Item = &Path> {
        self.user.iter().map(|user| &*user.home).chain([&*self.home])
    }

    pub(crate) fn var(&self, name: &str) -> Option<&OsStr> {
        self.env.get(OsStr::new(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    /// The variable's value, if it is an absolute path.
    pub(crate) fn path(&self, name: &str) -> Option<PathBuf> {
        self.var(name).map(PathBuf::from).filter(|path| path.is_absolute())
    }

    /// Where a tool keeps its files: as `variable` says, else at `usual` in the home.
    pub(crate) fn dir(&self, variable: &str, usual: &str) -> PathBuf {
        self.path(variable).unwrap_or_else(|| self.home.join(usual))
    }

    pub(crate) fn config_dir(&self) -> PathBuf {
        self.dir("XDG_CONFIG_HOME", ".config").join("jail")
    }

    /// The directories that hold a site file and `profiles/`, the user's first.
    pub(crate) fn config_dirs(&self) -> Vec<PathBuf> {
        let mut dirs = vec![self.config_dir(), self.home.join(".config/jail")];
        dirs.dedup();
        dirs.push(self.system_config_dir.clone());
        dirs
    }

    pub(crate) fn cache_dir(&self) -> PathBuf {
        self.dir("XDG_CACHE_HOME", ".cache").join("jail")
    }

    /// What `jail` keeps from one jail to the next.
    pub(crate) fn state_dir(&self) -> PathBuf {
        self.dir("XDG_STATE_HOME", ".local/state").join("jail")
    }

    /// The absolute directories of `PATH`.
    pub(crate) fn search_path(&self) -> impl Iterator<Item = PathBuf> {
        std::env::split_paths(self.var("PATH").unwrap_or_default()).filter(|dir| dir.is_absolute())
    }

    pub(crate) fn has_proxy(&self) -> bool {
        self.var("HTTPS_PROXY").or(self.var("https_proxy")).is_some()
    }
}
