//! Keeps Grep and Glob from what is denied beneath the directory that they search.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use globset::GlobBuilder;

use super::files::replacing;
use super::types::{Call, Hook, Verdict};
use crate::Result;
use crate::policy::{Access, Operation, Rule, Rules};

/// More would not fit on ripgrep's command line.
const MAX_EXCLUSIONS: usize = 2000;

impl Hook {
    /// Grep's `glob` is a list in which a later entry wins, so exclusions can be added to it.
    pub(super) fn on_grep(&self, call: &Call) -> Result<Verdict> {
        let (rules, written) = (self.policy.rules()?, call.optional("path")?.unwrap_or("."));
        let root = match self.judge(&rules, Operation::Read, &self.absolute(call, written)?) {
            Ok(decision) => decision,
            Err(verdict) => return Ok(self.unless_it_holds_a_deny(verdict, &rules, &self.absolute(call, written)?)),
        };
        let mut replaced = replacing("path", written, &root.path)?;
        let excluded: BTreeSet<String> =
            closed_beneath(&rules, &root.path).flat_map(|(path, rule)| exclusions(path, rule, &root.path)).collect();
        if excluded.len() > MAX_EXCLUSIONS {
            return Ok(Verdict::Deny(format!("too many denied files lie in {written}; search a part of it")));
        }
        if !excluded.is_empty() {
            let globs = call.optional("glob")?.into_iter().chain(excluded.iter().map(String::as_str));
            replaced.push(("glob", globs.collect::<Vec<_>>().join(" ")));
        }
        Ok(Verdict::Allow(root.to_string(), replaced))
    }

    /// Glob takes one pattern, so a search that could list something denied is refused.
    pub(super) fn on_glob(&self, call: &Call) -> Result<Verdict> {
        let (rules, pattern) = (self.policy.rules()?, Path::new(call.required("pattern")?));
        let is_plain = |name: &&std::ffi::OsStr| !name.as_encoded_bytes().iter().any(|byte| b"*?[{\\".contains(byte));
        let fixed: PathBuf = pattern.parent().unwrap_or(pattern).iter().take_while(is_plain).collect();
        let rest = pattern.strip_prefix(&fixed).unwrap_or(pattern).to_string_lossy();
        if rest.split(['/', '{', ',', '}']).any(|name| name == "..") {
            return Ok(Verdict::Deny("`..` after a wildcard could lead anywhere".into()));
        }
        let dir = match fixed.starts_with("~") {
            true => self.absolute(call, &fixed.to_string_lossy())?,
            false => self.absolute(call, call.optional("path")?.unwrap_or("."))?.join(&fixed),
        };
        let root = match self.judge(&rules, Operation::Read, &dir) {
            Ok(decision) => decision,
            Err(verdict) => return Ok(self.unless_it_holds_a_deny(verdict, &rules, &dir)),
        };
        // In the engine's jail, the search itself runs in a command's.
        let mut closed = closed_beneath(&rules, &root.path).filter(|_| self.jailed.is_none());
        Ok(
            match closed
                .any(|(path, _)| could_list(&rest, path.strip_prefix(&root.path).unwrap_or(path), path.is_dir()))
            {
                true => {
                    Verdict::Deny("the pattern could match something denied; narrow it, or name a subdirectory".into())
                }
                false => Verdict::Allow(root.to_string(), Vec::new()),
            },
        )
    }

    /// A user who is asked about a directory cannot tell that its search would show denied files.
    fn unless_it_holds_a_deny(&self, verdict: Verdict, rules: &Rules, dir: &Path) -> Verdict {
        let dir = dir.canonicalize().unwrap_or_else(|_| dir.to_owned());
        let mut denied = rules.iter().filter(|(_, rule)| rule.access == Access::Deny && rule.exists());
        match verdict {
            Verdict::Ask(_) if denied.any(|(path, _)| path.starts_with(&dir)) => {
                Verdict::Deny(format!("{} holds denied files; search a part of it", dir.display()))
            }
            verdict => verdict,
        }
    }
}

/// What exists beneath `root` that a jail would not see.
fn closed_beneath<'a>(rules: &'a Rules, root: &'a Path) -> impl Iterator<Item = (&'a Path, &'a Rule)> {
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
    let mut beginnings = pattern.match_indices('/').map(|(end, _)| &pattern[..end]);
    matches(pattern, path) || is_dir && beginnings.any(|beginning| matches(beginning, path))
}
