//! Paths that a jail is granted while it runs: which ones it may be, and the rules that follow.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Policy;
use super::files::{self, RuleKind, RuleSpec};
use crate::error::{Error, Result};
use crate::rules::git::Programs;
use crate::rules::symlinks::{Link, Resolver};
use crate::rules::{Access, Layer, Node, Operation, Origin, OriginKind, Rules, is_within, raw_path};
use crate::sys::users;

pub(crate) const GRANTED: Origin = Origin::new(Layer::Profile, OriginKind::Flag, "granted to the running jail");

/// The host runs or obeys what is in these. Only root could write them.
const SYSTEM_DIRS: [&str; 6] = ["/boot", "/etc", "/sys", "/usr", "/var/spool", "/run/systemd"];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct PathGrant {
    /// With no link in it.
    #[serde(with = "raw_path")]
    pub path: PathBuf,
    pub operation: Operation,
    pub is_dir: bool,
    /// The host has nothing there yet, and the grant makes it.
    pub is_new: bool,
    /// Those through which it was asked for.
    pub links: Vec<Link>,
}

impl PathGrant {
    pub fn covers(&self, operation: Operation, path: &Path) -> bool {
        operation <= self.operation && is_within(path, &self.path)
    }
}

/// What no grant to a running jail may open.
pub(crate) struct GrantLimits {
    /// The rules if all of the host were granted, so that every deny and protection has one.
    widest: Rules,
    own_homes: Vec<PathBuf>,
    /// Of everyone who can log in.
    homes: Vec<PathBuf>,
    /// The credentials and start-up files of a home. Only a grant of the whole home would leave them out.
    home_files: Vec<(PathBuf, Access)>,
}

impl GrantLimits {
    /// `rules` are those that the jail has started with.
    pub fn new(policy: &Policy, rules: &Rules) -> Result<Self> {
        let (mut specs, mut resolver) = (policy.files.clone(), Resolver::default());
        specs.paths.retain(is_restriction_or_system);
        specs.paths.push(RuleSpec::new("/", Access::Write, &GRANTED, RuleKind::Required));
        specs.caches = Default::default();
        // They are put back below, with no scan of the whole host.
        specs.globs.clear();
        // A problem with these rules stops no jail. One that concerns a grant shows again when that is made.
        let (mut widest, _) = files::resolve(&specs, &policy.caller, &policy.account, true);
        widest.globs = rules.globs.clone();
        let home_files = files::home::sensitive_files(&specs, &policy.caller, &policy.account, &mut resolver)?;
        let own_homes = Vec::from_iter(policy.account.homes(&policy.caller).map(|home| resolver.resolve(home).path));
        let homes = own_homes.clone().into_iter().chain(users::homes_of_logins());
        Ok(Self {
            widest,
            own_homes,
            homes: homes.map(|home| resolver.resolve(&home).path).collect(),
            home_files: home_files.iter().map(|spec| (resolver.resolve(&spec.path).path, spec.access)).collect(),
        })
    }

    /// Fails if a rule forbids `operation` on the resolved `path`.
    pub fn check_use(&self, operation: Operation, path: &Path) -> Result<()> {
        let decision = self.widest.decide(operation, path);
        if !decision.allowed {
            return Err(Error::new(format_args!("it is under {decision}")));
        }
        Ok(())
    }

    pub fn check_links(&self, links: &[Link]) -> Result<()> {
        match links.iter().find(|link| self.widest.denies(&link.path) || link.path.starts_with("/proc")) {
            Some(link) => Err(Error::new(format_args!("the link {} is denied", link.path.display()))),
            None => Ok(()),
        }
    }

    /// `rules` are those that the jail has now.
    pub fn check(&self, grant: &PathGrant, rules: &Rules) -> Result<()> {
        let PathGrant { path, operation, .. } = grant;
        self.check_use(*operation, path)?;
        self.check_links(&grant.links)?;
        let is_home = self.homes.iter().any(|home| is_within(home, path)) || path.parent() == Some("/home".as_ref());
        if is_home && grant.is_dir {
            return Err(Error::new("it is a whole home, or holds one"));
        }
        if self.is_dot_file_of_another_user(path) {
            return Err(Error::new("it is among the dot files of another user"));
        }
        let overlaps = |dir: &&str| is_within(path, dir.as_ref()) || is_within(dir.as_ref(), path);
        if let Some(dir) = SYSTEM_DIRS.into_iter().find(overlaps).filter(|_| *operation == Operation::Write) {
            return Err(Error::new(format_args!("{dir} holds the system's files")));
        }
        let is_exposed = |(file, access): &&(PathBuf, Access)| {
            is_within(file, path) && (*access == Access::Deny || *operation == Operation::Write)
        };
        if let Some((file, _)) = self.home_files.iter().find(is_exposed) {
            return Err(Error::new(format_args!("that would open {} too", file.display())));
        }
        if let Some((own, _)) = rules.beneath(path).find(|(_, rule)| rule.access == Access::Private) {
            return Err(Error::new(format_args!("the jail has a {} of its own", own.display())));
        }
        if path.starts_with("/proc") || path.starts_with("/dev") {
            return Err(Error::new("the jail has a /proc and a /dev of its own"));
        }
        if *operation == Operation::Write && self.exposes_git(path) {
            return Err(Error::new("the host's git runs what is there"));
        }
        Ok(())
    }

    fn is_dot_file_of_another_user(&self, path: &Path) -> bool {
        let is_others_home = |dir: &Path| {
            let is_home = self.homes.iter().any(|home| home == dir) || dir.parent() == Some("/home".as_ref());
            is_home && !self.own_homes.iter().any(|own| own == dir)
        };
        let is_hidden = |name: &Path| name.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        path.ancestors().any(|name| is_hidden(name) && name.parent().is_some_and(is_others_home))
    }

    /// A grant of a control file lifts its protection. And the guard protects only a repository that it can see.
    fn exposes_git(&self, path: &Path) -> bool {
        let programs = Programs::default();
        let of_outer_repositories = programs.around(path.parent().unwrap_or(path), &self.widest.git);
        self.widest.restriction(path, &programs).is_some()
            || of_outer_repositories.is_ok_and(|all| all.iter().any(|program| is_within(program, path)))
    }
}

fn is_restriction_or_system(spec: &RuleSpec) -> bool {
    spec.access >= Access::Protect || spec.origin.kind == OriginKind::System && spec.access != Access::Private
}

impl Policy {
    /// Adds `grant` to the `rules` of a running jail, with the denies and protections that it would have at a start.
    pub(crate) fn add_grant(&self, rules: &mut Rules, grant: &PathGrant) -> Result<()> {
        let mut specs = self.files.clone();
        // The other grants are not resolved again, since the jail may have put links in their paths by now.
        specs.paths.retain(is_restriction_or_system);
        for spec in specs.paths.iter_mut().filter(|spec| spec.access == Access::Protect) {
            if !matches!(spec.kind, RuleKind::ProtectOnly(_)) {
                spec.kind = RuleKind::PROTECT_ONLY;
            }
        }
        let access = if grant.operation == Operation::Write { Access::Write } else { Access::Read };
        specs.paths.push(RuleSpec::new(&grant.path, access, &GRANTED, RuleKind::Required));
        let (fresh, problems) = files::resolve(&specs, &self.caller, &self.account, rules.is_guarded);
        if let Some(problem) = problems.into_iter().next() {
            return Err(problem);
        }
        let node = if grant.is_dir { Node::Dir } else { Node::File };
        if fresh.table.get(&grant.path).is_none_or(|rule| rule.access != access || rule.node != node) {
            return Err(Error::new("it is no longer what was asked for"));
        }
        rules.forget_changed_beneath(&grant.path);
        rules.merge_beneath(&grant.path, &fresh);
        Ok(())
    }
}
