//! The files that exist only in the jail: the host's would tell more than a program needs.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::baseline::BASELINE;
use crate::policy::{Account, Caller};
use crate::rules::git::{self, GitContext};
use crate::rules::symlinks::{Resolver, lstat};
use crate::rules::{Access, Node, Operation, Rule, Rules};
use crate::sys::users;
use crate::util::dir::children;
use crate::util::small_file;
use crate::util::text::has_login;

/// With the aliases, what git needs to work as the user's. Credentials, helpers and URL rewrites stay outside.
const GIT_KEYS: [(&str, &str); 7] = [
    ("user", "name"),
    ("user", "email"),
    ("init", "defaultbranch"),
    ("pull", "ff"),
    ("pull", "rebase"),
    ("push", "default"),
    ("push", "autosetupremote"),
];

const SSH_SETTINGS: &str = "/etc/ssh/ssh_config.d";

pub(super) fn add(rules: &mut Rules, account: &Account, has_gateway: bool) {
    let Account { uid, gid, name, home, .. } = account;
    let home = home.to_str().filter(|home| !home.contains([':', '\n'])).unwrap_or("/tmp");
    let group = account.listed_home.as_ref().and_then(|_| users::group_name(*gid)).unwrap_or_else(|| name.clone());
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    // Whatever belongs to another user shows as 65534.
    let passwd = format!(
        "root:x:0:0::/root:/bin/sh\n{name}:x:{uid}:{gid}::{home}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"
    );
    let group = format!("root:x:0:\n{group}:x:{gid}:\nnogroup:x:65534:\n");
    for (path, content) in [("/etc/passwd", passwd), ("/etc/group", group)] {
        // The host's file, where it is granted, serves unless the account is not in it.
        let cover = account.listed_home.is_none() && rules.access(path.as_ref()) != Some(Access::Write);
        place(rules, path.into(), content, cover);
    }
    for (path, content) in [
        ("/etc/hosts", format!("127.0.0.1 localhost {host}\n::1 localhost\n")),
        ("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n".into()),
        // An answer may wait for a package index, or for a person. The C library allows no more than this.
        ("/etc/resolv.conf", "nameserver 127.0.0.1\nsearch .\noptions timeout:30 attempts:5\n".into()),
    ] {
        // Where the host's is shown and is a link, as into /run, the file goes where that leads.
        let shown = rules.access(path.as_ref()).is_some_and(Access::is_visible);
        let path = if has_gateway && shown { Resolver::default().resolve(path.as_ref()).path } else { path.into() };
        place(rules, path, content, has_gateway);
    }
    copy_ssh_settings(rules);
}

/// ssh refuses an included file that is neither root's nor its user's, and in a jail root's files seem to be nobody's.
fn copy_ssh_settings(rules: &mut Rules) {
    if rules.access(SSH_SETTINGS.as_ref()) != Some(Access::Read) {
        return;
    }
    for file in children(SSH_SETTINGS.as_ref()) {
        let decision = rules.decide(Operation::Read, &file);
        let is_public = decision.path.metadata().is_ok_and(|found| found.mode() & 0o004 != 0);
        if decision.allowed
            && is_public
            && rules.access(&decision.path) == Some(Access::Read)
            && let Some(content) = small_file::read_text(&decision.path)
        {
            place(rules, decision.path, content, true);
        }
    }
}

/// What git needs to work as it does outside.
pub(super) fn add_for_git(
    rules: &mut Rules,
    home: &Path,
    context: &GitContext,
    caller: &Caller,
    account: &Account,
    takes_paths: bool,
) {
    let (git, workspace, mut config) = (&context.global, &*context.workspace, String::new());
    // Root's files in a read grant seem to be another user's.
    let is_read_grant =
        |(path, rule): (&Path, &Rule)| rule.access == Access::Read && (rule.globs_apply || path.parent().is_none());
    if account.stands_in_for_root && (takes_paths || rules.iter().any(is_read_grant)) {
        config.push_str("[safe]\n\tdirectory = *\n");
    }
    let aliases: BTreeSet<(&str, &str)> =
        git.all().filter(|entry| &*entry.section == "alias").map(|entry| ("alias", &*entry.name)).collect();
    for (section, key) in GIT_KEYS.into_iter().chain(aliases) {
        if let Some(value) = git
            .last(section, key)
            .map(String::from_utf8_lossy)
            .filter(|value| section != "alias" || is_plain_alias(value))
        {
            let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            let _ = writeln!(config, "[{section}]\n\t{key} = \"{value}\"");
        }
    }
    // Without the user's own list, `git add -A` would commit what they never mean to.
    let usual = || caller.dir("XDG_CONFIG_HOME", ".config").join("git/ignore");
    let list = git.last("core", "excludesfile").map_or_else(usual, |list| git::expand(list, workspace, &caller.home));
    // A jail must have had no say in which file that is.
    let is_plain = |file: &PathBuf| {
        !Resolver::default()
            .resolve(file)
            .names()
            .any(|name| matches!(rules.access(name), Some(Access::Write | Access::Protect | Access::Deny)))
    };
    let users = small_file::read_text(&list)
        .filter(|_| git.files.iter().chain([&list]).filter(|file| file.is_file()).all(is_plain));
    // And it gives up on everything if it meets a file that it cannot open.
    let denied = rules
        .beneath(workspace)
        .filter(|(_, rule)| rule.access == Access::Deny)
        .filter_map(|(path, _)| path.strip_prefix(workspace).ok()?.to_str());
    let literal = |path: &str| {
        path.chars().fold("/".to_owned(), |line, c| {
            line + &match c {
                '\n' => "?".to_owned(),
                '*' | '?' | '[' | '\\' | ' ' => format!("\\{c}"),
                _ => c.to_string(),
            }
        })
    };
    let globs = rules.globs().iter().flat_map(|glob| glob.for_gitignore(workspace));
    let spared =
        rules.exceptions().iter().flat_map(|glob| glob.for_gitignore(workspace)).map(|glob| format!("!{glob}"));
    let ignored: Vec<String> = globs.chain(spared).chain(users).chain(denied.map(literal)).collect();
    // Not /etc/gitconfig: where git looks for that depends on how it was built.
    for (file, content) in [(".gitconfig", config), (".config/git/ignore", ignored.join("\n"))] {
        if !content.is_empty() {
            place(rules, home.join(file), content, false);
        }
    }
}

/// Whether it runs only git, and names no login. Any other command line could hold a token.
fn is_plain_alias(alias: &str) -> bool {
    let is_git = |command: &str| command.split_whitespace().next().is_none_or(|program| program == "git");
    let runs_only_git =
        alias.strip_prefix('!').is_none_or(|script| script.split(['&', '|', ';', '\n', '`', '(']).all(is_git));
    let lower = alias.to_lowercase();
    let names_login = ["credential", "header", "password", "secret", "token"].iter().any(|word| lower.contains(word));
    runs_only_git && !names_login && !has_login(alias)
}

/// Adds the file where the host's does not show. With `cover`, also over one that does.
fn place(rules: &mut Rules, path: PathBuf, content: String, cover: bool) {
    let free = match rules.above(&path).next() {
        None => true,
        Some((_, rule)) if rule.access.is_visible() => cover && lstat(&path) == Node::File,
        Some((at, rule)) => at != path && (rule.access == Access::Private || at == Path::new("/")),
    };
    if free {
        rules.add_synthetic(path, content, BASELINE);
    }
}
