//! The converter's policy: the `office` profile, under the caller's denies and limits.

use std::path::{Path, PathBuf};

use crate::policy::{Access, Limit, Limits, Operation, Rules};
use crate::{Error, Policy, Request, Result};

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
pub(super) fn request(caller: &Policy, callers_rules: &Rules, installation: &Path) -> Result<Request> {
    let uid = caller.account().uid;
    let mut request = Request {
        profiles: vec!["office".into()],
        // Every jail has a workspace. This one has nothing to write there.
        workspace: Some(installation.to_owned()),
        protect: vec![installation.to_owned()],
        user: (uid != rustix::process::geteuid().as_raw()).then(|| uid.to_string()),
        limits: limits(caller),
        ..Request::default()
    };
    let rules = Policy::load(&request)?.rules()?;
    let needed = |path: &Path| path.starts_with(installation) || SYSTEM.iter().any(|dir| path.starts_with(dir));
    let needless = rules.iter().filter(|(path, rule)| rule.access.is_visible() && rule.exists() && !needed(path));
    let denied = callers_rules.iter().filter(|(_, rule)| rule.access == Access::Deny);
    // The workspace may lie among the system's files, as `/usr/src/app` does.
    let hidden = needless.chain(denied).map(|(path, _)| path).chain([caller.workspace()]);
    request.deny = hidden.filter(|path| shows(&rules, path)).map(PathBuf::from).collect();
    Ok(request)
}

/// Fails if a deny did not take, as one whose name reads as a glob would not.
pub(super) fn load(request: &Request) -> Result<Policy> {
    let policy = Policy::load(request)?;
    if !request.deny.is_empty() {
        let rules = policy.rules()?;
        if let Some(path) = request.deny.iter().find(|path| shows(&rules, path)) {
            return Err(Error::new(format_args!("cannot hide {} from the converter", path.display()))
                .with_fix("move it out of the system's directories"));
        }
    }
    Ok(policy)
}

fn shows(rules: &Rules, path: &Path) -> bool {
    rules.decide(Operation::Read, path).allowed
}

/// Those that someone asked for. The rest are the profile's defaults.
fn limits(caller: &Policy) -> Limits {
    fn asked<T>(limit: Limit<T>) -> Option<T> {
        limit.required.then_some(limit.value)
    }
    let limits = caller.limits();
    Limits { memory: asked(limits.memory), cpu: asked(limits.cpu), tasks: asked(limits.tasks), ..Limits::default() }
}
