//! The caller's side of the rules on repositories.

use std::path::{Path, PathBuf};

use super::repository::Repository;
use super::settings::GitSettings;
use crate::rules::symlinks::Resolver;

/// What the rules on repositories need to know of the caller and the workspace.
#[derive(Debug, Default, Clone)]
pub(crate) struct GitContext {
    pub workspace: PathBuf,
    /// The shared git directory of the repository that the workspace lies in.
    pub common_dir: Option<PathBuf>,
    pub home: PathBuf,
    /// The system's and the user's settings.
    pub global: GitSettings,
}

impl GitContext {
    /// Whether the resolved `path` is a config file of `repository`'s, or one that those include.
    pub fn is_config_file(&self, repository: &Repository, path: &Path) -> bool {
        let local = repository.settings(&self.home);
        let mut files = self.global.files.iter().chain(&local.files).map(|file| Resolver::default().resolve(file));
        files.any(|file| file.names().any(|name| name == path))
    }
}
