//! The rules for the repositories that exist at the start: what controls the host's git is protected,
//! and a linked worktree gets its share of the main repository.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::specs::{FileSpecs, RuleKind, RuleSpec};
use crate::error::{Error, Result};
use crate::rules::git::{GitContext, GitSettings, MAX_TOTAL_LEN, RUN_BY_GIT, Repository, named_path, programs};
use crate::rules::{Access, Enforcement, Layer, Node, Origin, symlinks};
use crate::util::dir::subdirs;
use crate::util::small_file;

const WORKTREE: Origin = Origin::named(Layer::Baseline, "the workspace is a linked worktree");

/// What makes the host's git run a program, or look elsewhere for what does.
const CONTROL: [&str; 4] = ["hooks", "config", "config.worktree", "commondir"];
/// The same in a linked worktree's own directory, and its pointer back.
const WORKTREE_CONTROL: [&str; 3] = ["config.worktree", "commondir", "gitdir"];

/// The most checkouts and git directories to visit, since a workspace can make up any number.
const MAX_PLACES: usize = 10_000;
const MAX_SPECS: usize = 10 * MAX_PLACES;

/// The rules for `repository`, which the workspace lies in.
pub(crate) fn specs(
    repository: &Repository,
    specs: &FileSpecs,
    context: &GitContext,
    is_guarded: bool,
) -> Result<Vec<RuleSpec>> {
    let mut walk =
        Walk { context, own: repository, specs: Vec::new(), seen: BTreeSet::new(), ahead: Vec::new(), read: 0 };
    let Repository { top, git_dir, common_dir, .. } = repository;
    let points_back = || pointer(&git_dir.join("gitdir")) == Some(top.join(".git")) && !specs.writable().holds(git_dir);
    if *top == context.workspace && common_dir != git_dir && points_back() {
        walk.open_worktree(is_guarded);
    }
    walk.seen.insert(Place::Checkout(top.clone()));
    walk.checkout(repository);
    while let Some(place) = walk.ahead.pop() {
        if walk.seen.insert(place.clone()) {
            match place {
                Place::Checkout(top) => {
                    if let Ok(Some(found)) = Repository::at(&top) {
                        walk.checkout(&found);
                    }
                }
                Place::GitDir(dir) => walk.git_dir(&dir),
                Place::Modules(dir) => walk.modules(&dir),
            }
        }
        if walk.seen.len() > MAX_PLACES || walk.specs.len() > MAX_SPECS || walk.read > MAX_TOTAL_LEN {
            let dir = common_dir.display();
            let cause = format!(
                "{dir} is too large to protect: it has over 10,000 submodules and worktrees, or 4 MiB of settings"
            );
            return Err(Error::new(cause).with_fix("look at its `modules` and `worktrees`, and at `.gitmodules`"));
        }
    }
    Ok(walk.specs)
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Checkout(PathBuf),
    GitDir(PathBuf),
    /// A directory under `modules`: a submodule's git directory, or a part of its name.
    Modules(PathBuf),
}

struct Walk<'a> {
    context: &'a GitContext,
    own: &'a Repository,
    specs: Vec<RuleSpec>,
    seen: BTreeSet<Place>,
    ahead: Vec<Place>,
    /// The bytes of settings so far.
    read: usize,
}

impl Walk<'_> {
    fn protect(&mut self, path: PathBuf, enforcement: Enforcement) {
        self.specs.push(RuleSpec::new(path, Access::Protect, &RUN_BY_GIT, RuleKind::ProtectOnly(enforcement)));
    }

    fn settings(&mut self, files: impl IntoIterator<Item = PathBuf>, git_dir: &Path) -> GitSettings {
        let settings = GitSettings::read(files, git_dir, &self.context.home);
        self.read += settings.bytes;
        settings
    }

    fn visit_checkout(&mut self, top: &Path) {
        self.ahead.extend(top.canonicalize().ok().filter(|top| top.starts_with(&self.own.top)).map(Place::Checkout));
    }

    fn checkout(&mut self, repository: &Repository) {
        let Repository { top, git_dir, common_dir, has_git_file } = repository;
        if *has_git_file {
            self.protect(top.join(".git"), Enforcement::GitControl { removable: *top != self.own.top });
        }
        self.ahead.push(Place::GitDir(common_dir.clone()));
        if !has_git_file && *git_dir != top.join(".git") {
            // This keeps the link where it is.
            self.protect(top.join(".git/hooks"), Enforcement::GitControl { removable: false });
        }
        let local = self.settings(repository.config_files(), git_dir);
        // What cannot be read now is inaccessible to the jail too, and the guard reads it if that changes.
        for path in programs::named_by(repository, &local, self.context).unwrap_or_default() {
            self.protect(path, Enforcement::Tracked);
        }
        // A jail can change `.gitmodules`, and what `modules` seems to hold, but these names are the host's.
        let names =
            local.all().filter(|entry| &*entry.section == "submodule").filter_map(|entry| entry.subsection.as_ref());
        self.ahead.extend(names.map(|name| Place::Modules(git_dir.join("modules").join(OsStr::from_bytes(name)))));
        for entry in
            self.settings([top.join(".gitmodules")], git_dir).all().filter(|entry| entry.is("submodule", "path"))
        {
            self.visit_checkout(&top.join(OsStr::from_bytes(entry.bytes())));
        }
    }

    /// No link in the main repository is followed: an earlier jail may have worked there.
    fn open_worktree(&mut self, is_guarded: bool) {
        let Repository { git_dir, common_dir, .. } = self.own;
        let implicit = |path: PathBuf, access| RuleSpec::new(path, access, &WORKTREE, RuleKind::ImplicitNoSymlinks);
        self.specs.push(implicit(git_dir.clone(), Access::Write));
        if is_guarded {
            // git saves `config` and `packed-refs` by rename, so it needs the directory itself.
            self.specs.push(implicit(common_dir.clone(), Access::Write));
            let kind = RuleKind::ProtectOnly(Enforcement::Guard);
            let others = ["HEAD", "index", "config.worktree", "worktrees", "modules"];
            self.specs
                .extend(others.map(|name| RuleSpec::new(common_dir.join(name), Access::Protect, &WORKTREE, kind)));
        } else {
            let shared = ["objects", "refs", "logs", "reftable"].map(|name| (name, Access::Write));
            let shown = ["config", "packed-refs", "shallow", "info"].map(|name| (name, Access::Read));
            self.specs
                .extend(shared.into_iter().chain(shown).map(|(name, access)| implicit(common_dir.join(name), access)));
        }
    }

    fn git_dir(&mut self, dir: &Path) {
        for name in CONTROL {
            let removable = dir != self.own.common_dir || !["hooks", "config"].contains(&name);
            self.protect(dir.join(name), Enforcement::GitControl { removable });
        }
        self.ahead.push(Place::Modules(dir.join("modules")));
        for worktree in subdirs(&dir.join("worktrees")) {
            for name in WORKTREE_CONTROL {
                let removable = worktree != self.own.git_dir || name == "config.worktree";
                self.protect(worktree.join(name), Enforcement::GitControl { removable });
            }
            self.ahead.push(Place::Modules(worktree.join("modules")));
            if let Some(top) = pointer(&worktree.join("gitdir")).as_deref().and_then(Path::parent) {
                self.visit_checkout(top);
            }
        }
    }

    fn modules(&mut self, dir: &Path) {
        if matches!(symlinks::lstat(&dir.join("config")), Node::Missing | Node::Dir) {
            return self.ahead.extend(subdirs(dir).map(Place::Modules));
        }
        self.ahead.push(Place::GitDir(dir.to_owned()));
        if let Some(top) = self.settings([dir.join("config")], dir).last("core", "worktree") {
            self.visit_checkout(&dir.join(OsStr::from_bytes(top)));
        }
    }
}

/// Where a worktree's `gitdir` points.
fn pointer(file: &Path) -> Option<PathBuf> {
    let text = small_file::read_if_present(file).ok()??;
    file.parent()?.join(named_path(&text, "")?).canonicalize().ok()
}
