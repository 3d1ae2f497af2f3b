//! Finds a checkout's git directories.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::settings::GitSettings;
use crate::rules::symlinks::Resolver;
use crate::util::small_file::{self, is_missing};

#[derive(Debug, Clone)]
pub(crate) struct Repository {
    /// The directory that holds `.git`.
    pub top: PathBuf,
    pub git_dir: PathBuf,
    /// The one with the objects, the config and the hooks. It differs in a linked worktree.
    pub common_dir: PathBuf,
    /// `.git` is a file that names `git_dir`.
    pub has_git_file: bool,
}

impl Repository {
    /// The one whose `.git` lies in `top`.
    pub fn at(top: &Path) -> std::io::Result<Option<Self>> {
        let dot_git = top.join(".git");
        let kind = match dot_git.symlink_metadata() {
            Err(error) if is_missing(&error) => return Ok(None),
            found => found?.file_type(),
        };
        if kind.is_dir() {
            return Ok(Some(Self::new(top, dot_git, false)));
        }
        let text = small_file::read_if_present(&dot_git)?;
        let named = text.as_ref().and_then(|text| named_path(text, "gitdir: ")).map_or(dot_git, |path| top.join(path));
        Ok(Some(Self::new(top, Resolver::default().resolve(&named).path, text.is_some())))
    }

    /// The innermost one that `path` lies in.
    pub fn around(path: &Path) -> Option<Self> {
        path.ancestors().find_map(|dir| Self::at(dir).ok()?)
    }

    /// The common directory is found by where `git_dir` lies, not by its `commondir`.
    pub(super) fn new(top: &Path, git_dir: PathBuf, has_git_file: bool) -> Self {
        let main =
            git_dir.parent().filter(|parent| has_git_file && parent.ends_with("worktrees")).and_then(Path::parent);
        Self { top: top.to_owned(), common_dir: main.unwrap_or(&git_dir).to_owned(), git_dir, has_git_file }
    }

    pub fn config_files(&self) -> [PathBuf; 2] {
        [self.common_dir.join("config"), self.git_dir.join("config.worktree")]
    }

    pub(crate) fn settings(&self, home: &Path) -> GitSettings {
        GitSettings::read(self.config_files(), &self.git_dir, home)
    }

    pub fn uses_sha256(&self) -> bool {
        self.settings(Path::new("/")).last("extensions", "objectformat") == Some(b"sha256")
    }
}

/// The path in a one-line file of git's.
pub(crate) fn named_path<'a>(text: &'a [u8], prefix: &str) -> Option<&'a Path> {
    let text = text.strip_prefix(prefix.as_bytes())?;
    let length = text.iter().rposition(|byte| !b"\r\n".contains(byte))? + 1;
    Some(&text[..length]).filter(|path| !path.contains(&0)).map(|path| Path::new(OsStr::from_bytes(path)))
}
