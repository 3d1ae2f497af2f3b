//! What makes the host's git run a program, and so what a jail may not change in a repository.

mod checkouts;
mod content;
mod control;
mod keys;
pub(crate) mod programs;
mod repository;
mod settings;
pub(crate) mod syntax;

use std::path::{Path, PathBuf};

use rustix::fs::StatVfsMountFlags;

use super::symlinks::Resolver;
use crate::policy::Caller;
use crate::rules::{Layer, Origin};
pub(crate) use checkouts::{check_moved_checkout, check_new_repository};
pub(crate) use content::check_content;
pub(crate) use control::{
    Control, ControlKind, completes_git_dir, depends_on_layout, enclosing_git_dir, has_completed_git_dir,
    holds_commondir, is_git_dir, is_marker, may_be_control,
};
pub(crate) use programs::Programs;
pub(crate) use repository::{Repository, named_path};
pub(crate) use settings::{MAX_TOTAL_LEN, Settings, path as expand};

pub(crate) const RUN_BY_GIT: Origin = Origin::named(Layer::Baseline, "the host's git runs what it says");

/// What the rules on repositories need to know of the caller and the workspace.
#[derive(Debug, Default)]
pub(crate) struct GitContext {
    pub workspace: PathBuf,
    /// The shared git directory of the repository that the workspace lies in.
    pub common_dir: Option<PathBuf>,
    pub(crate) home: PathBuf,
    /// The system's and the user's settings.
    pub(crate) global: Settings,
}

impl GitContext {
    /// Whether the resolved `path` is a config file of `repository`'s, or one that those include.
    pub fn is_config_file(&self, repository: &Repository, path: &Path) -> bool {
        let local = repository.settings(&self.home);
        let mut files = self.global.files.iter().chain(&local.files).map(|file| Resolver::default().resolve(file));
        files.any(|file| file.path == path || file.links.iter().any(|link| link.path == path))
    }

    pub(crate) fn new(caller: &Caller, workspace: &Path, repository: Option<&Repository>) -> Self {
        Self {
            workspace: workspace.to_owned(),
            common_dir: repository.map(|repository| repository.common_dir.clone()),
            home: caller.home.clone(),
            global: Settings::global(caller, workspace),
        }
    }
}

/// Whether `error` means that `path` is denied or is another user's. Then no jail has closed it to hide
/// what it says, and none can open it up.
fn is_out_of_reach(path: &Path, error: &std::io::Error) -> bool {
    let is_fixed = |closed: &Path, stat: rustix::fs::Stat| {
        let is_read_only =
            rustix::fs::statvfs(closed).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::RDONLY));
        is_read_only || stat.st_uid != rustix::process::geteuid().as_raw()
    };
    let closed = path.ancestors().find_map(|name| Some((name, rustix::fs::stat(name).ok()?)));
    error.kind() == std::io::ErrorKind::PermissionDenied && closed.is_some_and(|(name, stat)| is_fixed(name, stat))
}
