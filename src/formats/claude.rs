//! The settings of Claude Code: its sandbox for Bash, and permission rules for its file tools.

use std::path::Path;

use serde_json::{Value, json};

use super::outline::{Outline, globs, loosely};
use super::srt;
use crate::Result;
use crate::policy::{Access, Host, Rules};

pub(super) fn settings(outline: &mut Outline) -> Result<Value> {
    let (filesystem, network) = (srt::filesystem(outline, "claude")?, srt::network(outline));
    let mut denied = denied_reads(&outline.rules);
    let closed = outline.paths().filter(|(path, rule)| match rule.access {
        Access::Deny => rule.glob.is_none() && !has_opening(&outline.rules, path),
        Access::Read | Access::Protect => !outline.rules.beneath(path).any(|(_, rule)| rule.access == Access::Write),
        Access::Write | Access::Private => false,
    });
    let unwritable = closed.filter(|(_, rule)| !rule.is_public()).map(|(path, _)| permission("Edit", path));
    denied.extend(unwritable.chain(globs(&outline.rules).iter().map(|glob| format!("Edit(/{glob})"))));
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

/// The `Read` rules for the denies. Nothing overrides one, so a deny with a grant in it has none.
pub(crate) fn denied_reads(rules: &Rules) -> Vec<String> {
    let denied = rules.iter().filter(|(_, rule)| rule.access == Access::Deny && rule.glob.is_none());
    let paths = denied.filter(|(path, _)| !has_opening(rules, path)).map(|(path, _)| permission("Read", path));
    paths.chain(globs(rules).iter().map(|glob| format!("Read(/{glob})"))).collect()
}

/// A rule for `path` and all beneath it. Two slashes start an absolute one.
pub(crate) fn permission(tool: &str, path: &Path) -> String {
    format!("{tool}(/{})", loosely(path).replace(['(', ')'], "?"))
}

fn has_opening(rules: &Rules, dir: &Path) -> bool {
    rules.beneath(dir).any(|(_, rule)| rule.access.shows())
}
