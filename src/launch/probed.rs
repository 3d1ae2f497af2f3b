//! The files that programs try by themselves, and do well without.

use std::path::Path;

use crate::rules::Operation;

const PROBED: &[&str] = &[
    "/proc",
    "/sys",
    "/run/systemd",
    "/var/lib/dbus",
    "/etc/bash.bashrc",
    "/etc/debian_version",
    "/etc/default/locale",
    "/etc/gai.conf",
    "/etc/gitattributes",
    "/etc/gitconfig",
    "/etc/gnutls",
    "/etc/host.conf",
    "/etc/inputrc",
    "/etc/ld.so.conf",
    "/etc/ld.so.preload",
    "/etc/locale.alias",
    "/etc/lsb-release",
    "/etc/machine-id",
    "/etc/magic",
    "/etc/perl",
    "/etc/profile",
    "/etc/selinux",
    "/etc/terminfo",
    "/etc/timezone",
];
const PROBED_IN_HOME: &[&str] =
    &[".bash_profile", ".bashrc", ".config/git", ".curlrc", ".gitconfig", ".inputrc", ".profile", ".terminfo"];

/// Where programs keep what they can make again. A jail has its own, and the host's is worth a hint but no question.
const STATE_IN_HOME: &[&str] = &[
    ".cache",
    ".local/lib",
    ".local/state",
    ".npm",
    ".node_modules",
    ".node_libraries",
    ".config/go",
    ".lesshst",
    ".viminfo",
    ".wget-hsts",
];

pub(super) fn is_probed(path: &Path, operation: Operation, home: &Path) -> bool {
    if operation == Operation::Write {
        return path.iter().any(|name| name == "__pycache__");
    }
    PROBED.iter().any(|probed| path.starts_with(probed))
        || is_in_home(path, home, PROBED_IN_HOME)
        || path.starts_with("/etc") && path.ends_with("sitecustomize.py")
}

/// Whether a person is spared a request for it.
pub(super) fn is_not_worth_asking(path: &Path, operation: Operation, home: &Path) -> bool {
    is_probed(path, operation, home) || is_in_home(path, home, STATE_IN_HOME)
}

fn is_in_home(path: &Path, home: &Path, names: &[&str]) -> bool {
    path.strip_prefix(home).is_ok_and(|rest| names.iter().any(|name| rest.starts_with(name)))
}
