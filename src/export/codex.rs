//! A permission profile of Codex, named `jail`.

use toml::{Table, Value};

use super::exporter::{Exporter, text};
use crate::Result;

pub(super) fn profile(exporter: &mut Exporter) -> Result<Table> {
    exporter.note_for_wrapper();
    let mut lists = exporter.lists()?;
    lists.read.extend(exporter.installation("codex"));
    // Codex keeps all of it read-only, and fails on a missing path that it is told to protect there.
    let git = format!("{}/.git/", text(exporter.policy.workspace())?);
    if lists.protect.iter().any(|path| path.starts_with(&git)) {
        lists.protect.retain(|path| !path.starts_with(&git));
        lists.protect.push(git.trim_end_matches('/').into());
        exporter.stricter("all of .git is read-only");
    }
    let mut filesystem = Table::from_iter([(":root".into(), if exporter.is_broad() { "read" } else { "deny" }.into())]);
    if !exporter.is_broad() {
        // Only its `:minimal` has the links in `/`. It also has all of /etc, which ours has not.
        filesystem.extend([(":minimal".into(), "read".into()), ("/etc".into(), "deny".into())]);
    }
    for (paths, access) in [(lists.read, "read"), (lists.protect, "read"), (lists.write, "write"), (lists.deny, "deny")]
    {
        filesystem.extend(paths.into_iter().filter(|path| path != "/").map(|path| (path, Value::from(access))));
    }
    if !exporter.hosts.allow.is_empty() {
        exporter.stricter("no network, since a profile alone would open all of it");
    }
    let enabled = exporter.shares_network();
    let search = if exporter.policy.switches().engine.web_search { "live" } else { "disabled" };
    // Names alone: a value may be a secret.
    let names: Vec<String> =
        exporter.policy.environment().into_keys().filter_map(|name| name.into_string().ok()).collect();
    exporter.stricter("only the variables that a command would have now are kept, and none is set");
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
