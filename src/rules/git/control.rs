//! Recognises git directories, and the files in them that control git. See gitrepository-layout(5).
//!
//! Names are compared without regard to case, as some filesystems do.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::util::small_file::is_missing;

/// A path that controls git.
#[derive(Debug, Clone)]
pub(crate) struct Control {
    pub kind: ControlKind,
    /// The file or directory that it is, lies in, or locks. A `write` rule there lifts the checks.
    pub root: PathBuf,
    /// The git directory that holds it. For `DotGit`, the top of the checkout.
    pub base: PathBuf,
    /// It is `NAME.lock`, which git fills and then renames to `NAME`.
    pub is_lock: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ControlKind {
    /// `.git`: a directory, or a file that names one.
    DotGit,
    /// `config` and `config.worktree`.
    Config,
    /// A linked worktree's `commondir`, which names the directory with its config and hooks.
    CommonDir,
    /// A linked worktree's `gitdir`, which names its `.git` file.
    Backlink,
    /// The steps that a rebase or a cherry-pick has left.
    Todo,
    /// The merge strategy of a rebase.
    Strategy,
    /// The options that a rebase or `git am` gives to its merge strategy or to `git apply`.
    Options,
    /// The files whose conflicts `git commit` records, or resolves as recorded. It is kept empty.
    RerereList,
    /// The options of a cherry-pick or a revert.
    SequencerOptions,
    /// A directory with such files in it. It can be made, but nothing can be moved there.
    Directory,
    /// No content is harmless: a hook, a remote in one of the old formats, or a stash that `git commit` applies.
    Forbidden,
}

const MAX_DIR_LEN: usize = 4096 - "/commondir".len();

/// The entries by which git knows a git directory.
const MARKERS: [&str; 5] = ["HEAD", "objects", "refs", "worktrees", "commondir"];

/// The entries of a git directory that control git, or hold what does.
const ENTRIES: [(&str, ControlKind); 12] = [
    ("config", ControlKind::Config),
    ("config.worktree", ControlKind::Config),
    ("commondir", ControlKind::CommonDir),
    ("gitdir", ControlKind::Backlink),
    ("hooks", ControlKind::Directory),
    ("remotes", ControlKind::Directory),
    ("branches", ControlKind::Directory),
    ("rebase-merge", ControlKind::Directory),
    ("rebase-apply", ControlKind::Directory),
    ("sequencer", ControlKind::Directory),
    ("MERGE_RR", ControlKind::RerereList),
    ("MERGE_AUTOSTASH", ControlKind::Forbidden),
];

/// The files in those directories that are checked by content.
const NESTED: [(&str, &str, ControlKind); 8] = [
    ("rebase-merge", "git-rebase-todo", ControlKind::Todo),
    ("rebase-merge", "strategy", ControlKind::Strategy),
    ("rebase-merge", "strategy_opts", ControlKind::Options),
    ("rebase-merge", "gpg_sign_opt", ControlKind::Forbidden),
    ("rebase-apply", "apply-opt", ControlKind::Options),
    ("rebase-apply", "gpg_sign_opt", ControlKind::Forbidden),
    ("sequencer", "todo", ControlKind::Todo),
    ("sequencer", "opts", ControlKind::SequencerOptions),
];

fn is(name: &OsStr, word: &str) -> bool {
    name.eq_ignore_ascii_case(word)
}

fn is_named(path: &Path, word: &str) -> bool {
    path.file_name().is_some_and(|name| is(name, word))
}

/// Whether `name` is `word` or its lock, and then whether it is the lock.
fn is_or_locks(name: &OsStr, word: &str) -> Option<bool> {
    let (start, rest) = name.as_encoded_bytes().split_at_checked(word.len())?;
    let is_lock = rest.eq_ignore_ascii_case(b".lock");
    (start.eq_ignore_ascii_case(word.as_bytes()) && (is_lock || rest.is_empty())).then_some(is_lock)
}

impl Control {
    /// What the resolved `path` is to git, given the directories around it as they are now.
    pub fn of(path: &Path) -> Option<Self> {
        Self::within(path, is_git_dir)
    }

    /// As `of`, where `is_git_dir` says which directories count.
    pub fn within(path: &Path, is_git_dir: impl Fn(&Path) -> bool) -> Option<Self> {
        let names = || path.as_os_str().as_encoded_bytes().rsplit(|byte| *byte == b'/');
        let is_candidate = |name: &[u8]| {
            let has_start =
                |word: &str| name.get(..word.len()).is_some_and(|s| s.eq_ignore_ascii_case(word.as_bytes()));
            ENTRIES.iter().any(|(word, _)| has_start(word))
        };
        let inner = is_named(path, ".git").then(|| Self {
            kind: ControlKind::DotGit,
            root: path.to_owned(),
            base: path.parent().unwrap_or(path).to_owned(),
            is_lock: false,
        });
        if !names().any(is_candidate) {
            return inner;
        }
        // The outermost counts, so that nothing beneath `hooks` can be made to look like something else.
        path.ancestors().filter_map(|entry| Self::beneath(entry, path, &is_git_dir)).last().or(inner)
    }

    /// What `path` is if `entry`, which is it or lies above it, is an entry of a git directory.
    fn beneath(entry: &Path, path: &Path, is_git_dir: impl Fn(&Path) -> bool) -> Option<Self> {
        let (base, name) = (entry.parent()?, entry.file_name()?);
        let (word, kind, is_lock) =
            ENTRIES.iter().find_map(|(word, kind)| Some((*word, *kind, is_or_locks(name, word)?)))?;
        let rest: Vec<&OsStr> = path.strip_prefix(entry).ok()?.iter().collect();
        let (kind, is_lock) = match (kind, &rest[..]) {
            (ControlKind::Directory, _) if is_lock => return None,
            (ControlKind::CommonDir, []) if !is_worktree_dir(base, &is_git_dir) => (ControlKind::Forbidden, false),
            (_, []) => (kind, is_lock),
            (ControlKind::Directory, [file]) if word == "hooks" && is_sample(file) => return None,
            (ControlKind::Directory, _) if NESTED.iter().all(|(dir, ..)| *dir != word) => {
                (ControlKind::Forbidden, false)
            }
            (ControlKind::Directory, [file]) => {
                let mut files = NESTED.iter().filter(|(dir, ..)| *dir == word);
                files.find_map(|(_, name, kind)| Some((*kind, is_or_locks(file, name)?)))?
            }
            _ => return None,
        };
        is_git_dir(base).then(|| Self { kind, root: base.join(word), base: base.to_owned(), is_lock })
    }
}

fn is_sample(name: &OsStr) -> bool {
    name.as_encoded_bytes().ends_with(b".sample")
}

/// What cannot be looked at may be there.
fn may_have(dir: &Path, name: &str) -> bool {
    let error = dir.join(name).symlink_metadata().err();
    !error.is_some_and(|error| is_missing(&error))
}

/// Whether git would take a directory with these entries for a repository, or for a linked worktree's.
fn has_layout(has: impl Fn(&str) -> bool) -> bool {
    if has("objects") && has("refs") && (has("HEAD") || has("worktrees")) {
        return true;
    }
    has("commondir") && has("HEAD")
}

fn is_worktree_dir(dir: &Path, is_git_dir: impl Fn(&Path) -> bool) -> bool {
    dir.parent().filter(|parent| is_named(parent, "worktrees")).and_then(Path::parent).is_some_and(is_git_dir)
}

pub(crate) fn is_git_dir(dir: &Path) -> bool {
    is_named(dir, ".git") || has_layout(|name| may_have(dir, name)) || is_worktree_dir(dir, is_git_dir)
}

/// Whether `path` has a name in it that the checks on repositories are about.
pub(crate) fn may_be_control(path: &Path) -> bool {
    path.iter().any(|name| is(name, ".git")) || depends_on_layout(path)
}

/// Whether what `path` is to git depends on what else lies in the directories above it.
pub(crate) fn depends_on_layout(path: &Path) -> bool {
    is_marker(path) || Control::within(path, |_| true).is_some()
}

/// Whether `path` is there, and its directory is a git directory only because of it.
pub(crate) fn has_completed_git_dir(path: &Path) -> bool {
    let Some(dir) = path.parent().filter(|dir| is_marker(path) && !is_named(dir, ".git")) else { return false };
    let has = |name: &str| dir.join(name).symlink_metadata().is_ok();
    has_layout(has)
        && !has_layout(|name| !is_named(path, name) && has(name))
        && !is_worktree_dir(dir, is_certainly_git_dir)
}

/// Whether `dir` is a linked worktree's directory, or holds those. They name their repository by `../..`.
pub(crate) fn holds_commondir(dir: &Path) -> bool {
    let in_children = || {
        dir.read_dir()
            .map_or(true, |mut all| all.any(|child| child.map_or(true, |child| may_have(&child.path(), "commondir"))))
    };
    is_named(dir, "worktrees") && in_children()
        || dir.parent().is_some_and(|parent| is_named(parent, "worktrees")) && may_have(dir, "commondir")
}

/// Whether making `path` could turn its directory into a git directory.
pub(crate) fn is_marker(path: &Path) -> bool {
    path.file_name().is_some_and(|name| MARKERS.iter().any(|marker| is(name, marker)))
}

/// Whether making `path` would. `dir` is any name for its directory.
pub(crate) fn completes_git_dir(path: &Path, dir: &Path) -> bool {
    let Some(parent) = path.parent().filter(|_| is_marker(path)) else { return false };
    has_layout(|name| is_named(path, name) || may_have(dir, name))
        && !is_named(parent, ".git")
        && !is_certainly_git_dir(dir)
        && !is_worktree_dir(parent, is_certainly_git_dir)
}

fn is_certainly_git_dir(dir: &Path) -> bool {
    is_named(dir, ".git") || has_layout(|name| dir.join(name).symlink_metadata().is_ok())
}

/// The innermost git directory above `path`, up to `top`.
pub(crate) fn enclosing_git_dir<'a>(path: &'a Path, top: &Path) -> Option<&'a Path> {
    // git cannot work in a directory whose name is too long to look at.
    let has_layout = |dir: &Path| dir.as_os_str().len() < MAX_DIR_LEN && has_layout(|name| may_have(dir, name));
    let mut dirs = path.ancestors().skip(1).take_while(|dir| dir.starts_with(top));
    dirs.find(|dir| is_named(dir, ".git") || has_layout(dir))
}
