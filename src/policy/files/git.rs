//! What a repository in the workspace needs: its hooks and settings protected, and a linked
//! worktree's share of the main repository.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::gitconfig::{self, Settings, read_small};
use super::resolve;
use super::rules::{Access, Node};
use super::wishes::{Terms, Wish, Wishes};
use crate::policy::Caller;
use crate::policy::origin::{Layer, Origin};

const PROTECTED: Origin = Origin::named(Layer::Baseline, "the host's git runs what it says");
const WORKTREE: Origin = Origin::named(Layer::Baseline, "the workspace is a linked worktree");

/// What makes the host's git run a program, or look elsewhere for what does.
const STEERING: [&str; 4] = ["hooks", "config", "config.worktree", "commondir"];
/// The same in a linked worktree's own directory, and its pointer back.
const WORKTREE_STEERING: [&str; 3] = ["config.worktree", "commondir", "gitdir"];

/// The most checkouts and git directories to visit, since a workspace can make up any number.
const MOST_PLACES: usize = 10_000;
const MOST_WISHES: usize = 10 * MOST_PLACES;

/// The rules for the repository at the top of the workspace, if there is one. None if it is too large.
pub(super) fn wishes(asked: &Wishes, global: &Settings, caller: &Caller) -> Option<Vec<Wish>> {
    let workspace = &asked.workspace.path;
    let ahead = vec![Place::Checkout(workspace.clone())];
    let mut walk = Walk { asked, workspace, global, caller, wishes: Vec::new(), seen: BTreeSet::new(), ahead, read: 0 };
    while let Some(place) = walk.ahead.pop() {
        if walk.seen.insert(place.clone()) {
            match place {
                Place::Checkout(top) => walk.checkout(&top),
                Place::GitDir(dir) => walk.git_dir(&dir),
                Place::Modules(dir) => walk.modules(&dir),
            }
        }
        if walk.seen.len() > MOST_PLACES || walk.wishes.len() > MOST_WISHES || walk.read > gitconfig::MOST_IN_ALL {
            return None;
        }
    }
    Some(walk.wishes)
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Checkout(PathBuf),
    GitDir(PathBuf),
    /// A directory under `modules`: a submodule's git directory, or a part of its name.
    Modules(PathBuf),
}

struct Walk<'a> {
    asked: &'a Wishes,
    workspace: &'a Path,
    global: &'a Settings,
    caller: &'a Caller,
    wishes: Vec<Wish>,
    seen: BTreeSet<Place>,
    ahead: Vec<Place>,
    /// The bytes of settings so far.
    read: usize,
}

impl Walk<'_> {
    fn protect(&mut self, path: PathBuf) {
        self.wishes.push(Wish::new(path, Access::Protect, &PROTECTED, Terms::Narrowing));
    }

    fn settings(&mut self, files: impl IntoIterator<Item = PathBuf>, git_dir: &Path) -> Settings {
        let settings = Settings::read(files, git_dir, self.caller);
        self.read += settings.bytes;
        settings
    }

    fn visit_checkout(&mut self, top: &Path) {
        self.ahead.extend(top.canonicalize().ok().filter(|top| top.starts_with(self.workspace)).map(Place::Checkout));
    }

    fn checkout(&mut self, top: &Path) {
        let dot_git = top.join(".git");
        let dir = match resolve::look(&dot_git) {
            Node::Missing => return,
            Node::Dir | Node::Closed => dot_git.clone(),
            _ if dot_git.is_dir() => dot_git.clone(),
            _ => {
                self.protect(dot_git.clone());
                let Some(dir) = pointer(&dot_git, "gitdir: ") else { return };
                dir
            }
        };
        let common = main_repository(&dir).unwrap_or(&dir);
        let points_back = || pointer(&dir.join("gitdir"), "") == Some(dot_git) && !self.asked.writable().holds(&dir);
        if top == self.workspace && common != dir && points_back() {
            self.open_worktree(&dir, common);
        }
        self.ahead.push(Place::GitDir(common.to_owned()));

        let local = self.settings([common.join("config"), dir.join("config.worktree")], &dir);
        for settings in [self.global, &local] {
            let hooks = settings.all("core", "hookspath").filter(|hooks| !hooks.is_empty());
            let hooks: Vec<PathBuf> = hooks.map(|hooks| gitconfig::path(hooks, top, self.caller)).collect();
            hooks.into_iter().chain(settings.files.iter().cloned()).for_each(|path| self.protect(path));
        }
        // A jail can change `.gitmodules`, and what `modules` seems to hold, but not these names.
        self.ahead.extend(local.subsections("submodule").map(|name| Place::Modules(dir.join("modules").join(name))));
        for path in self.settings([top.join(".gitmodules")], &dir).all("submodule", "path") {
            self.visit_checkout(&top.join(path));
        }
    }

    /// The main repository is found by where `dir` lies, not by its `commondir`, and no link in it
    /// is followed: an earlier jail may have worked there.
    fn open_worktree(&mut self, dir: &Path, common: &Path) {
        let shared = ["objects", "refs", "logs", "reftable"].map(|name| (common.join(name), Access::Write));
        let shown = ["config", "packed-refs", "shallow", "info"].map(|name| (common.join(name), Access::Read));
        let all = shared.into_iter().chain(shown).chain([(dir.to_owned(), Access::Write)]);
        self.wishes.extend(all.map(|(path, access)| Wish::new(path, access, &WORKTREE, Terms::Exact)));
    }

    fn git_dir(&mut self, dir: &Path) {
        STEERING.iter().for_each(|name| self.protect(dir.join(name)));
        self.ahead.push(Place::Modules(dir.join("modules")));
        for worktree in subdirs(&dir.join("worktrees")) {
            WORKTREE_STEERING.iter().for_each(|name| self.protect(worktree.join(name)));
            self.ahead.push(Place::Modules(worktree.join("modules")));
            if let Some(top) = pointer(&worktree.join("gitdir"), "").as_deref().and_then(Path::parent) {
                self.visit_checkout(top);
            }
        }
    }

    fn modules(&mut self, dir: &Path) {
        if matches!(resolve::look(&dir.join("config")), Node::Missing | Node::Dir) {
            return self.ahead.extend(subdirs(dir).map(Place::Modules));
        }
        self.ahead.push(Place::GitDir(dir.to_owned()));
        if let Some(top) = self.settings([dir.join("config")], dir).last("core.worktree") {
            self.visit_checkout(&dir.join(top));
        }
    }
}

/// The repository whose `worktrees` holds `dir`.
fn main_repository(dir: &Path) -> Option<&Path> {
    dir.parent().filter(|parent| parent.ends_with("worktrees"))?.parent()
}

/// Where a one-line file of git's points.
fn pointer(file: &Path, prefix: &str) -> Option<PathBuf> {
    let text = read_small(file)?;
    file.parent()?.join(text.strip_prefix(prefix)?.trim_end_matches(['\r', '\n'])).canonicalize().ok()
}

fn subdirs(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = dir.read_dir().into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
}
