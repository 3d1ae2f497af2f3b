//! The converter's policy: the `office` profile, under the caller's denies and limits.

use std::path::Path;

use crate::policy::{
    Access, Layer, Limit, Limits, Operation, Origin, OriginKind, PolicyBuilder, RuleKind, Rules, Span,
};
use crate::{Policy, Request, Result};

const CONVERTER: Origin = Origin::new(Layer::Profile, OriginKind::Application, "the converter");

/// Where the grants that LibreOffice needs lie. Any other is taken away: a site's baseline, an
/// active Python environment, the user's fonts and git name.
const SYSTEM: [&str; 17] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/etc",
    "/dev",
    "/proc",
    "/sys",
    "/nix/store",
    "/gnu/store",
    "/run/current-system",
    "/var/cache/fontconfig",
    "/var/lib/ca-certificates",
    "/var/lib/libreoffice",
];

/// None of the caller's grants is passed on. Its site files count through its rules and limits.
pub(super) fn policy(caller: &Policy, callers_rules: &Rules, installation: &Path) -> Result<Policy> {
    let uid = caller.account().uid;
    let request = Request {
        profiles: vec!["office".into()],
        // Every jail has a workspace. This one has nothing to write there.
        workspace: Some(installation.to_owned()),
        user: (uid != rustix::process::geteuid().as_raw()).then(|| uid.to_string()),
        limits: limits(caller),
        ..Request::default()
    };
    let mut builder = PolicyBuilder::new(Policy::load(&request)?, CONVERTER);
    builder.add(installation, Access::Protect, RuleKind::Required);
    let rules = builder.policy().rules()?;
    let needed = |path: &Path| path.starts_with(installation) || SYSTEM.iter().any(|dir| path.starts_with(dir));
    let needless = rules.iter().filter(|(path, rule)| rule.access.is_visible() && rule.exists() && !needed(path));
    let denied = callers_rules.iter().filter(|(_, rule)| rule.access == Access::Deny);
    // The workspace may lie among the system's files, as `/usr/src/app` does.
    for path in needless.chain(denied).map(|(path, _)| path).chain([caller.workspace()]) {
        if rules.decide(Operation::Read, path).allowed {
            builder.add(path, Access::Deny, RuleKind::Required);
        }
    }
    Ok(builder.build())
}

pub(super) fn with_timeout(policy: &Policy, timeout: Span) -> Policy {
    let mut builder = PolicyBuilder::new(policy.clone(), CONVERTER);
    builder.limits().timeout = Some(timeout);
    builder.build()
}

/// Those that someone asked for. The rest are the profile's defaults.
fn limits(caller: &Policy) -> Limits {
    fn required<T>(limit: Limit<T>) -> Option<T> {
        limit.required.then_some(limit.value)
    }
    let limits = caller.limits();
    Limits {
        memory: required(limits.memory),
        cpu: required(limits.cpu),
        tasks: required(limits.tasks),
        ..Limits::default()
    }
}
