//! Decides what may become a checkout of which repository.
//!
//! A repository's settings can name programs from the top of a checkout, as `core.hooksPath` does. In a
//! directory that only now becomes one, a jail may have made those.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::programs;
use super::repository::{Repository, named_path};
use crate::rules::symlinks::Resolver;
use crate::rules::{Access, Rules};
use crate::util::lexical::normalize;
use crate::util::small_file;

/// Why a change is refused, to follow the file's name.
pub(super) type CheckResult = Result<(), String>;

/// Whether `top` may get a `.git` directory.
pub(crate) fn check_new_repository(top: &Path, rules: &Rules) -> CheckResult {
    no_programs_in_place(&Repository::new(top, top.join(".git"), false), top, rules)
}

/// A `.git` file may name only a submodule's or a linked worktree's directory that the jail can write,
/// since all of those are checked.
pub(super) fn check_git_file(top: &Path, text: &[u8], rules: &Rules) -> CheckResult {
    let elsewhere = || Err("it does not lead to a submodule or a worktree of a repository in the jail".into());
    if top == rules.git.workspace {
        return Err("it would lead the host's git away from the workspace".into());
    }
    // Some tools mark their cache with an empty one.
    if text.is_empty() {
        return Ok(());
    }
    let Some(named) = named_path(text, "gitdir: ") else { return elsewhere() };
    let target = Resolver::default().resolve(&top.join(named));
    let is_own = |dir: &Path| rules.git.common_dir.as_deref() == Some(dir);
    let is_part_of = |dir: &Path| ["modules", "worktrees"].iter().any(|name| target.path.starts_with(dir.join(name)));
    let mut holders = target.path.ancestors().filter(|dir| dir.ends_with(".git") || is_own(dir));
    let Some(holder) = holders.find(|dir| is_part_of(dir)) else { return elsewhere() };
    // From any place it names a repository above it, and no link that is made later can change which.
    let mut rest = named.components().skip_while(|part| *part == Component::ParentDir);
    let is_stable = rest.clone().all(|part| part != Component::ParentDir)
        && (named.is_absolute() || is_own(holder) || rest.next().is_some_and(|first| first.as_os_str() == ".git"));
    if !is_stable || !target.links.is_empty() || rules.access(&target.path) != Some(Access::Write) {
        return elsewhere();
    }
    no_programs_in_place(&Repository::new(top, target.path, true), top, rules)
}

/// Whether the checkout `from`, which has a `.git` file, may be moved to `to`. `moved` is the directory
/// that takes it along.
pub(crate) fn check_moved_checkout(from: &Path, to: &Path, moved: &Path, rules: &Rules) -> CheckResult {
    let text = small_file::read_if_present(&from.join(".git")).map_err(|_| "its `.git` file cannot be read")?;
    let Some(named) = text.as_deref().and_then(|text| named_path(text, "gitdir: ")) else { return Ok(()) };
    let [before, after] = [from, to].map(|top| normalize(&top.join(named)));
    if before == after || before.starts_with(moved) {
        return Ok(());
    }
    no_programs_in_place(&Repository::new(to, Resolver::default().resolve(&after).path, true), from, rules)
}

/// Whether `value` is `core.worktree` as `git submodule` writes it: from the superproject's git directory
/// into its checkout.
pub(super) fn is_submodules_worktree(git_dir: &Path, value: &[u8], rules: &Rules) -> bool {
    let named = Path::new(OsStr::from_bytes(value));
    let target = Resolver::default().resolve(&git_dir.join(named));
    // It climbs no higher than the top of a checkout, and so stays inside that when it is moved.
    let climbed = named.components().take_while(|part| *part == Component::ParentDir).count();
    let left = climbed.checked_sub(1).and_then(|steps| git_dir.ancestors().nth(steps));
    let is_own = rules.git.common_dir.as_ref().is_some_and(|own| git_dir.starts_with(own));
    git_dir.iter().any(|name| name == "modules")
        && left.is_some_and(|dir| dir.ends_with(".git") || is_own)
        && named.components().skip(climbed).all(|part| matches!(part, Component::Normal(_)))
        && target.links.is_empty()
        && !target.path.iter().any(|name| name == ".git")
        && !rules.git.workspace.starts_with(&target.path)
        && rules.access(&target.path) == Some(Access::Write)
        && has_one_checkout_at_most(git_dir, &target.path, rules)
}

/// Programs are protected beneath a `.git` file, and git runs them beneath `core.worktree`. So where
/// the settings name any, those must be the same place.
fn has_one_checkout_at_most(git_dir: &Path, top: &Path, rules: &Rules) -> bool {
    let repository = Repository::new(top, git_dir.to_owned(), true);
    let is_the_checkout = configured_top(&repository, rules).is_none_or(|configured| configured == top)
        && Repository::at(top).is_ok_and(|found| found.is_some_and(|found| found.git_dir == git_dir));
    is_the_checkout || programs_beneath_top(&repository, rules).is_ok_and(|programs| programs.is_empty())
}

fn configured_top(repository: &Repository, rules: &Rules) -> Option<PathBuf> {
    let settings = repository.settings(&rules.git.home);
    let value = settings.last("core", "worktree").filter(|_| repository.git_dir == repository.common_dir)?;
    Some(normalize(&repository.git_dir.join(OsStr::from_bytes(value))))
}

/// From the top.
fn programs_beneath_top(repository: &Repository, rules: &Rules) -> Result<Vec<PathBuf>, String> {
    let programs = programs::of(repository, &rules.git).map_err(|_| "its repository's settings cannot be read")?;
    Ok(programs.iter().filter_map(|path| Some(path.strip_prefix(&repository.top).ok()?.to_owned())).collect())
}

/// `now` is where the top of `repository` lies at present.
fn no_programs_in_place(repository: &Repository, now: &Path, rules: &Rules) -> CheckResult {
    let programs = programs_beneath_top(repository, rules)?;
    if !programs.is_empty() && configured_top(repository, rules).is_some_and(|top| top != repository.top) {
        return Err("its repository has another checkout, with programs that the host's git runs".into());
    }
    let current = Repository::at(now).ok().flatten().filter(|current| current.git_dir == repository.git_dir);
    let protected = current.and_then(|current| programs_beneath_top(&current, rules).ok()).unwrap_or_default();
    // A link on the way counts as the program.
    let is_in_place = |program: &&PathBuf| {
        now.join(program).symlink_metadata().is_ok()
            || !Resolver::default().resolve(&now.join(program)).links.is_empty()
    };
    match programs.iter().filter(|program| !protected.contains(program)).find(is_in_place) {
        Some(program) => Err(format!("the host's git would run {}", repository.top.join(program).display())),
        None => Ok(()),
    }
}
