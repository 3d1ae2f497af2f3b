//! Has a jail's programs trust its certificate authority, beside all that they trusted before.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::path::{Path, PathBuf};

use super::keystore;
use crate::policy::{Access, BASELINE, CERTIFICATE_VARIABLES, Policy, Rules, Trust};
use crate::rules::FileEdit;
use crate::util::dir::children;
use crate::util::small_file;

/// Where each family of distributions keeps the system's roots.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const SYSTEM_KEYSTORES: [&str; 2] = ["/etc/ssl/certs/java/cacerts", "/etc/pki/ca-trust/extracted/java/cacerts"];
/// The only one of the variables that adds to a program's roots. The others replace them.
const NODE_VARIABLE: &str = "NODE_EXTRA_CA_CERTS";
const NPM_VARIABLE: &str = "npm_config_cafile";

/// The real path of the system's roots.
fn system_bundle() -> Option<PathBuf> {
    SYSTEM_BUNDLES.iter().find_map(|path| Path::new(path).canonicalize().ok())
}

/// The files that the caller's variables name, and those `of_tools`. A jail must have had no say in them.
pub(crate) fn certificate_files(policy: &Policy, of_tools: &[PathBuf]) -> Vec<PathBuf> {
    let named = CERTIFICATE_VARIABLES.iter().filter_map(|name| policy.caller().path(name));
    let files: BTreeSet<PathBuf> = named.chain(of_tools.iter().cloned()).collect();
    files.into_iter().filter(|file| !policy.could_control(file)).collect()
}

/// The certificates in `files`, as PEM. Such a file may also hold a private key.
fn read_certificates(files: impl IntoIterator<Item: AsRef<Path>>, except: Option<&Path>) -> String {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    let real: BTreeSet<PathBuf> = files.into_iter().filter_map(|file| file.as_ref().canonicalize().ok()).collect();
    let mut pem = String::new();
    for text in real.iter().filter(|file| Some(file.as_path()) != except).filter_map(|file| small_file::read_text(file))
    {
        for (block, _) in text.split(BEGIN).skip(1).filter_map(|rest| rest.split_once(END)) {
            pem.extend([BEGIN, block, END, "\n"]);
        }
    }
    pem
}

/// All that the host's own programs trust, as PEM.
pub(super) fn hosts_roots(files: &[PathBuf], dir: Option<&Path>) -> String {
    let in_dir = dir.into_iter().flat_map(children);
    read_certificates(system_bundle().into_iter().chain(files.iter().cloned()).chain(in_dir), None)
}

pub(crate) fn add_trust(trust: &Trust, rules: &mut Rules, variables: &mut BTreeMap<OsString, OsString>) {
    let system = system_bundle();
    let added = read_certificates(&trust.files, system.as_deref()) + &trust.authority;
    let systems_roots = || read_certificates(&system, None);
    for path in keystores(variables) {
        if can_edit(rules, &path)
            && let Ok(edit) = File::open(&path).and_then(|store| keystore::add_to(store, &added, systems_roots))
        {
            rules.add_edited(path, edit, BASELINE);
        }
    }

    let spare = rules.spare_dir().map(Path::new);
    let editable = system.as_ref().filter(|path| can_edit(rules, path));
    let whole = match (editable.and_then(|path| Some((path, path.metadata().ok()?.len()))), spare) {
        (Some((path, length)), _) => {
            let edit = FileEdit { head: Vec::new(), kept: 0..length, tail: format!("\n{added}").into() };
            rules.add_edited(path.clone(), edit, BASELINE);
            path.clone()
        }
        (None, Some(dir)) => {
            rules.add_synthetic(dir.join("ca-bundle.pem"), systems_roots() + &added, BASELINE);
            dir.join("ca-bundle.pem")
        }
        (None, None) => return,
    };
    // Node takes long to parse a whole bundle, and has the public roots built in.
    let small = spare.map_or_else(|| whole.clone(), |dir| dir.join("ca.pem"));
    if spare.is_some() {
        rules.add_synthetic(small.clone(), added, BASELINE);
    }
    for name in CERTIFICATE_VARIABLES.into_iter().chain([NPM_VARIABLE]) {
        let is_included = |value: &OsString| trust.files.iter().any(|file| file == value);
        // Otherwise the policy has set it to a file of the user's choosing.
        if variables.get(OsStr::new(name)).is_none_or(is_included) {
            variables.insert(name.into(), if name == NODE_VARIABLE { &small } else { &whole }.into());
        }
    }
}

/// Whether the host's file shows through its directory. One that the jail can write is the user's to change.
fn can_edit(rules: &Rules, path: &Path) -> bool {
    let shows = |path: &Path| {
        rules.above(path).next().is_some_and(|(_, rule)| rule.access == Access::Read && rule.shows_host())
    };
    shows(path) && path.parent().is_some_and(shows)
}

/// The real paths of the system's, and of those of the Java that a jail with these `variables` would run.
fn keystores(variables: &BTreeMap<OsString, OsString>) -> BTreeSet<PathBuf> {
    let get = |name: &str| variables.get(OsStr::new(name));
    let mut programs =
        std::env::split_paths(get("PATH").map_or("".as_ref(), OsString::as_os_str)).map(|dir| dir.join("java"));
    let on_path = programs.find(|program| program.is_file()).and_then(|program| program.canonicalize().ok());
    let homes = on_path.and_then(|java| Some(java.parent()?.parent()?.to_owned())).into_iter();
    let own = homes
        .chain(get("JAVA_HOME").map(PathBuf::from))
        .flat_map(|home| ["lib/security/cacerts", "jre/lib/security/cacerts"].map(|name| home.join(name)));
    let all = own.chain(SYSTEM_KEYSTORES.map(PathBuf::from));
    all.filter(|path| path.is_file()).filter_map(|path| path.canonicalize().ok()).collect()
}
