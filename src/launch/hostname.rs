//! The jail's host name, by which a shell's prompt shows where it runs.

use crate::policy::{BASELINE, NetworkMode, Policy};
use crate::rules::{Node, Rules};

/// The most bytes of a label in DNS.
const MAX_LEN: usize = 63;

/// Adds it to the jail's `/etc/hosts`. A jail that has the host's file or network keeps the host's name, which resolves there.
pub(super) fn choose(policy: &Policy, name: Option<&str>, rules: &mut Rules) -> Option<String> {
    let hosts = "/etc/hosts".as_ref();
    let is_own = rules.table.get(hosts).is_some_and(|rule| matches!(rule.node, Node::Synthetic(_)));
    if !is_own || policy.switches().network_mode == NetworkMode::Host {
        return None;
    }
    let label = format!("jail-{}", name.unwrap_or_default());
    let label: String = label.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).take(MAX_LEN).collect();
    let hostname = label.trim_end_matches('-');
    rules.add_synthetic(hosts.into(), format!("127.0.0.1 localhost {hostname}\n::1 localhost\n"), BASELINE);
    Some(hostname.to_owned())
}
