//! The settings of Claude Code: its sandbox for Bash, and permission rules for its file tools.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::exporter::{Exporter, globs, path_as_glob};
use super::srt;
use crate::Result;
use crate::policy::{Access, Host, Rules};

pub(super) fn settings(exporter: &mut Exporter) -> Result<Value> {
    let (filesystem, network) = (srt::filesystem(exporter, "claude")?, srt::network(exporter));
    let mut denied = file_rules(exporter);
    if !exporter.policy.switches().engine.web_search {
        denied.push("WebSearch".into());
    }
    // Rules cannot say "no other host", and `allow` would open each port of one.
    denied.push("WebFetch".into());
    if exporter
        .hosts
        .allow
        .iter()
        .any(|rule| !matches!(Host::with_port(&rule.to_string()), Some((Host::Address(_), _))))
    {
        exporter.stricter("WebFetch is off; to allow the policy's hosts, remove that rule and add `jail hook`");
    }
    let workspace = exporter.policy.workspace();
    let writable = exporter.paths().filter(|(path, rule)| rule.access == Access::Write && !path.starts_with(workspace));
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
    exporter.not_enforced("the cleared environment");
    exporter.not_enforced("Claude asks before a file tool uses an unlisted path; `jail hook` refuses it");
    exporter
        .not_enforced("Claude asks before a command reaches an unlisted host, and an allowed name may lead to the LAN");
    Ok(settings)
}

/// What the file tools are denied. Nothing overrides such a rule.
fn file_rules(exporter: &mut Exporter) -> Vec<String> {
    let denied = denies(&exporter.rules).map(Path::to_owned).collect();
    let denied = exporter.deny_whole(denied, Access::is_visible, "closed to Claude's file tools");
    let read_only = exporter.paths().filter(|(path, rule)| {
        let holds_write = exporter.rules.beneath(path).any(|(_, rule)| rule.access == Access::Write);
        // Outside what is writable, Claude asks.
        let needs_rule = !holds_write || exporter.around(path) == Some(Access::Write);
        matches!(rule.access, Access::Read | Access::Protect) && !rule.is_public() && needs_rule
    });
    let read_only = read_only.map(|(path, _)| path.to_owned()).collect();
    let read_only =
        exporter.deny_whole(read_only, |access| access == Access::Write, "read-only to Claude's file tools");
    let reads = permissions("Read", denied.iter().map(PathBuf::as_path), &exporter.rules);
    [reads, permissions("Edit", denied.iter().chain(&read_only).map(PathBuf::as_path), &exporter.rules)].concat()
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
    format!("{tool}(/{})", path_as_glob(path).replace(['(', ')'], "?"))
}

fn has_opening(rules: &Rules, dir: &Path) -> bool {
    rules.beneath(dir).any(|(_, rule)| rule.access.is_visible())
}
