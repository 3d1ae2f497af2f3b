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

/// Settings and caches that programs read at each start. One may matter, so it is worth a hint, but no question.
#[rustfmt::skip]
const OPTIONAL: &[&str] = &[
    "/etc/ldap", "/etc/nanorc", "/etc/npmrc", "/etc/pip.conf", "/etc/postgresql-common", "/etc/ssh/ssh_config",
    "/etc/vim", "/etc/wgetrc", "/etc/xdg", "/etc/zsh", "/var/cache/fontconfig", "/var/cache/man",
];
#[rustfmt::skip]
const OPTIONAL_IN_HOME: &[&str] = &[
    ".cache", ".config/go", ".fonts", ".lesshst", ".local/lib", ".local/share/fonts", ".local/state", ".manpath",
    ".nanorc", ".node_libraries", ".node_modules", ".npm", ".psqlrc", ".sqliterc", ".vim", ".viminfo", ".vimrc",
    ".wget-hsts", ".wgetrc", "go/pkg",
];
/// Programs look into these on their way. What is in them can be asked for.
const PASSED: &[&str] = &["/etc", "/var", "/var/cache", "/var/lib"];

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
    is_probed(path, operation, home)
        || OPTIONAL.iter().any(|optional| path.starts_with(optional))
        || is_in_home(path, home, OPTIONAL_IN_HOME)
        || PASSED.iter().any(|dir| path == Path::new(dir))
        || path == home.join("go")
}

fn is_in_home(path: &Path, home: &Path, names: &[&str]) -> bool {
    path.strip_prefix(home).is_ok_and(|rest| names.iter().any(|name| rest.starts_with(name)))
}
