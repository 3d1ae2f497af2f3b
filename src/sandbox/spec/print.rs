//! A spec as text, for `jail check --spec`. It shows no variable's value and no file's content.

use std::fmt::{self, Display};

use rustix::mount::MountAttrFlags;
use rustix::net::SocketType;

use super::jail::{LimitsSpec, Spec};
use super::root::{Action, RootSpec};
use crate::error::printable;
use crate::sandbox::cgroup::{CgroupLimits, PERIOD};

impl Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = |key: &str, value: String| writeln!(f, "{key:13}{}", printable(&value));
        line("namespaces", self.namespace_names().join(" "))?;
        line("ids", self.ids.to_string())?;
        for (address, prefix) in &self.network.addresses {
            line("network", format!("address {address}/{prefix}"))?;
        }
        if let Some(port) = self.network.lowest_port {
            line("network", format!("unprivileged ports start at {port}"))?;
        }
        for (address, kind) in &self.network.listeners {
            line(
                "network",
                format!("gateway on {address}/{}", if *kind == SocketType::DGRAM { "udp" } else { "tcp" }),
            )?;
        }
        line("root", format!("tmpfs, size={}", self.root.size.to_string_lossy()))?;
        for step in &self.root.steps {
            line("mount", format!("{step}{}", details(&step.action, &self.root)))?;
        }
        for limit in limits(&self.limits) {
            line("limits", limit)?;
        }
        let kept = caps::all().into_iter().filter(|capability| self.capabilities.kept & capability.bitmask() != 0);
        line("capabilities", words(kept.map(|capability| capability.to_string())))?;
        line("landlock", words(self.landlock.iter().map(|landlock| format!("ABI {}", landlock.abi))))?;
        for (path, rights) in self.landlock.iter().flat_map(|landlock| &landlock.grants) {
            let rights = words(rights.iter().map(|right| format!("{right:?}")));
            line("landlock", format!("{}: {rights}", path.to_string_lossy()))?;
        }
        for (answer, calls) in self.seccomp.iter().flat_map(|rules| rules.by_answer()) {
            line("seccomp", format!("{answer}: {}", calls.join(" ")))?;
        }
        line("guard", words(self.guard.iter().map(|guard| format!("{:?}", guard.mode).to_lowercase())))?;
        line("environment", words(self.environment.iter().map(|(name, _)| name.display().to_string())))
    }
}

fn words(words: impl Iterator<Item = String>) -> String {
    words.reduce(|line, word| line + " " + &word).unwrap_or("none".into())
}

fn details(action: &Action, root: &RootSpec) -> String {
    let flags = |flags: MountAttrFlags| {
        words(flags.iter_names().map(|(name, _)| name.trim_start_matches("MOUNT_ATTR_").to_lowercase()))
    };
    match action {
        Action::Bind(source) => format!(" ({})", flags(source.flags)),
        Action::BindTree(index) => match root.trees.get(*index) {
            Some(tree) if tree.idmapped_to.is_some() => format!(" ({} idmap)", flags(tree.flags)),
            tree => format!(" ({})", words(tree.map(|tree| flags(tree.flags)).into_iter())),
        },
        Action::Mount(filesystem) => format!(" ({})", flags(filesystem.flags)),
        Action::Dir { .. } => "/".into(),
        Action::Link { target } => format!(" -> {}", target.to_string_lossy()),
        Action::Pin { dirs } => format!(": {}", words(dirs.iter().map(|dir| format!("/{}", dir.to_string_lossy())))),
        _ => String::new(),
    }
}

fn limits(limits: &LimitsSpec) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(CgroupLimits { memory, quota, tasks, .. }) = limits.cgroup {
        lines.push(format!("memory {memory} bytes, cpu {}%, tasks {tasks}", quota * 100 / PERIOD));
    }
    if let Some(disk) = &limits.disk {
        lines.push(format!("disk {} bytes", disk.limit));
    }
    if let Some(timeout) = limits.timeout {
        lines.push(format!("time {}", humantime::format_duration(timeout)));
    }
    lines
}
