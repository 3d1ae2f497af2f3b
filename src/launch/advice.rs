//! Finds the rule behind a refusal, and the flag that lifts it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::host_mounts::HostMounts;
use super::probed::is_probed;
use crate::error::quoted;
use crate::indexes::index_of;
use crate::policy::{Links, Policy};
use crate::rules::git::Repository;
use crate::rules::{Access, Decision, Layer, Operation, Rule, Rules, globs};
use crate::sandbox::{PathUse, Refusal, Subject};

/// How many words of a failed command are looked at.
const MAX_WORDS: usize = 200;

pub(super) struct Advisor {
    pub policy: Policy,
    rules: Arc<Rules>,
    mounts: HostMounts,
}

impl Advisor {
    pub fn new(policy: &Policy, rules: &Arc<Rules>) -> Self {
        Self { policy: policy.clone(), rules: rules.clone(), mounts: HostMounts::default() }
    }

    /// Names the add-on for a host of a package index, which also needs others.
    pub fn improve(&self, refusal: &mut Refusal) {
        if let Subject::Host { host, entry: Some(_), .. } = &refusal.subject
            && let Some(index) = index_of(host, &self.policy)
        {
            refusal.fix = Some(format!("--profile {}", index.add_on()));
        }
    }

    /// None if it is allowed, or if there is nothing at that path on the host either.
    pub fn on_path(&self, path: &Path, how: PathUse) -> Option<Refusal> {
        let operation = how.operation();
        let decision = self.rules.decide(operation, path);
        let path = &decision.path;
        let is_in_cache = decision.rule.as_ref().is_some_and(|(_, rule)| rule.is_cache());
        if decision.allowed || is_in_cache || self.mounts.lead_to_daemon(path, self.policy.workspace()) {
            return None;
        }
        // A look at a directory only passes it on the way.
        let is_there = path.metadata().is_ok_and(|found| !(how == PathUse::Look && found.is_dir()));
        let could_be_made = operation == Operation::Write && path.parent().is_some_and(Path::is_dir);
        if !is_there && !could_be_made {
            return None;
        }
        let grant = self.grant(&decision, how);
        let fix = grant.as_ref().map(|grant| self.flag(operation, grant));
        let mut refusal = Refusal::new(Subject::Path { path: path.clone(), operation, grant }, &decision, fix);
        refusal.is_minor = is_probed(path, operation, &self.policy.account().home);
        match &decision.rule {
            Some((at, rule)) if rule.access == Access::Deny => {
                let mut flags = self.flags_against_deny(path, operation, at, rule).into_iter();
                (refusal.fix, refusal.alternative) = (flags.next(), flags.next());
            }
            // The guard's notice has told of it.
            Some((_, rule)) if rule.access == Access::Protect && rule.origin.layer != Layer::Profile => {
                refusal.is_minor = true
            }
            _ => {}
        }
        Some(refusal)
    }

    /// The path whose grant would allow it. A deny or a protection is deliberate, and the system is not meant to be written.
    fn grant(&self, decision: &Decision, how: PathUse) -> Option<PathBuf> {
        let is_open = |decision: &Decision| {
            decision.rule.as_ref().is_none_or(|(_, rule)| {
                rule.access == Access::Private || rule.access == Access::Read && !rule.is_public()
            })
        };
        let grant = decision.path.ancestors().skip(usize::from(how == PathUse::Unlink)).find(|path| path.exists())?;
        let (real, caller) = (grant.canonicalize().ok()?, self.policy.caller());
        let (needed, is_own) = match how.operation() {
            Operation::Read => (rustix::fs::Access::READ_OK, false),
            Operation::Write => {
                (rustix::fs::Access::WRITE_OK, caller.config_dirs().iter().any(|dir| real.starts_with(dir)))
            }
        };
        let is_too_wide =
            self.policy.account().homes(caller).any(|home| home.starts_with(&real)) || real.starts_with("/proc");
        let works = is_open(decision)
            && is_open(&self.rules.decide(how.operation(), &real))
            && rustix::fs::access(grant, needed).is_ok();
        (works && !is_own && !is_too_wide).then(|| grant.to_owned())
    }

    /// The better one first. `rule` lies at `denied`, which is `path` or a directory above it.
    fn flags_against_deny(&self, path: &Path, operation: Operation, denied: &Path, rule: &Rule) -> Vec<String> {
        let mut flags = Vec::new();
        // The flags would read such a name, which the jail may have chosen, as a glob.
        if rule.origin.layer != Layer::Profile || globs::has_wildcard(denied) {
            return flags;
        }
        if rule.glob.is_some() {
            flags.push(self.flag("except", denied));
        }
        if operation == Operation::Read && path == denied && path.is_file() && self.can_be_empty(path) {
            // A program does without the variables in such a file, and not without a key or a certificate.
            let holds_variables = path.file_name().is_some_and(|name| name.to_string_lossy().contains(".env"));
            flags.insert(if holds_variables { 0 } else { flags.len() }, self.flag("empty", path));
        }
        flags
    }

    fn can_be_empty(&self, file: &Path) -> bool {
        self.rules.is_guarded
            && !self.rules.reads_empty(file)
            && !file.parent().is_some_and(|dir| self.rules.denies(dir))
    }

    /// With the path as the user would type it.
    fn flag(&self, name: impl std::fmt::Display, path: &Path) -> String {
        let is_plain =
            |rest: &&Path| rest.as_os_str().as_bytes().first().is_some_and(|first| !b"-~:$ ".contains(first));
        let relative = path.strip_prefix(&self.policy.caller().cwd).ok().filter(is_plain);
        format!("--{name} {}", quoted(relative.unwrap_or(path).display()))
    }

    /// What a command that has failed in `dir` names, and the jail lacks. The guard sees no read of such a path.
    pub fn on_words(&self, words: &[OsString], dir: &Path) -> Vec<Refusal> {
        // An engine's commands are scripts that name its own files.
        if self.policy.switches().nesting || self.policy.links() == Links::Restored {
            return Vec::new();
        }
        let parts = words.iter().flat_map(|word| word.as_bytes().split(|byte| b" \t\n;&|<>()='\"".contains(byte)));
        let parts: Vec<&Path> = parts
            .filter(|part| !part.is_empty())
            .take(MAX_WORDS)
            .map(|part| Path::new(OsStr::from_bytes(part)))
            .collect();
        let mut refusals = Vec::new();
        if parts.iter().any(|part| part.ends_with("git")) {
            refusals.extend(self.on_repository());
        }
        for part in parts {
            let path =
                part.strip_prefix("~").map_or_else(|_| dir.join(part), |rest| self.policy.account().home.join(rest));
            let decision = self.rules.decide(Operation::Read, &path);
            // The jail has something of its own there, or a directory on the way to a grant.
            let is_there = self.rules.beneath(&decision.path).any(|(_, rule)| rule.access != Access::Deny)
                || decision
                    .rule
                    .as_ref()
                    .is_some_and(|(_, rule)| rule.is_jails_own() && rule.access != Access::Private);
            if !is_there && !self.rules.reads_empty(&decision.path) {
                refusals.extend(self.on_path(&path, PathUse::Read));
            }
        }
        refusals
    }

    /// For a workspace that is only a part of a repository.
    fn on_repository(&self) -> Option<Refusal> {
        let top = Repository::around(self.policy.workspace())?.top;
        let path = top.join(".git");
        if self.rules.decide(Operation::Read, &path).allowed || self.policy.account().home.starts_with(&top) {
            return None;
        }
        let up = self.policy.caller().cwd.strip_prefix(&top).map(|rest| rest.iter().map(|_| "..").collect::<PathBuf>());
        let up = up.ok().filter(|up| !up.as_os_str().is_empty());
        let fix = format!("--workspace {}", quoted(up.unwrap_or(top).display()));
        Some(Refusal::new(
            Subject::Path { path, operation: Operation::Read, grant: None },
            "it lies above the workspace",
            Some(fix),
        ))
    }
}
