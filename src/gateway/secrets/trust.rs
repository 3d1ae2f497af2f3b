//! Has a jail's programs trust its certificate authority, beside all that they trusted before.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::keystore::Keystore;
use crate::gateway::intercept::certificates_in;
use crate::policy::{Access, BASELINE, CERTIFICATE_VARIABLES, Policy, Rules, Trust};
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
    let mut bundle = system.as_deref().and_then(|file| read_with_room(file, added.len())).unwrap_or_default();
    bundle.extend(["\n", &added].concat().bytes());
    for path in keystores(variables) {
        if is_read_only(rules, &path) {
            let content = keystore(&path, &added, &bundle);
            rules.add_synthetic(path, content, BASELINE);
        }
    }

    let spare = |name: &str| rules.spare_dir().map(|dir| Path::new(dir).join(name));
    let Some(whole) = system.filter(|path| is_read_only(rules, path)).or_else(|| spare("ca-bundle.pem")) else {
        return;
    };
    // Node takes long to parse a whole bundle, and has the public roots built in.
    let small = spare("ca.pem").unwrap_or_else(|| whole.clone());
    rules.add_synthetic(small.clone(), added, BASELINE);
    rules.add_synthetic(whole.clone(), bundle, BASELINE);
    for name in CERTIFICATE_VARIABLES.into_iter().chain([NPM_VARIABLE]) {
        let is_included = |value: &OsString| trust.files.iter().any(|file| file == value);
        // Otherwise the policy has set it to a file of the user's choosing.
        if variables.get(OsStr::new(name)).is_none_or(is_included) {
            variables.insert(name.into(), if name == NODE_VARIABLE { &small } else { &whole }.into());
        }
    }
}

/// Reads a file to which about `room` bytes are to be added. A buffer that grew would cost a start twice the page faults.
fn read_with_room(path: &Path, room: usize) -> Option<Vec<u8>> {
    let mut file = small_file::open_if_present(path).ok()??;
    let mut bytes = Vec::with_capacity(file.metadata().ok()?.len() as usize + room + 64);
    file.read_to_end(&mut bytes).ok().map(|_| bytes)
}

/// A file that the jail can write is the user's to change.
fn is_read_only(rules: &Rules, path: &Path) -> bool {
    rules.access(path) == Some(Access::Read)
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

/// The one at `path` with the `added` certificates, or if it has another format, one of the whole `bundle`.
fn keystore(path: &Path, added: &str, bundle: &[u8]) -> Vec<u8> {
    let (mut store, pem) = match read_with_room(path, added.len()).and_then(Keystore::parse) {
        Some(store) => (store, added.as_bytes()),
        None => (Keystore::empty(), bundle),
    };
    certificates_in(pem).for_each(|certificate| store.add(&certificate));
    store.into_bytes()
}
