//! Keeps Grep and Glob from what is denied beneath the directory that they search.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use globset::GlobBuilder;

use super::files::replacing;
use super::types::{Hook, Permission, ToolCall};
use crate::Result;
use crate::policy::{Access, Operation, Rule, Rules};

/// More would not fit on ripgrep's command line.
const MAX_EXCLUSIONS: usize = 2000;

impl Hook {
    /// Grep's `glob` is a list in which a later entry wins, so exclusions can be added to it.
    pub(super) fn on_grep(&self, call: &ToolCall) -> Result<Permission> {
        let (rules, written) = (self.policy.rules()?, call.optional("path")?.unwrap_or("."));
        let dir = self.absolute(call, written)?;
        let root = match self.check_path(&rules, Operation::Read, &dir) {
            Ok(decision) => decision,
            Err(permission) => return Ok(self.unless_it_holds_a_deny(permission, &rules, &dir)),
        };
        let mut replaced = replacing("path", written, &root.path)?;
        let excluded: BTreeSet<String> =
            hidden_beneath(&rules, &root.path).flat_map(|(path, rule)| exclusions(path, rule, &root.path)).collect();
        if excluded.len() > MAX_EXCLUSIONS {
            return Ok(Permission::Deny(format!("too many denied files lie in {written}; search a part of it")));
        }
        if !excluded.is_empty() {
            let globs = call.optional("glob")?.into_iter().chain(excluded.iter().map(String::as_str));
            replaced.push(("glob", globs.collect::<Vec<_>>().join(" ")));
        }
        Ok(Permission::Allow(root.to_string(), replaced))
    }

    /// Glob takes one pattern, so a search that could list something denied is refused.
    pub(super) fn on_glob(&self, call: &ToolCall) -> Result<Permission> {
        let (rules, pattern) = (self.policy.rules()?, Path::new(call.required("pattern")?));
        let is_plain = |name: &&std::ffi::OsStr| !name.as_encoded_bytes().iter().any(|byte| b"*?[{\\".contains(byte));
        let fixed: PathBuf = pattern.parent().unwrap_or(pattern).iter().take_while(is_plain).collect();
        let rest = pattern.strip_prefix(&fixed).unwrap_or(pattern).to_string_lossy();
        if rest.split(['/', '{', ',', '}']).any(|name| name == "..") {
            return Ok(Permission::Deny("`..` after a wildcard could lead anywhere".into()));
        }
        let dir = match fixed.starts_with("~") {
            true => self.absolute(call, &fixed.to_string_lossy())?,
            false => self.absolute(call, call.optional("path")?.unwrap_or("."))?.join(&fixed),
        };
        let root = match self.check_path(&rules, Operation::Read, &dir) {
            Ok(decision) => decision,
            Err(permission) => return Ok(self.unless_it_holds_a_deny(permission, &rules, &dir)),
        };
        let is_listed = |path: &Path| could_list(&rest, path.strip_prefix(&root.path).unwrap_or(path), path.is_dir());
        // In the engine's jail, the search itself runs in a command's.
        if self.jailed.is_none() && hidden_beneath(&rules, &root.path).any(|(path, _)| is_listed(path)) {
            return Ok(Permission::Deny(
                "the pattern could match something denied; narrow it, or name a subdirectory".into(),
            ));
        }
        Ok(Permission::Allow(root.to_string(), Vec::new()))
    }

    /// A user who is asked about a directory cannot tell that its search would show denied files.
    fn unless_it_holds_a_deny(&self, permission: Permission, rules: &Rules, dir: &Path) -> Permission {
        let dir = dir.canonicalize().unwrap_or_else(|_| dir.to_owned());
        let mut denied = rules.iter().filter(|(_, rule)| rule.access == Access::Deny && rule.exists());
        match permission {
            Permission::Ask(_) if denied.any(|(path, _)| path.starts_with(&dir)) => {
                Permission::Deny(format!("{} holds denied files; search a part of it", dir.display()))
            }
            permission => permission,
        }
    }
}

/// What exists beneath `root` that a jail would not see.
fn hidden_beneath<'a>(rules: &'a Rules, root: &'a Path) -> impl Iterator<Item = (&'a Path, &'a Rule)> {
    let closed = rules.iter().filter(|(_, rule)| rule.exists() && (rule.access == Access::Deny || rule.is_jails_own()));
    closed.filter(move |(path, _)| path.starts_with(root) && *path != root)
}

/// Globs for `path`, wherever at or above `root` ripgrep starts, or beside it.
fn exclusions(path: &Path, rule: &Rule, root: &Path) -> Vec<String> {
    // The engine splits its list at spaces and commas.
    let plain =
        |byte: &u8| if byte.is_ascii_alphanumeric() || b"/._-".contains(byte) { char::from(*byte) } else { '?' };
    let from = |dir: &Path| -> String {
        path.strip_prefix(dir).unwrap_or(path).as_os_str().as_encoded_bytes().iter().map(plain).collect()
    };
    match path.parent().filter(|_| rule.glob.as_ref().is_some_and(|glob| glob.is_by_name())) {
        Some(dir) => vec![format!("!**/{}", from(dir))],
        None => root
            .ancestors()
            .map(|dir| format!("!{}/{}", if dir.parent().is_some() { "" } else { "**" }, from(dir)))
            .collect(),
    }
}

/// Whether `pattern`, as ripgrep reads it, could match `path` or anything in it.
fn could_list(pattern: &str, path: &Path, is_dir: bool) -> bool {
    let matches = |pattern: &str, path: &Path| {
        let glob = GlobBuilder::new(pattern).literal_separator(true).case_insensitive(true).build();
        glob.map_or(true, |glob| glob.compile_matcher().is_match(path))
    };
    if pattern.starts_with('!') {
        return true;
    }
    if !pattern.contains('/') {
        return is_dir || matches(&format!("**/{pattern}"), path);
    }
    let mut prefixes = pattern.match_indices('/').map(|(end, _)| &pattern[..end]);
    matches(pattern, path) || is_dir && prefixes.any(|prefix| matches(prefix, path))
}
