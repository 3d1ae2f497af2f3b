//! What every jail has: the system's programs, a few devices, and private places to write.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::specs::{RuleKind, RuleSpec};
use super::system::{MINIMAL, can_be_home};
use crate::policy::{Account, Caller, FilesMode};
use crate::rules::{Access, Layer, Node, Origin, OriginKind};
use crate::sys::users;
use crate::util::dir::{children, subdirs};

pub(crate) const BASELINE: Origin = Origin::new(Layer::Baseline, OriginKind::System, "built in");
pub(super) const WORKSPACE: Origin = Origin::named(Layer::Baseline, "the workspace");
const MINIMAL_ALIAS: Origin = Origin::new(Layer::Baseline, OriginKind::System, ":minimal");
pub(super) const POLICY_FILE: Origin = Origin::named(Layer::Baseline, "a policy file in use");
const BROAD: Origin = Origin::named(Layer::Baseline, "files.mode = broad");

const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
const PRIVATE: [&str; 4] = ["/tmp", "/var/tmp", "/run", "/dev/shm"];

/// The links that programs expect, with their targets.
pub(super) const LINKS: [(&str, &str); 6] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
    ("/etc/mtab", "/proc/self/mounts"),
];

pub(super) fn specs(account: &Account, caller: &Caller, mode: FilesMode) -> Vec<RuleSpec> {
    let implicit = |path: &Path, access, origin: &Origin| RuleSpec::new(path, access, origin, RuleKind::Implicit);
    let own =
        |path: &str, access, node| RuleSpec { replacement: Some(node), ..implicit(path.as_ref(), access, &BASELINE) };
    let minimal = MINIMAL.iter().map(PathBuf::from).chain(java_settings()).chain(installed_in_opt(caller));
    let mut specs: Vec<RuleSpec> = minimal.map(|path| implicit(&path, Access::Read, &MINIMAL_ALIAS)).collect();
    specs.extend(DEVICES.map(|path| implicit(path.as_ref(), Access::Write, &BASELINE)));
    specs.extend(PRIVATE.map(|path| implicit(path.as_ref(), Access::Private, &BASELINE)));
    specs.push(implicit(&account.home, Access::Private, &BASELINE));
    specs.push(own("/proc", Access::Read, Node::Proc));
    specs.push(own("/dev/pts", Access::Write, Node::DevPts));
    if mode == FilesMode::Broad {
        specs.push(implicit(Path::new("/"), Access::Read, &BROAD));
        let others = users::homes_of_logins();
        let others = others.iter().map(PathBuf::as_path).filter(|home| !home.starts_with("/home"));
        let homes = account.homes(caller).chain(["/home", "/root"].map(Path::new)).chain(others);
        specs.extend(homes.filter(|home| can_be_home(home)).map(|home| implicit(home, Access::Private, &BROAD)));
    }
    specs
}

/// What resolves names on the host's network.
pub(super) fn name_service() -> impl Iterator<Item = RuleSpec> {
    // The directories, since their files are replaced whenever the network changes.
    let dirs = ["/run/systemd/resolve", "/run/NetworkManager", "/run/resolvconf"];
    let current = Path::new("/etc/resolv.conf").canonicalize().unwrap_or_default();
    let paths = ["/etc/resolv.conf", "/etc/hosts", "/etc/gai.conf"]
        .into_iter()
        .chain(dirs.into_iter().filter(move |dir| current.starts_with(dir)));
    paths.map(|path| RuleSpec::new(path, Access::Read, &MINIMAL_ALIAS, RuleKind::Implicit))
}

/// Each names a file of certificate authorities.
pub(crate) const CERTIFICATE_VARIABLES: [&str; 7] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
];

/// The certificate authorities that the caller's variables name, as behind a company's proxy.
pub(super) fn certificates(caller: &Caller) -> impl Iterator<Item = (&'static str, RuleSpec)> {
    CERTIFICATE_VARIABLES.into_iter().chain(["SSL_CERT_DIR"]).filter_map(|name| {
        let origin = Origin::named(Layer::Baseline, name);
        Some((name, RuleSpec::new(caller.path(name)?, Access::Read, &origin, RuleKind::Implicit)))
    })
}

/// `/opt` also holds services with their settings and data, so only these parts of it show: what
/// `PATH` names, and the program directories of each package that root has installed.
fn installed_in_opt(caller: &Caller) -> impl Iterator<Item = PathBuf> {
    const PARTS: [&str; 8] = ["bin", "sbin", "lib", "lib64", "libexec", "include", "share", "pyvenv.cfg"];
    let on_path: Vec<PathBuf> =
        caller.search_path().filter(|dir| dir.starts_with("/opt") && dir.iter().count() > 2).collect();
    let prefixes: Vec<PathBuf> =
        on_path.iter().filter(|dir| dir.ends_with("bin")).filter_map(|dir| dir.parent().map(Path::to_owned)).collect();
    let packages = children(Path::new("/opt"));
    let packages = packages.filter(|dir| dir.join("bin").metadata().is_ok_and(|bin| bin.uid() == 0)).chain(prefixes);
    packages.flat_map(|dir| PARTS.map(|part| dir.join(part))).chain(on_path)
}

/// Debian's Java links to its settings in `/etc/java-N-openjdk`, and does not start without them.
fn java_settings() -> impl Iterator<Item = PathBuf> {
    subdirs(Path::new("/usr/lib/jvm"))
        .filter_map(|dir| Some(Path::new("/etc").join(dir.file_name()?.to_str()?.rsplit_once('-')?.0)))
}
