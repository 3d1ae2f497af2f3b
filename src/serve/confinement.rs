//! What the server adds to a token's profile: for all its jails, and for each endpoint's.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::config::{Config, Secret, Settings};
use super::endpoint::Endpoint;
use super::worker::Worker;
use crate::error::Result;
use crate::policy::{Access, Layer, Operation, Policy, Request};

/// Keeps the tokens, the server's own files and the worker's program out of a jail's reach.
pub(super) fn shielded(
    config: &Config,
    mut request: Request,
    secrets: &BTreeMap<&str, Secret>,
    worker: &Worker,
) -> Result<Request> {
    let policy = Policy::load(&request)?;
    let rules = policy.rules()?;
    for (path, most) in config.own_files().into_iter().chain([(worker.program.clone(), Access::Protect)]) {
        let real = path.canonicalize().unwrap_or_else(|_| path.clone());
        let can = |operation| [&path, &real].iter().any(|name| rules.decide(operation, name).allowed);
        match most {
            // A name such as /dev/stderr means something else inside.
            _ if path.exists() && !path.is_file() => {}
            Access::Deny if can(Operation::Read) => request.deny.push(path),
            Access::Protect if can(Operation::Write) => request.protect.push(path),
            _ => {}
        }
    }
    let is_secret = |text: &[u8]| secrets.values().any(|secret| *secret == Secret::of(text.trim_ascii()));
    for (mut name, _) in policy.environment().into_iter().filter(|(_, value)| is_secret(value.as_encoded_bytes())) {
        name.push("=");
        request.env.push(name);
    }
    Ok(request)
}

/// Adds what an endpoint's settings take from the token's profile, and what its worker needs.
pub(super) fn narrowed(
    mut request: Request,
    policy: &Policy,
    endpoint: Endpoint,
    settings: &Settings,
    worker: &Worker,
) -> Result<Request> {
    request.deny.extend(settings.deny.iter().map(|path| as_in_a_profile(path)));
    if endpoint.takes_paths() {
        request.read.push(worker.program.clone());
        // A profile may point the loader into the workspace, which must not steer the worker.
        request.env.extend(["LD_PRELOAD=", "LD_AUDIT=", "LD_LIBRARY_PATH="].map(Into::into));
    } else if settings.read_only {
        let rules = policy.rules()?;
        let written = rules.iter().filter(|(path, rule)| {
            let built_in = rule.origin.layer == Layer::Baseline && path.starts_with("/dev");
            rule.access == Access::Write && !rule.is_jails_own() && !built_in
        });
        request.protect.extend(written.map(|(path, _)| path.to_owned()));
    }
    if endpoint == Endpoint::Terminal {
        request.env.push("TERM=xterm-256color".into());
    }
    Ok(request)
}

/// A flag's relative path starts at the current directory, so the workspace must be spelt out.
fn as_in_a_profile(path: &str) -> PathBuf {
    let anywhere =
        path.starts_with("**/") || path.contains(['*', '?', '[', '{']) && !path.trim_end_matches('/').contains('/');
    // What the policy refuses as a likely slip must reach it as written.
    let placed = path.is_empty() || path.starts_with(['/', '~', ':', '$']) || path.starts_with(char::is_whitespace);
    if anywhere || placed { path.into() } else { Path::new(":workspace_roots").join(path) }
}
