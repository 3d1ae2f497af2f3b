//! Decides on the path of a file tool.

use std::path::{Path, PathBuf};

use super::types::{Hook, Permission, ToolCall};
use crate::engine::claude::CONFIG;
use crate::engine::wiring::{HOME, inside};
use crate::policy::{Access, Decision, Operation, Rules, Unlisted};
use crate::rules::git;
use crate::rules::symlinks::Resolver;
use crate::util::lexical::normalize;
use crate::{Error, Result};

impl Hook {
    pub(super) fn on_file(&self, call: &ToolCall, key: &'static str, operation: Operation) -> Result<Permission> {
        let written = call.required(key)?;
        let path = self.absolute(call, written)?;
        if self.jailed.is_some() && is_engines_own(&normalize(&path), operation, self.notes.as_deref()) {
            return Ok(Permission::Allow("it is the engine's own".into(), vec![(key, text(&normalize(&path))?)]));
        }
        Ok(match self.check_path(&self.policy.rules()?, operation, &path) {
            Err(refusal) => refusal,
            // The guard would note a new ref as a jail's. Of this write it would never hear.
            Ok(decision) if operation == Operation::Write && is_gits_own(&decision.path) => {
                Permission::Deny(format!("cannot write {}: only git may change a repository", decision.path.display()))
            }
            // Allowing would lift the mode's ban on changes.
            Ok(_) if operation == Operation::Write && call.permission_mode.as_deref() == Some("plan") => {
                Permission::Abstain
            }
            Ok(decision) => Permission::Allow(decision.to_string(), replacing(key, written, &decision.path)?),
        })
    }

    /// `written` as the engine takes it.
    pub(super) fn absolute(&self, call: &ToolCall, written: &str) -> Result<PathBuf> {
        let path = Path::new(written.trim());
        // In its jail, the engine has put its own home for `~`.
        let own_home = path.strip_prefix(HOME).ok().filter(|_| self.jailed.is_some() && !path.starts_with(CONFIG));
        if let Some(rest) = own_home.or(path.strip_prefix("~").ok()) {
            return Ok(self.policy.absolute("~".as_ref())?.join(rest));
        }
        Ok(self.policy.directory().join(call.cwd.as_deref().unwrap_or(Path::new(""))).join(path))
    }

    /// The decision that allows `path`, or the answer that refuses it.
    pub(super) fn check_path(&self, rules: &Rules, operation: Operation, path: &Path) -> Result<Decision, Permission> {
        // The engine drops `dir/..` before the kernel would follow `dir`. Both readings must pass.
        let [literal, normalized] = [path, &normalize(path)].map(|path| rules.decide(operation, path));
        // A jail stops at what it does not see. An engine that has no jail goes on through the links there.
        let on_host = rules.decide(operation, &Resolver::default().resolve(&normalize(path)).path);
        let is_unlisted =
            |decision: &Decision| decision.rule.as_ref().is_none_or(|(_, rule)| rule.access == Access::Private);
        // A jail has its own of these, which is not what the tool would open.
        let refused = |decision: &&Decision| {
            !decision.allowed || decision.rule.as_ref().is_some_and(|(_, rule)| rule.is_jails_own())
        };
        let Some(refusal) =
            [&on_host, &literal, &normalized].into_iter().filter(refused).min_by_key(|d| is_unlisted(d))
        else {
            return Ok(normalized);
        };
        let asks = self.policy.switches().engine.unlisted == Unlisted::Ask && self.jailed.is_none();
        Err(match is_unlisted(refusal) {
            true if asks => Permission::Ask(format!("no rule covers {}", path.display())),
            true => Permission::Deny(format!("no rule grants {}; `--{operation}` would", path.display())),
            false => Permission::Deny(format!("cannot {operation} {}: {refusal}", path.display())),
        })
    }
}

/// Has the tool use the path that was decided on, which holds no link, if it was given another.
pub(super) fn replacing(key: &'static str, written: &str, decided: &Path) -> Result<Vec<(&'static str, String)>> {
    let decided = text(decided)?;
    Ok(if decided == written { Vec::new() } else { vec![(key, decided)] })
}

fn text(path: &Path) -> Result<String> {
    // The engine would trim it, and so open another file than was decided on.
    let exact =
        path.to_str().filter(|text| text.trim_end_matches(|c: char| c.is_whitespace() || c == '\u{feff}') == *text);
    exact.map(Into::into).ok_or_else(|| Error::new(format_args!("the engine cannot name {}", path.display())))
}

/// Whether `path` holds a repository's refs.
fn is_gits_own(path: &Path) -> bool {
    let beneath = git::enclosing_git_dir(path, Path::new("/")).and_then(|dir| path.strip_prefix(dir).ok());
    beneath.is_some_and(|rest| ["HEAD", "packed-refs", "refs", "logs"].iter().any(|name| rest.starts_with(name)))
}

/// Where Claude keeps long outputs, plans and its notes on the project. No command can write there.
fn is_engines_own(path: &Path, operation: Operation, notes: Option<&Path>) -> bool {
    let in_config = |name| path.starts_with(Path::new(CONFIG).join(name));
    let is_output = in_config("projects") || path.starts_with(inside!("/tmp"));
    notes.is_some_and(|dir| path.starts_with(dir)) || in_config("plans") || is_output && operation == Operation::Read
}
