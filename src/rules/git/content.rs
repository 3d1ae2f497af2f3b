//! Decides whether new content for one of git's control files is harmless.

use std::collections::HashSet;
use std::path::Path;

use super::checkouts::{self, CheckResult};
use super::control::{Control, ControlKind};
use super::keys::{self, Address};
use super::repository::{Repository, named_path};
use super::syntax::{self, ConfigEntry};
use crate::rules::symlinks::Resolver;
use crate::rules::{Access, Host, Hosts, Rules};
use crate::util::small_file;

/// The merge strategies that are built into git. Any other is a program.
const STRATEGIES: [&str; 6] = ["ort", "recursive", "resolve", "octopus", "ours", "subtree"];

/// The options of git-apply(1) and of the merge strategies that name no file to write.
#[rustfmt::skip]
const OPTIONS: [&str; 20] = [
    "ours", "theirs", "patience", "histogram", "diff-algorithm", "ignore-space-change", "ignore-all-space",
    "ignore-space-at-eol", "ignore-cr-at-eol", "renormalize", "no-renormalize", "no-renames", "find-renames",
    "rename-threshold", "subtree", "whitespace", "ignore-whitespace", "reject", "exclude", "include",
];

/// `hosts` are those that the jail may reach. With none, it reaches all.
pub(crate) fn check_content(
    control: &Control,
    old: &[u8],
    new: &[u8],
    rules: &Rules,
    hosts: Option<&Hosts>,
) -> CheckResult {
    // No more than this is ever read of it.
    if new.len() as u64 > small_file::MAX_LEN {
        return Err("it is larger than 1 MiB".into());
    }
    match control.kind {
        ControlKind::Directory | ControlKind::Forbidden => Err("the host's git runs what it says".into()),
        _ if old == new => Ok(()),
        ControlKind::Config => config(control, old, new, rules, hosts),
        ControlKind::DotGit => checkouts::check_git_file(&control.base, new, rules),
        ControlKind::CommonDir => common_dir(&control.base, new),
        ControlKind::Backlink => backlink(&control.base, new, rules),
        ControlKind::Todo => todo(old, new),
        ControlKind::Strategy => strategy(new.trim_ascii_end()),
        ControlKind::Options => options(new),
        ControlKind::SequencerOptions => entries(new)?.iter().try_for_each(|entry| match &*entry.name {
            "strategy" => strategy(entry.bytes()),
            "strategy-option" => options(entry.bytes()),
            "gpg-sign" => Err("the host's git would sign with the key that it names".into()),
            _ => Ok(()),
        }),
        ControlKind::RerereList if new.is_empty() => Ok(()),
        ControlKind::RerereList => Err("the host's git would read and write the files that it lists".into()),
    }
}

fn entries(text: &[u8]) -> Result<Vec<ConfigEntry>, String> {
    let parsed = syntax::parse(text);
    if parsed.is_valid { Ok(parsed.entries) } else { Err("it is not a valid config file".into()) }
}

/// All but the harmless keys must stay as they are, and in their order.
fn config(control: &Control, old: &[u8], new: &[u8], rules: &Rules, hosts: Option<&Hosts>) -> CheckResult {
    let (old, new) = (syntax::parse(old).entries, entries(new)?);
    let is_own = rules.must_stay(&control.base.join("config"));
    let has_checkout = is_own || control.base.iter().any(|name| name.eq_ignore_ascii_case(".git"));
    let is_harmless = |entry: &ConfigEntry| {
        match (&*entry.section, &entry.subsection, &*entry.name) {
            ("core", None, "worktree") => checkouts::is_submodules_worktree(&control.base, entry.bytes(), rules),
            // git would then run a setting's relative program from wherever it is started.
            ("core", None, "bare") if has_checkout => entry.bytes() == b"false",
            // Refs in a reftable cannot be checked.
            ("extensions", None, "refstorage") if is_own => false,
            _ => keys::is_harmless(entry),
        }
    };
    let refusal = |entry: &ConfigEntry| Err(format!("`{entry}` is not known to be harmless"));
    // These go when their remote, branch or submodule does.
    let may_go = |entry: &ConfigEntry| {
        entry.subsection.is_some() && ["remote", "branch", "submodule"].contains(&&*entry.section)
    };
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

/// In a partial clone even `git status` may fetch, so a jail could have the host call any address.
fn partial_clone(
    control: &Control,
    old: &[ConfigEntry],
    new: &[ConfigEntry],
    rules: &Rules,
    hosts: &Hosts,
) -> CheckResult {
    let makes_partial = |entry: &ConfigEntry| {
        entry.is("extensions", "partialclone")
            || entry.is("remote", "promisor")
            || entry.is("remote", "partialclonefilter")
    };
    let known: HashSet<&ConfigEntry> = old.iter().collect();
    let added: Vec<&ConfigEntry> = new.iter().filter(|entry| !known.contains(entry)).collect();
    let becomes_partial = added.iter().any(|entry| makes_partial(entry));
    if !becomes_partial && !added.iter().any(|entry| entry.is("remote", "url")) {
        return Ok(());
    }
    let others = Repository::new(&control.base, control.base.clone(), true).settings(&rules.git.home);
    let all: Vec<&ConfigEntry> = new.iter().chain(others.all()).collect();
    let is_promisor = |remote: &[u8]| {
        let mut marks = all.iter().filter(|entry| makes_partial(entry));
        marks.any(|entry| entry.subsection.as_deref().unwrap_or(entry.bytes()) == remote)
    };
    for entry in if becomes_partial { &all } else { &added } {
        let Some(remote) = entry.subsection.as_deref().filter(|_| &*entry.section == "remote") else { continue };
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

fn common_dir(git_dir: &Path, text: &[u8]) -> CheckResult {
    match named_path(text, "") {
        Some(named) if named == Path::new("../..") => Ok(()),
        _ => Err(format!("it does not lead to the repository around {}", git_dir.display())),
    }
}

/// `git worktree repair` writes to the file that it names, and `git worktree remove` deletes its directory.
fn backlink(git_dir: &Path, text: &[u8], rules: &Rules) -> CheckResult {
    let target = named_path(text, "").map(|named| Resolver::default().resolve(&git_dir.join(named)).path);
    let is_jails = |path: &Path| matches!(rules.access(path), Some(Access::Write | Access::Private));
    match target {
        // git copies it into a rebase's todo list as it is.
        Some(path) if path.as_os_str().as_encoded_bytes().iter().any(u8::is_ascii_control) => {
            Err("the checkout's name has a control character".into())
        }
        Some(path) if path.ends_with(".git") && path.parent().is_some_and(is_jails) => Ok(()),
        _ => Err("it does not lead to a checkout in the jail".into()),
    }
}

fn todo(old: &[u8], new: &[u8]) -> CheckResult {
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

fn strategy(name: &[u8]) -> CheckResult {
    match STRATEGIES.iter().any(|known| known.as_bytes() == name) {
        true => Ok(()),
        false => Err("the host's git would run its merge strategy as a program".into()),
    }
}

fn options(text: &[u8]) -> CheckResult {
    let text = String::from_utf8_lossy(text);
    let is_harmless = |word: &str| {
        let word = word.trim_matches(['\'', '"']);
        let is_number = |rest: &str| rest.bytes().all(|byte| byte.is_ascii_digit());
        let name = word.trim_start_matches("--").split('=').next().unwrap_or_default();
        !word.contains(['\'', '"', '\\'])
            && (OPTIONS.contains(&name)
                || ["-p", "-C"].iter().any(|flag| word.strip_prefix(flag).is_some_and(is_number)))
    };
    match text.split_ascii_whitespace().find(|word| !is_harmless(word)) {
        Some(word) => Err(format!("the option {word} is not known to be harmless")),
        None => Ok(()),
    }
}
