//! The files outside a git directory that the host's git runs or obeys: hooks elsewhere, their
//! links' targets, included config files, and the scripts that settings name.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::context::GitContext;
use super::repository::Repository;
use super::settings::{self, GitSettings, is_inaccessible_to_jail};
use crate::rules::symlinks::Resolver;
use crate::rules::table::is_within;
use crate::util::small_file::is_missing;
use crate::util::sync::lock;

/// The names in githooks(5).
#[rustfmt::skip]
const HOOKS: [&str; 28] = [
    "applypatch-msg", "pre-applypatch", "post-applypatch", "pre-commit", "pre-merge-commit", "prepare-commit-msg",
    "commit-msg", "post-commit", "pre-rebase", "post-checkout", "post-merge", "pre-push", "pre-receive", "update",
    "proc-receive", "post-receive", "post-update", "reference-transaction", "push-to-checkout", "pre-auto-gc",
    "post-rewrite", "sendemail-validate", "fsmonitor-watchman", "p4-changelist", "p4-prepare-changelist",
    "p4-post-changelist", "p4-pre-submit", "post-index-change",
];

/// The keys whose value is a command, as section and name. `*` is any name.
#[rustfmt::skip]
const COMMANDS: [(&str, &str); 21] = [
    ("core", "fsmonitor"), ("core", "editor"), ("core", "pager"), ("core", "sshcommand"), ("core", "askpass"),
    ("core", "gitproxy"), ("core", "alternaterefscommand"), ("credential", "helper"), ("diff", "external"),
    ("diff", "command"), ("diff", "textconv"), ("filter", "*"), ("gpg", "program"), ("gpg", "defaultkeycommand"),
    ("hook", "command"), ("interactive", "difffilter"), ("merge", "driver"), ("pager", "*"), ("sequence", "editor"),
    ("trailer", "cmd"), ("trailer", "command"),
];

/// Hook managers run the commands that these list. They count once the repository has any hook.
#[rustfmt::skip]
const HOOK_LISTS: [&str; 12] = [
    ".pre-commit-config.yaml", "prek.toml", "lefthook.yml", "lefthook.yaml", "lefthook.toml", "lefthook.json",
    ".lefthook.yml", "lefthook-local.yml", ".lefthook-local.yml", ".lefthook", ".lefthook-local", ".overcommit.yml",
];

/// Where hooks usually lie, for a checkout whose settings are out of sight.
const USUAL_HOOK_DIRS: [&str; 2] = [".husky", ".githooks"];

/// What the git of `repository` runs or obeys. The paths may hold links, and may be missing.
pub(crate) fn named_by(
    repository: &Repository,
    local: &GitSettings,
    context: &GitContext,
) -> std::io::Result<Vec<PathBuf>> {
    let Repository { top, common_dir, .. } = repository;
    let own_files = repository.config_files();
    let is_checked_by_content = |file: &PathBuf| own_files.contains(file) && !file.is_symlink();
    let files = context.global.files.iter().chain(&local.files);
    let mut paths: Vec<PathBuf> = files.filter(|file| !is_checked_by_content(file)).cloned().collect();
    let own_hooks = common_dir.join("hooks");
    let mut hook_dirs = vec![own_hooks.clone()];
    for entry in context.global.all().chain(local.all()).filter(|entry| !entry.bytes().is_empty()) {
        if entry.is("core", "hookspath") {
            // The hooks of a push run in the git directory.
            hook_dirs.extend([top, common_dir].map(|base| settings::path(entry.bytes(), base, &context.home)));
        } else if COMMANDS
            .iter()
            .any(|(section, name)| **section == *entry.section && ["*", &entry.name].contains(name))
        {
            paths.extend(scripts(entry.bytes(), top, &context.home));
        }
    }
    hook_dirs.dedup();
    // Hooks elsewhere may be missing only for now, since they follow a checkout.
    let mut has_hooks = hook_dirs.len() > 1;
    for dir in hook_dirs {
        let real = Resolver::default().resolve(&dir).path;
        // husky's hooks lie in `.husky/_`, and each runs its namesake one level up.
        let husky = dir.parent().filter(|_| dir.ends_with("_")).map(Path::to_owned);
        if top.starts_with(&real) || context.workspace.starts_with(&real) {
            paths.extend(HOOKS.map(|name| dir.join(name)));
            continue;
        }
        for dir in husky.into_iter().chain([dir]) {
            has_hooks |= add_linked_hooks(&dir, &mut paths)?;
            if dir != own_hooks || real != own_hooks {
                paths.push(dir);
            }
        }
    }
    if has_hooks {
        paths.extend(HOOK_LISTS.map(|name| top.join(name)));
    }
    Ok(paths)
}

/// The words of a shell command that name a file.
fn scripts(command: &[u8], top: &Path, home: &Path) -> Vec<PathBuf> {
    let words = command.split(|byte| b" \t\n;&|()<>'\"!=".contains(byte)).filter(|word| !word.is_empty());
    let files = words.enumerate().filter_map(|(index, word)| {
        let path = settings::path(word, top, home);
        // The program itself is looked for on the PATH, unless it has a slash.
        let is_argument = index > 0 && (path.is_file() || word.contains(&b'.') && !word.starts_with(b"-"));
        ((word.contains(&b'/') || is_argument) && !path.is_dir()).then_some(path)
    });
    files.collect()
}

/// Adds the links in `dir`. Returns whether it holds any hook.
fn add_linked_hooks(dir: &Path, paths: &mut Vec<PathBuf>) -> std::io::Result<bool> {
    let entries = match dir.read_dir() {
        Err(error) if is_missing(&error) => return Ok(false),
        Err(error) if is_inaccessible_to_jail(dir, &error) => return Ok(false),
        entries => entries?,
    };
    let mut has_hooks = false;
    for entry in entries {
        let entry = entry?;
        has_hooks |= HOOKS.iter().any(|name| entry.file_name() == *name);
        if entry.file_type()?.is_symlink() {
            paths.push(entry.path());
        }
    }
    Ok(has_hooks)
}

/// As `named_by`, resolved, with each link on the way. Fails if that cannot be told.
pub(super) fn of(repository: &Repository, context: &GitContext) -> std::io::Result<Vec<PathBuf>> {
    let local = repository.settings(&context.home);
    if local.is_incomplete {
        return Err(ErrorKind::PermissionDenied.into());
    }
    let mut named = named_by(repository, &local, context)?;
    if repository.has_git_file && !repository.common_dir.join("config").exists() {
        named.extend(USUAL_HOOK_DIRS.map(|name| repository.top.join(name)));
    }
    let (mut resolver, mut paths) = (Resolver::default(), Vec::new());
    for path in named {
        let resolved = resolver.resolve(&path);
        paths.extend(resolved.links.into_iter().map(|link| link.path).chain([resolved.path]));
    }
    paths.retain(|path| !repository.top.starts_with(path));
    Ok(paths)
}

/// How long what was read of a repository holds, unless the jail itself changes it.
const MAX_AGE: Duration = Duration::from_millis(50);

/// Those files for the repositories around any path, also ones made or configured after the start.
#[derive(Default)]
pub(crate) struct Programs(Mutex<Option<Cache>>);

struct Cache {
    since: Instant,
    by_dir: HashMap<OsString, Arc<[PathBuf]>>,
}

impl Programs {
    /// Those of every repository that the directory `dir` lies in.
    pub fn around(&self, dir: &Path, context: &GitContext) -> std::io::Result<Arc<[PathBuf]>> {
        let mut cache = lock(&self.0);
        cache.take_if(|cache| cache.since.elapsed() > MAX_AGE);
        let by_dir = &mut cache.get_or_insert_with(|| Cache { since: Instant::now(), by_dir: HashMap::new() }).by_dir;
        let (mut programs, mut unknown): (Arc<[PathBuf]>, _) = (Arc::default(), Vec::new());
        for dir in dir.ancestors() {
            if let Some(known) = by_dir.get(dir.as_os_str()) {
                programs = known.clone();
                break;
            }
            unknown.push(dir);
        }
        for dir in unknown.into_iter().rev() {
            match Repository::at(dir) {
                Ok(Some(repository)) => programs = [&programs[..], &of(&repository, context)?].concat().into(),
                Ok(None) => {}
                // Nor can git work that deep.
                Err(error) if error.kind() == ErrorKind::InvalidFilename => {}
                Err(error) if is_inaccessible_to_jail(&dir.join(".git"), &error) => {}
                Err(error) => return Err(error),
            }
            by_dir.insert(dir.into(), programs.clone());
        }
        Ok(programs)
    }

    /// The one that `path` is or lies in.
    pub fn holding(&self, path: &Path, context: &GitContext) -> std::io::Result<Option<PathBuf>> {
        let programs = self.around(path.parent().unwrap_or(path), context)?;
        Ok(programs.iter().find(|program| is_within(path, program)).cloned())
    }

    pub fn forget(&self) {
        *lock(&self.0) = None;
    }
}
