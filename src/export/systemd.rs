//! Directives for the `[Service]` section of a systemd unit.

use std::path::Path;

use super::exporter::{Exporter, text};
use crate::policy::{Access, UnixSockets};
use crate::{Error, Result};

/// What every jail has.
const ALWAYS: [&str; 14] = [
    "NoNewPrivileges=yes",
    "CapabilityBoundingSet=",
    "PrivateDevices=yes",
    "PrivateIPC=yes",
    "PrivateTmp=yes",
    "ProtectProc=invisible",
    "ProtectClock=yes",
    "ProtectKernelLogs=yes",
    "ProtectKernelModules=yes",
    "RestrictSUIDSGID=yes",
    "SystemCallArchitectures=native",
    "SystemCallErrorNumber=EPERM",
    "SystemCallFilter=~@keyring @module @obsolete @raw-io @reboot @swap io_uring_setup",
    "MemorySwapMax=0",
];

pub(super) fn directives(exporter: &mut Exporter) -> Result<String> {
    exporter.note_system_rules();
    let mut lines: Vec<String> = ["[Service]"].iter().chain(&ALWAYS).map(|line| line.to_string()).collect();
    lines.extend(files(exporter)?);
    lines.extend(network(exporter));
    lines.extend(limits(exporter));
    let (switches, account) = (exporter.policy.switches(), exporter.policy.account());
    let own_kernel = ["RestrictNamespaces=yes", "ProtectKernelTunables=yes", "ProtectControlGroups=yes"];
    lines
        .extend(if switches.nesting { &["Delegate=yes"][..] } else { &own_kernel }.iter().map(|line| line.to_string()));
    if switches.lock_personality {
        lines.push("LockPersonality=yes".into());
    }
    if account.stands_in_for_root {
        exporter.not_enforced("the unprivileged user; add `User=`, or export with --user");
    } else {
        lines.extend([format!("User={}", account.uid), format!("Group={}", account.gid)]);
    }
    exporter.not_enforced("a process namespace; the service can signal its user's other processes");
    exporter.stricter("no variable is passed or set; add `Environment=`");
    Ok(lines.join("\n"))
}

fn files(exporter: &mut Exporter) -> Result<Vec<String>> {
    let broad = exporter.is_broad();
    let mut lines = vec![if broad { "ProtectSystem=strict" } else { "TemporaryFileSystem=/:ro" }.to_owned()];
    lines.push("MountAPIVFS=yes".into());
    for link in exporter.top_links().filter(|_| !broad) {
        lines.push(format!("BindReadOnlyPaths={}", quoted("", link)?));
    }
    let mut missing = Vec::new();
    for (path, rule) in exporter.paths().filter(|(path, _)| path.parent().is_some()) {
        let around = exporter.around(path);
        let is_shown = around.is_some_and(Access::is_visible);
        // `PrivateTmp` covers these.
        let tmp = ["/tmp", "/var/tmp"].map(Path::new).into_iter().find(|tmp| path.starts_with(tmp));
        let holds_grant = exporter.rules.beneath(path).any(|(_, rule)| rule.access.is_visible());
        if !rule.exists() && around == Some(Access::Write) {
            missing.push(path.display().to_string());
        }
        lines.push(match rule.access {
            Access::Private if tmp.is_some_and(|tmp| path == tmp || !is_shown) => continue,
            Access::Private => format!("TemporaryFileSystem={}:mode=1777", quoted("", path)?),
            Access::Deny if !is_shown => continue,
            // Nothing can be mounted beneath an inaccessible path.
            Access::Deny if holds_grant => format!("TemporaryFileSystem={}:ro", quoted("", path)?),
            Access::Deny => format!("InaccessiblePaths={}", quoted("-", path)?),
            Access::Write => format!("BindPaths={}", quoted("", path)?),
            Access::Read | Access::Protect => format!("BindReadOnlyPaths={}", quoted("-", path)?),
        });
    }
    // `MountAPIVFS` brings it along.
    for path in exporter.hidden_denies_in_sys() {
        lines.push(format!("InaccessiblePaths={}", quoted("-", path)?));
    }
    if exporter.rules.access("/sys".as_ref()).is_none() {
        exporter.not_enforced("/sys is readable");
    }
    if !missing.is_empty() {
        exporter.not_enforced(format_args!("the rules on paths that are missing at the start: {}", missing.join(", ")));
    }
    if !exporter.rules.globs().is_empty() {
        exporter.not_enforced("deny globs on files that appear after this export");
    }
    Ok(lines)
}

fn network(exporter: &mut Exporter) -> Vec<String> {
    if !exporter.hosts.allow.is_empty() {
        exporter.stricter("no network, since systemd cannot allow a host by name");
    }
    let sockets = exporter.policy.switches().unix_sockets;
    if matches!(sockets, UnixSockets::Listen | UnixSockets::Private) {
        exporter.stricter("no Unix sockets");
    }
    let unix = if sockets == UnixSockets::Visible { " AF_UNIX" } else { "" };
    let mut lines = if exporter.shares_network() { Vec::new() } else { vec!["PrivateNetwork=yes".into()] };
    lines.push(format!("RestrictAddressFamilies=AF_INET AF_INET6 AF_NETLINK{unix}"));
    lines
}

fn limits(exporter: &mut Exporter) -> Vec<String> {
    let limits = exporter.policy.limits();
    if limits.disk.is_some() {
        exporter.not_enforced("the disk limit");
    }
    let always = [
        format!("MemoryMax={}", limits.memory.value.0),
        format!("CPUQuota={}%", limits.cpu.value.0),
        format!("TasksMax={}", limits.tasks.value.0),
    ];
    always.into_iter().chain(limits.timeout.map(|span| format!("RuntimeMaxSec={}ms", span.0.as_millis()))).collect()
}

/// `path` as one word, in which systemd expands nothing.
fn quoted(prefix: &str, path: &Path) -> Result<String> {
    let name = text(path)?;
    if name.contains(char::is_control) {
        let error = Error::new(format_args!("{name} has a control character, which a unit cannot hold"));
        return Err(error.with_fix("rename it"));
    }
    Ok(format!("\"{prefix}{}\"", name.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%")))
}
