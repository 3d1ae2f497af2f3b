//! A permission profile of Codex, named `jail`.

use toml::{Table, Value};

use super::outline::{Outline, text};
use crate::Result;

pub(super) fn profile(outline: &mut Outline) -> Result<Table> {
    outline.note_for_wrapper();
    let mut lists = outline.lists()?;
    lists.read.extend(outline.installation("codex"));
    // Codex keeps all of it read-only, and fails on a missing path that it is told to protect there.
    let git = format!("{}/.git/", text(outline.policy.workspace())?);
    if lists.protect.iter().any(|path| path.starts_with(&git)) {
        lists.protect.retain(|path| !path.starts_with(&git));
        lists.protect.push(git.trim_end_matches('/').into());
        outline.stricter("all of .git is read-only");
    }
    let mut filesystem = Table::from_iter([(":root".into(), if outline.is_broad() { "read" } else { "deny" }.into())]);
    if !outline.is_broad() {
        // Only its `:minimal` has the links in `/`. It also has all of /etc, which ours has not.
        filesystem.extend([(":minimal".into(), "read".into()), ("/etc".into(), "deny".into())]);
    }
    for (paths, access) in [(lists.read, "read"), (lists.protect, "read"), (lists.write, "write"), (lists.deny, "deny")]
    {
        filesystem.extend(paths.into_iter().filter(|path| path != "/").map(|path| (path, Value::from(access))));
    }
    if !outline.hosts.allow.is_empty() {
        outline.stricter("no network, since a profile alone would open all of it");
    }
    let enabled = outline.shares_network();
    let search = if outline.policy.switches().engine.web_search { "live" } else { "disabled" };
    // Names alone: a value may be a secret.
    let names: Vec<String> =
        outline.policy.environment().into_keys().filter_map(|name| name.into_string().ok()).collect();
    outline.stricter("only the variables that a command would have now are kept, and none is set");
    Ok(toml::toml! {
        default_permissions = "jail"
        web_search = search
        [shell_environment_policy]
        include_only = names
        [permissions.jail]
        filesystem = filesystem
        [permissions.jail.network]
        enabled = enabled
    })
}
