//! Decides whether new content for one of git's control files is harmless.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::control::{Control, ControlKind};
use super::keys::{self, Address};
use super::programs;
use super::repository::{Repository, named_path};
use super::syntax::{self, Entry};
use crate::policy::files::resolve::Resolver;
use crate::policy::{Access, Host, Hosts, Rules};
use crate::small_file;

/// The merge strategies that are built into git. Any other is a program.
const STRATEGIES: [&str; 6] = ["ort", "recursive", "resolve", "octopus", "ours", "subtree"];

/// Why a change is refused, to follow the file's name.
type Verdict = Result<(), String>;

/// `hosts` are those that the jail may reach. With none, it reaches all.
pub(crate) fn check_content(
    control: &Control,
    old: &[u8],
    new: &[u8],
    rules: &Rules,
    hosts: Option<&Hosts>,
) -> Verdict {
    // No more than this is ever read of it.
    if new.len() as u64 > small_file::MAX_LEN {
        return Err("it is larger than 1 MiB".into());
    }
    match control.kind {
        ControlKind::Directory | ControlKind::Forbidden => Err("the host's git runs what it says".into()),
        _ if old == new => Ok(()),
        ControlKind::Config => config(control, old, new, rules, hosts),
        ControlKind::DotGit => git_file(&control.base, new, rules),
        ControlKind::CommonDir => common_dir(&control.base, new),
        ControlKind::Backlink => backlink(&control.base, new, rules),
        ControlKind::Todo => todo(old, new),
        ControlKind::Strategy => strategy(new.trim_ascii_end()),
        ControlKind::SequencerOptions => {
            let strategies = entries(new)?.into_iter().filter(|entry| entry.name == "strategy");
            strategies.into_iter().try_for_each(|entry| strategy(entry.bytes()))
        }
    }
}

fn entries(text: &[u8]) -> Result<Vec<Entry>, String> {
    let parsed = syntax::parse(text);
    if parsed.is_valid { Ok(parsed.entries) } else { Err("it is not a valid config file".into()) }
}

/// All but the harmless keys must stay as they are, and in their order.
fn config(control: &Control, old: &[u8], new: &[u8], rules: &Rules, hosts: Option<&Hosts>) -> Verdict {
    let (old, new) = (syntax::parse(old).entries, entries(new)?);
    let is_harmless = |entry: &Entry| {
        keys::is_harmless(entry) || entry.is("core", "worktree") && is_submodules_worktree(&control.base, entry, rules)
    };
    let refusal = |entry: &Entry| Err(format!("`{entry}` is not known to be harmless"));
    // These go when their remote, branch or submodule does.
    let may_go =
        |entry: &Entry| entry.subsection.is_some() && ["remote", "branch", "submodule"].contains(&&*entry.section);
    let mut before = old.iter().filter(|entry| !is_harmless(entry));
    for entry in new.iter().filter(|entry| !is_harmless(entry)) {
        match before.find(|earlier| *earlier == entry || !may_go(earlier)) {
            Some(earlier) if earlier == entry => {}
            Some(earlier) if old.contains(entry) => return refusal(earlier),
            _ => return refusal(entry),
        }
    }
    if let Some(removed) = before.find(|earlier| !may_go(earlier)) {
        return refusal(removed);
    }
    hosts.map_or(Ok(()), |hosts| partial_clone(control, &old, &new, rules, hosts))
}

/// `core.worktree`, as `git submodule` writes it: from the superproject's git directory into its checkout.
fn is_submodules_worktree(git_dir: &Path, entry: &Entry, rules: &Rules) -> bool {
    let named = Path::new(OsStr::from_bytes(entry.bytes()));
    let target = Resolver::default().resolve(&git_dir.join(named));
    // It climbs no higher than the top of a checkout, and so stays inside that when it is moved.
    let climbed = named.components().take_while(|part| *part == Component::ParentDir).count();
    let left = climbed.checked_sub(1).and_then(|steps| git_dir.ancestors().nth(steps));
    let is_own = rules.git.common_dir.as_ref().is_some_and(|own| git_dir.starts_with(own));
    entry.subsection.is_none()
        && git_dir.iter().any(|name| name == "modules")
        && left.is_some_and(|dir| dir.ends_with(".git") || is_own)
        && named.components().skip(climbed).all(|part| matches!(part, Component::Normal(_)))
        && target.links.is_empty()
        && !target.path.iter().any(|name| name == ".git")
        && !rules.git.workspace.starts_with(&target.path)
        && rules.access(&target.path) == Some(Access::Write)
}

/// In a partial clone even `git status` may fetch, so a jail could have the host call any address.
fn partial_clone(control: &Control, old: &[Entry], new: &[Entry], rules: &Rules, hosts: &Hosts) -> Verdict {
    let makes_partial = |entry: &Entry| {
        entry.is("extensions", "partialclone")
            || entry.is("remote", "promisor")
            || entry.is("remote", "partialclonefilter")
    };
    let known: HashSet<&Entry> = old.iter().collect();
    let added: Vec<&Entry> = new.iter().filter(|entry| !known.contains(entry)).collect();
    let becomes_partial = added.iter().any(|entry| makes_partial(entry));
    if !becomes_partial && !added.iter().any(|entry| entry.is("remote", "url")) {
        return Ok(());
    }
    let others = Repository::new(&control.base, control.base.clone(), true).settings(&rules.git.home);
    let all: Vec<&Entry> = new.iter().chain(others.all()).collect();
    let is_promisor = |remote: &[u8]| {
        let mut marks = all.iter().filter(|entry| makes_partial(entry));
        marks.any(|entry| entry.subsection.as_deref().unwrap_or(entry.bytes()) == remote)
    };
    for entry in if becomes_partial { &all } else { &added } {
        let Some(remote) = entry.subsection.as_deref().filter(|_| entry.section == "remote") else { continue };
        let url = if entry.name == "url" { entry.bytes() } else { remote };
        if let Some(Address::Remote { host, port }) = keys::address(url)
            && is_promisor(remote)
            && !Host::parse(&host).is_some_and(|host| hosts.decide(&host, port).allowed)
        {
            return Err(format!("`{entry}` would have the host's git fetch from {host}, which the jail may not reach"));
        }
    }
    Ok(())
}

/// A `.git` file may name only a submodule's or a linked worktree's directory that the jail can write,
/// since all of those are checked.
fn git_file(top: &Path, text: &[u8], rules: &Rules) -> Verdict {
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
    // Moving the checkout must not make it name some other repository.
    let mut rest = named.components().skip_while(|part| *part == Component::ParentDir);
    let is_stable = rest.clone().all(|part| part != Component::ParentDir)
        && (named.is_absolute() || is_own(holder) || rest.next().is_some_and(|first| first.as_os_str() == ".git"));
    if !is_stable || !target.links.is_empty() || rules.access(&target.path) != Some(Access::Write) {
        return elsewhere();
    }
    no_programs_in_place(&Repository::new(top, target.path, true), rules)
}

/// The repository's settings may name programs from the top of a checkout. In a new one, the jail made those.
fn no_programs_in_place(repository: &Repository, rules: &Rules) -> Verdict {
    let of = |repository: &Repository| programs::of(repository, &rules.git);
    let programs = of(repository).map_err(|_| "its repository's settings cannot be read")?;
    let current = Repository::at(&repository.top).ok().flatten();
    let protected: Vec<PathBuf> = current.and_then(|current| of(&current).ok()).unwrap_or_default();
    let mut new = programs.iter().filter(|path| path.starts_with(&repository.top) && !protected.contains(path));
    match new.find(|path| path.symlink_metadata().is_ok()) {
        Some(path) => Err(format!("the host's git would run {}", path.display())),
        None => Ok(()),
    }
}

fn common_dir(git_dir: &Path, text: &[u8]) -> Verdict {
    match named_path(text, "") {
        Some(named) if named == Path::new("../..") => Ok(()),
        _ => Err(format!("it does not lead to the repository around {}", git_dir.display())),
    }
}

/// `git worktree repair` writes to the file that it names, and `git worktree remove` deletes its directory.
fn backlink(git_dir: &Path, text: &[u8], rules: &Rules) -> Verdict {
    let target = named_path(text, "").map(|named| Resolver::default().resolve(&git_dir.join(named)).path);
    let is_jails = |path: &Path| matches!(rules.access(path), Some(Access::Write | Access::Private));
    match target {
        Some(path) if path.ends_with(".git") && path.parent().is_some_and(is_jails) => Ok(()),
        _ => Err("it does not lead to a checkout in the jail".into()),
    }
}

fn todo(old: &[u8], new: &[u8]) -> Verdict {
    /// git takes anything that starts with `x` or `exec` and a blank for a command.
    fn commands(text: &[u8]) -> impl Iterator<Item = &[u8]> {
        let lines = text.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
        lines.filter(|line| line.starts_with(b"x") || line.starts_with(b"exec"))
    }
    let known: HashSet<&[u8]> = commands(old).collect();
    match commands(new).all(|command| known.contains(command)) {
        true => Ok(()),
        false => Err("the host's git would run its `exec` line".into()),
    }
}

fn strategy(name: &[u8]) -> Verdict {
    match STRATEGIES.iter().any(|known| known.as_bytes() == name) {
        true => Ok(()),
        false => Err("the host's git would run its merge strategy as a program".into()),
    }
}
