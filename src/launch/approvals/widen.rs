//! A running jail's rules, and the grants that widen them.

use std::path::Path;
use std::sync::Arc;

use super::new_entry::NewEntry;
use super::offers;
use super::question::{Offer, QuestionResult, Target};
use crate::error::{Error, Result};
use crate::gateway::Gateway;
use crate::launch::advice::Advisor;
use crate::launch::audit::Audit;
use crate::launch::host_mounts::HostMounts;
use crate::launch::probed::is_not_worth_asking;
use crate::launch::view::{self, relative};
use crate::policy::{GrantLimits, PathGrant, Policy};
use crate::rules::symlinks::Link;
use crate::rules::{Coverage, GuardMode, HostRule, Hosts, Operation, Rules};
use crate::sandbox::Addition;
use crate::sandbox::spec::{TreeSpec, c_string};
use crate::sandbox::supervisor::Supervisor;
use crate::sandbox::wanted::WantedPath;

/// Each takes a mount or a listener.
const MAX_GRANTS: usize = 1000;
const MAX_LINKS: usize = 1000;

/// What a grant changes.
pub(crate) struct JailParts<'a> {
    pub supervisor: &'a mut Supervisor,
    pub gateway: &'a mut Gateway,
}

/// What the rules say of a question.
pub(super) enum Standing {
    /// Nobody needs to be asked.
    Decided(QuestionResult),
    Open(Offer),
}

pub(super) struct Widener {
    pub policy: Policy,
    rules: Arc<Rules>,
    /// Worked out when they are first needed.
    limits: Option<GrantLimits>,
    mounts: HostMounts,
    /// None covers another that came before it.
    paths: Vec<PathGrant>,
    hosts: Hosts,
    audit: Arc<Audit>,
}

impl Widener {
    pub fn new(policy: Policy, rules: Arc<Rules>, audit: Arc<Audit>) -> Self {
        let (mounts, hosts) = (HostMounts::default(), Hosts::default());
        Self { policy, rules, limits: None, mounts, paths: Vec::new(), hosts, audit }
    }

    /// Whether this jail's own rules leave room for `target`. It looks at none of the host's files.
    pub fn may_ask_for(&self, target: &Target, gateway: &Gateway) -> bool {
        match target {
            Target::Host(host, port) => gateway.hosts().is_unlisted(host, *port),
            Target::Path(WantedPath { path, how, .. }) => {
                path.is_absolute() && !is_not_worth_asking(path, how.operation(), &self.policy.account().home)
            }
        }
    }

    pub fn standing(&mut self, target: &Target, jail: &mut JailParts) -> Standing {
        let standing = match target {
            Target::Host(host, port) => {
                let (granted, hosts) = (self.hosts.decide(host, port.unwrap_or(443)), jail.gateway.hosts());
                match granted.rule {
                    _ if !hosts.decide(host, port.unwrap_or(443)).allowed => {
                        offers::host(&host.entry(*port), &hosts).map(|rule| Standing::Open(Offer::Host(rule)))
                    }
                    Some(rule) => Ok(Standing::Decided(QuestionResult::Granted(Offer::Host(rule.clone()), false))),
                    None => Ok(Standing::Decided(QuestionResult::Allowed)),
                }
            }
            Target::Path(wanted) if self.may_ask_for(target, jail.gateway) => self.standing_of_path(wanted, jail),
            Target::Path(_) => Err(Error::new("programs try it by themselves")),
        };
        standing.unwrap_or_else(|error| {
            tracing::debug!(?target, "not offered: {}", error.cause());
            Standing::Decided(QuestionResult::NotOffered)
        })
    }

    fn standing_of_path(&mut self, wanted: &WantedPath, jail: &mut JailParts) -> Result<Standing> {
        if self.mounts.lead_to_daemon(&wanted.path, self.policy.workspace()) {
            return Err(Error::new("an automounter or a FUSE daemon would get its name"));
        }
        let (grant, changed) = offers::for_call(wanted)?;
        if let Some(changed) = changed.filter(|changed| *changed != grant.path) {
            // A checked file of git's is the guard's to decide on, once the repository is granted.
            self.limits()?.check_use(Operation::Read, &changed)?;
        }
        if !self.allows(&grant) {
            self.check(&grant, jail.supervisor)?;
            return Ok(Standing::Open(Offer::Path(grant)));
        }
        let earlier = self.paths.iter().rev().find(|earlier| earlier.covers(grant.operation, &grant.path)).cloned();
        self.add_links(&grant.links, jail.supervisor)?;
        Ok(Standing::Decided(earlier.map_or(QuestionResult::Allowed, |earlier| {
            QuestionResult::Granted(Offer::Path(PathGrant { links: grant.links, ..earlier }), false)
        })))
    }

    /// For `jail grant`.
    pub fn offer_for_flag(&mut self, path: &Path, operation: Operation, supervisor: &Supervisor) -> Result<Offer> {
        let grant = offers::for_flag(path, operation, &self.rules)?;
        if !self.allows(&grant) {
            self.check(&grant, supervisor)?;
        }
        Ok(Offer::Path(grant))
    }

    fn limits(&mut self) -> Result<&GrantLimits> {
        let limits = self.limits.take().map_or_else(|| GrantLimits::new(&self.policy, &self.rules), Ok)?;
        Ok(self.limits.insert(limits))
    }

    fn allows(&self, grant: &PathGrant) -> bool {
        self.rules.coverage(grant.operation, &grant.path) == Coverage::Allowed
    }

    /// Whether `offer` would add nothing.
    pub fn has(&self, offer: &Offer, gateway: &Gateway) -> bool {
        match offer {
            Offer::Path(grant) => self.allows(grant),
            Offer::Host(rule) => gateway.hosts().allow.iter().any(|earlier| earlier.includes(rule)),
        }
    }

    fn check(&mut self, grant: &PathGrant, supervisor: &Supervisor) -> Result<()> {
        if !self.policy.takes_paths() {
            return Err(Error::new("this jail takes no paths").with_fix("use `jail start`, or add `--ask paths`"));
        }
        let rules = self.rules.clone();
        self.limits()?.check(grant, &rules)?;
        if rules.coverage(grant.operation, &grant.path) == Coverage::Forbidden {
            return Err(Error::new(format_args!("it is under {}", rules.decide(grant.operation, &grant.path))));
        }
        let landlock = supervisor.spec.landlock.as_ref();
        if grant.operation == Operation::Write
            && landlock.is_some_and(|landlock| !landlock.allows_new_writable_mounts())
        {
            return Err(Error::new("a jail with no guard, or with a read-only device, takes only read grants")
                .with_fix("give --write at the start"));
        }
        offers::check_permissions(grant, &self.policy)
    }

    /// Makes the grant. With `saves`, it is also saved for the workspace, or not made. Returns whether it has made a
    /// new file or directory.
    pub fn grant(&mut self, offer: &Offer, saves: bool, jail: &mut JailParts) -> Result<bool> {
        if self.paths.len() + self.hosts.allow.len() >= MAX_GRANTS && !self.has(offer, jail.gateway) {
            return Err(Error::new(format_args!("the jail has reached its limit of {MAX_GRANTS} grants")));
        }
        match offer {
            Offer::Host(rule) => {
                let is_new = !self.has(offer, jail.gateway);
                self.grant_host(rule, is_new, saves, jail).map(|()| false)
            }
            Offer::Path(grant) if self.allows(grant) => {
                self.save_if(saves, grant)?;
                self.add_links(&grant.links, jail.supervisor).map(|()| false)
            }
            Offer::Path(grant) => {
                self.check(grant, jail.supervisor)?;
                let made = if grant.is_new { Some(NewEntry::make(grant, &self.policy)?) } else { None };
                let granted = self.grant_path(grant, saves, jail.supervisor);
                if let (Err(_), Some(made)) = (&granted, &made) {
                    made.remove();
                }
                granted.map(|()| made.is_some())
            }
        }
    }

    fn grant_host(&mut self, rule: &HostRule, is_new: bool, saves: bool, jail: &mut JailParts) -> Result<()> {
        if !self.policy.takes_hosts() {
            return Err(Error::new("this jail takes no hosts").with_fix(
                "use `jail start`, or add `--ask hosts`; neither goes with the host's network or `listen` sockets",
            ));
        }
        let (before, mut listeners) = (jail.gateway.hosts(), Vec::new());
        let added = Hosts { allow: vec![rule.clone()], deny: before.deny.clone() };
        for address in added.addresses().difference(&before.addresses()) {
            listeners.push(jail.supervisor.namespaces.listen(*address)?);
        }
        if saves {
            self.policy.save_host(&rule.to_string())?;
        }
        if is_new {
            jail.gateway.allow(rule.clone(), listeners)?;
            self.hosts.allow.push(rule.clone());
        }
        Ok(())
    }

    fn save_if(&self, saves: bool, grant: &PathGrant) -> Result<()> {
        if saves { self.policy.save_path(grant.operation, &grant.path) } else { Ok(()) }
    }

    fn grant_path(&mut self, grant: &PathGrant, saves: bool, supervisor: &mut Supervisor) -> Result<()> {
        let (replaced, kept): (Vec<PathGrant>, _) =
            self.paths.iter().cloned().partition(|earlier| grant.covers(earlier.operation, &earlier.path));
        let mut rules = Rules::clone(&self.rules);
        replaced.iter().for_each(|earlier| rules.table.remove(&earlier.path));
        self.policy.add_grant(&mut rules, grant)?;
        let mode = supervisor.spec.guard.as_ref().map_or(GuardMode::Off, |guard| guard.mode);
        if mode != GuardMode::Off && rules.guard_needed() > mode {
            return Err(Error::new("a deny applies in it, and this jail's guard does not see reads")
                .with_fix("grant it at the start, or start the jail with `--ask paths`"));
        }
        let (root, _) = view::build(&self.policy, &rules.only_beneath(&grant.path))?;
        let path = relative(&grant.path)?;
        let tree = supervisor.namespaces.build_tree(&TreeSpec { path: path.clone(), is_dir: grant.is_dir, root })?;
        if grant.operation == Operation::Write {
            supervisor.add_writable_place(&c_string(&grant.path)?)?;
        }
        self.save_if(saves, grant)?;
        // In a directory of the jail's own the mount stays, for a process whose current directory that still is.
        let is_on_hosts_file = |file: &&PathGrant| {
            file.path.parent().is_some_and(|dir| self.rules.coverage(Operation::Read, dir) == Coverage::Allowed)
        };
        let files =
            replaced.iter().filter(|earlier| !earlier.is_dir && earlier.path != grant.path).filter(is_on_hosts_file);
        let addition = Addition {
            tree: Some((tree, path)),
            unmounted: files.map(|file| relative(&file.path)).collect::<Result<_>>()?,
            ..Addition::default()
        };
        self.change(rules, &grant.links, addition, supervisor)?;
        self.paths = kept;
        self.paths.retain(|earlier| self.rules.table.get(&earlier.path).is_some());
        self.paths.push(grant.clone());
        Ok(())
    }

    /// Adds the host's links on the way to a path that the jail has. They open nothing, so nobody is asked.
    fn add_links(&mut self, links: &[Link], supervisor: &mut Supervisor) -> Result<()> {
        if links.iter().all(|link| has_link(&self.rules, link)) {
            return Ok(());
        }
        if !self.policy.takes_paths() || self.rules.links.len() >= MAX_LINKS {
            return Err(Error::new("the jail takes no more links"));
        }
        self.limits()?.check_links(links)?;
        self.change(Rules::clone(&self.rules), links, Addition::default(), supervisor)
    }

    fn change(
        &mut self,
        mut rules: Rules,
        links: &[Link],
        mut addition: Addition,
        supervisor: &mut Supervisor,
    ) -> Result<()> {
        for link in links {
            if !has_link(&rules, link) {
                addition.links.push((relative(&link.path)?, c_string(&link.target)?));
                rules.links.insert(link.path.clone(), link.target.clone());
            }
        }
        let Supervisor { guard, channel, namespaces, .. } = supervisor;
        guard.change_rules(channel, &rules, &*self.audit, || namespaces.add(&addition))?;
        self.rules = Arc::new(rules);
        self.audit.set_advisor(Advisor::new(&self.policy, &self.rules));
        Ok(())
    }
}

/// Whether the jail has `link`, or has something else that must stay in its place.
fn has_link(rules: &Rules, link: &Link) -> bool {
    rules.links.contains_key(&link.path) || rules.coverage(Operation::Read, &link.path) != Coverage::Hidden
}
