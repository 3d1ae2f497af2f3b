//! The settings of sandbox-runtime, which Claude Code's own sandbox is built on.

use serde_json::{Value, json};

use super::exporter::{Exporter, path_as_glob};
use crate::Result;
use crate::policy::{Access, Host, HostRule};

/// Where no allowed name may lead. `srt` refuses loopback and link-local addresses by itself.
const PRIVATE: [&str; 5] = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"];

pub(super) fn settings(exporter: &mut Exporter) -> Result<Value> {
    let mut settings = json!({ "filesystem": filesystem(exporter, "srt")?, "network": network(exporter) });
    settings["network"]["deniedResolvedAddresses"] = json!(PRIVATE);
    exporter.not_enforced("the cleared environment");
    Ok(settings)
}

pub(super) fn filesystem(exporter: &mut Exporter, program: &str) -> Result<Value> {
    exporter.note_for_wrapper();
    exporter.not_enforced("/sys is readable, and /tmp/claude is shared with the host");
    let mut lists = exporter.lists()?;
    lists.read.extend(exporter.installation(program));
    lists.deny.extend(exporter.hidden_denies_in_sys().map(path_as_glob));
    // `denyRead` leaves a missing path free to be made.
    let denied = exporter.paths().filter(|(path, rule)| {
        rule.access == Access::Deny && rule.glob.is_none() && exporter.around(path) == Some(Access::Write)
    });
    let denied = denied.map(|(path, _)| path.to_owned()).collect();
    let denied = exporter.deny_whole(denied, |access| access == Access::Write, "closed to writes by commands");
    lists.protect.extend(denied.iter().map(|path| path_as_glob(path)));
    // Reading starts from everything.
    lists.read.retain(|path| path != "/");
    if !exporter.is_broad() {
        lists.deny.insert(0, "/".into());
    }
    // The way to its proxy, which closing /tmp would hide. A command can make no Unix socket.
    if !exporter.hosts.allow.is_empty() {
        lists.read.extend(["/tmp/claude-http-*.sock", "/tmp/claude-socks-*.sock"].map(Into::into));
    }
    Ok(json!({
        "denyRead": lists.deny,
        "allowRead": ([lists.read, lists.write.clone()].concat()),
        "allowWrite": lists.write,
        "denyWrite": lists.protect,
    }))
}

pub(super) fn network(exporter: &mut Exporter) -> Value {
    let entries = |rules: &[HostRule]| rules.iter().map(HostRule::to_string).collect::<Vec<_>>();
    let (any, named): (Vec<_>, Vec<_>) =
        entries(&exporter.hosts.allow).into_iter().partition(|entry| entry == "*" || entry.starts_with("*:"));
    // It takes no wildcard for a whole top-level domain either.
    let (wide, named): (Vec<_>, Vec<_>) =
        named.into_iter().partition(|entry| entry.strip_prefix("*.").is_some_and(|rest| !rest.contains('.')));
    if exporter.shares_network() {
        exporter.stricter("no network, in place of the host's");
    }
    for entry in any.iter().chain(&wide) {
        exporter.stricter(format_args!("`{entry}` is left out; list the hosts"));
    }
    // There, an entry with no port opens every port.
    let with_ports = |entry: String| match Host::with_port(entry.trim_start_matches("*.")) {
        Some((_, Some(_))) => vec![entry],
        _ => vec![format!("{entry}:80"), format!("{entry}:443")],
    };
    let allowed: Vec<String> = named.into_iter().flat_map(with_ports).collect();
    json!({ "allowedDomains": allowed, "deniedDomains": entries(&exporter.hosts.deny) })
}
