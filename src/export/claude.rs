//! The settings of Claude Code: its sandbox for Bash, and permission rules for its file tools.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::outline::{Outline, globs, loosely};
use super::srt;
use crate::Result;
use crate::policy::{Access, Host, Rules};

pub(super) fn settings(outline: &mut Outline) -> Result<Value> {
    let (filesystem, network) = (srt::filesystem(outline, "claude")?, srt::network(outline));
    let mut denied = file_rules(outline);
    if !outline.policy.switches().engine.web_search {
        denied.push("WebSearch".into());
    }
    // Rules cannot say "no other host", and `allow` would open each port of one.
    denied.push("WebFetch".into());
    if outline.hosts.allow.iter().any(|rule| !matches!(Host::with_port(&rule.to_string()), Some((Host::Address(_), _))))
    {
        outline.stricter("WebFetch is off; to allow the policy's hosts, remove that rule and add `jail hook`");
    }
    let workspace = outline.policy.workspace();
    let writable = outline.paths().filter(|(path, rule)| rule.access == Access::Write && !path.starts_with(workspace));
    let directories: Vec<&Path> = writable.map(|(path, _)| path).filter(|path| path.is_dir()).collect();
    let settings = json!({
        "sandbox": {
            "enabled": true,
            "failIfUnavailable": true,
            "allowUnsandboxedCommands": false,
            "filesystem": filesystem,
            "network": network,
        },
        "permissions": { "additionalDirectories": directories, "deny": denied },
    });
    outline.not_enforced("the cleared environment");
    outline.not_enforced("Claude asks before a file tool uses an unlisted path; `jail hook` refuses it");
    outline
        .not_enforced("Claude asks before a command reaches an unlisted host, and an allowed name may lead to the LAN");
    Ok(settings)
}

/// What the file tools are denied. Nothing overrides such a rule.
fn file_rules(outline: &mut Outline) -> Vec<String> {
    let denied = denies(&outline.rules).map(Path::to_owned).collect();
    let denied = outline.close_whole(denied, Access::is_visible, "closed to Claude's file tools");
    let read_only = outline.paths().filter(|(path, rule)| {
        let holds_write = outline.rules.beneath(path).any(|(_, rule)| rule.access == Access::Write);
        // Outside what is writable, Claude asks.
        let needs_rule = !holds_write || outline.around(path) == Some(Access::Write);
        matches!(rule.access, Access::Read | Access::Protect) && !rule.is_public() && needs_rule
    });
    let read_only = read_only.map(|(path, _)| path.to_owned()).collect();
    let read_only =
        outline.close_whole(read_only, |access| access == Access::Write, "read-only to Claude's file tools");
    let reads = permissions("Read", denied.iter().map(PathBuf::as_path), &outline.rules);
    [reads, permissions("Edit", denied.iter().chain(&read_only).map(PathBuf::as_path), &outline.rules)].concat()
}

/// The `Read` rules for an engine that also has the hook, which decides on a deny with a grant in it.
pub(crate) fn denied_reads(rules: &Rules) -> Vec<String> {
    permissions("Read", denies(rules).filter(|path| !has_opening(rules, path)), rules)
}

fn denies(rules: &Rules) -> impl Iterator<Item = &Path> {
    rules.iter().filter(|(_, rule)| rule.access == Access::Deny && rule.glob.is_none()).map(|(path, _)| path)
}

/// The rules of `tool` for `paths`, and for the deny globs.
fn permissions<'a>(tool: &str, paths: impl Iterator<Item = &'a Path>, rules: &Rules) -> Vec<String> {
    let globs = globs(rules).into_iter().map(|glob| format!("{tool}(/{glob})"));
    paths.map(|path| permission(tool, path)).chain(globs).collect()
}

/// A rule for `path` and all beneath it. Two slashes start an absolute one.
pub(crate) fn permission(tool: &str, path: &Path) -> String {
    format!("{tool}(/{})", loosely(path).replace(['(', ')'], "?"))
}

fn has_opening(rules: &Rules, dir: &Path) -> bool {
    rules.beneath(dir).any(|(_, rule)| rule.access.is_visible())
}
