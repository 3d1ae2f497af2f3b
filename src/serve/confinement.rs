//! What the server adds to a token's profile: for all its jails, and for each endpoint's.

use std::collections::BTreeMap;

use super::config::{Config, EndpointSettings, Secret};
use super::endpoint::Endpoint;
use super::worker::Worker;
use crate::error::{Error, Result};
use crate::policy::{Access, Layer, Operation, Origin, OriginKind, Policy, PolicyBuilder, Request, RuleKind};

const SERVER: Origin = Origin::new(Layer::Profile, OriginKind::Application, "the server's config");

/// Denies or protects the tokens, the server's own files and the worker's program.
pub(super) fn for_token(
    config: &Config,
    request: &Request,
    secrets: &BTreeMap<&str, Secret>,
    worker: &Worker,
) -> Result<Policy> {
    let policy = Policy::load(request)?;
    if let Some(origin) = policy.network().publish.values().next() {
        let error = Error::new("a token's jails run side by side, so they cannot publish a port");
        return Err(origin.annotate(error.with_fix("give the token a profile without `network.publish`")));
    }
    let (rules, variables) = (policy.rules()?, policy.environment());
    let mut builder = PolicyBuilder::new(policy, SERVER);
    for (path, access) in config.own_files().into_iter().chain([(worker.program.clone(), Access::Protect)]) {
        let real = path.canonicalize().unwrap_or_else(|_| path.clone());
        let forbidden = if access == Access::Deny { Operation::Read } else { Operation::Write };
        // A name such as /dev/stderr means something else inside.
        let is_special = path.exists() && !path.is_file();
        if is_special {
            continue;
        }
        if [&path, &real].iter().any(|name| rules.decide(forbidden, name).allowed) {
            builder.add(path, access, RuleKind::Required);
        } else if builder.policy().takes_paths() {
            // So that it is never offered.
            builder.add(path, access, if access == Access::Deny { RuleKind::Required } else { RuleKind::PROTECT_ONLY });
        }
    }
    for (name, value) in variables {
        if secrets.values().any(|secret| *secret == Secret::of(value.as_encoded_bytes().trim_ascii())) {
            builder.set_variable(name, "");
        }
    }
    Ok(builder.build())
}

/// Adds what an endpoint's settings take from the token's policy, and what its worker needs.
pub(super) fn for_endpoint(
    policy: &Policy,
    endpoint: Endpoint,
    settings: &EndpointSettings,
    worker: &Worker,
) -> Result<Policy> {
    let mut builder = PolicyBuilder::new(policy.clone(), SERVER);
    for entry in &settings.deny {
        builder.deny_as_written(entry.as_ref())?;
    }
    // A path that the policy refuses never reaches a worker, and a grant could make a read-only endpoint write.
    if endpoint.takes_paths() || settings.read_only {
        builder.take_no_paths();
    }
    if endpoint.takes_paths() {
        builder.remove_secrets();
        builder.add(&worker.program, Access::Read, RuleKind::Required);
        // A profile may point the loader into the workspace, which must not control the worker.
        for name in ["LD_PRELOAD", "LD_AUDIT", "LD_LIBRARY_PATH"] {
            builder.set_variable(name, "");
        }
    } else if settings.read_only {
        for (path, rule) in policy.rules()?.iter() {
            let is_device = rule.origin.layer == Layer::Baseline && path.starts_with("/dev");
            if rule.access == Access::Write && !rule.is_jails_own() && !is_device {
                builder.add(path, Access::Protect, RuleKind::Required);
            }
        }
    }
    if endpoint == Endpoint::Terminal {
        builder.set_variable("TERM", "xterm-256color");
    }
    Ok(builder.build())
}
