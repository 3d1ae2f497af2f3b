//! The mandatory layer alone, for a sandbox whose view the caller lays out.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::baseline::POLICY_FILE;
use super::specs::{FileSpecs, RuleKind, RuleSpec};
use super::{scan, system};
use crate::error::{Context, Result};
use crate::policy::format::Limits;
use crate::policy::{Caller, Sources};
use crate::rules::globs::Globs;
use crate::rules::symlinks::{self, Resolver};
use crate::rules::{Access, Layer, Node, Origin, Rule, Rules};
use crate::sys::mountinfo;

const CGROUPS: Origin = Origin::named(Layer::Baseline, "it holds the site's limits");
const OWN_WORKSPACE: Origin = Origin::named(Layer::Baseline, "the sandbox's own workspace");

/// The built-in denies, and what the site files add.
pub(crate) struct Mandatory {
    specs: FileSpecs,
    limits: Limits,
}

/// What that comes to on the filesystem now.
pub(crate) struct MandatoryRules {
    /// Denies, protections, and at most one `write` rule: the workspace in a denied directory.
    pub rules: Rules,
    /// The links on the way to those.
    pub links: Vec<PathBuf>,
}

impl Mandatory {
    pub fn load() -> Result<Self> {
        let caller = Caller::current()?;
        let sources = Sources::usual_sites(&caller)?;
        Ok(Self { limits: sources.ceilings(), specs: FileSpecs::mandatory(&sources, &caller)? })
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// For a sandbox that shows these paths of the host, which hold no link.
    pub fn under(&self, shown: &[&Path]) -> Result<MandatoryRules> {
        let (mut rules, mut links, mut resolver) = (Rules::default(), Vec::new(), Resolver::default());
        let mut protected =
            Vec::from_iter(self.specs.policy_files.iter().map(|file| RuleSpec::protect(file, &POLICY_FILE)));
        let Limits { memory, cpu, tasks, .. } = self.limits;
        if memory.is_some() || cpu.is_some() || tasks.is_some() {
            protected.push(RuleSpec::protect("/sys/fs/cgroup", &CGROUPS));
        }
        let (mut strict, mut roots) = (Vec::new(), Vec::new());
        for spec in self.specs.paths.iter().filter(|spec| spec.access == Access::Deny).chain(&protected) {
            let at = resolver.resolve(&spec.path);
            if spec.access == Access::Protect && rules.access(&at.path).is_some() {
                continue;
            }
            match spec.kind {
                RuleKind::WorkspacesRoot => roots.push(at.path.clone()),
                RuleKind::Required => strict.push(at.path.clone()),
                _ => {}
            }
            links.extend(at.links.into_iter().map(|link| link.path).filter(|_| at.node != Node::Missing));
            rules.add(at.path, Rule::new(spec.access, spec.origin.clone(), at.node));
        }
        add_aliases(&mut rules, &strict)?;
        let workspace = roots.iter().filter_map(|root| self.workspace_in(root, shown)).max();
        if let Some(workspace) = workspace.filter(|dir| !strict.iter().any(|denied| dir.starts_with(denied))) {
            rules.add(workspace.to_owned(), Rule::new(Access::Write, OWN_WORKSPACE, Node::Dir));
        }
        if !self.specs.globs.is_empty() {
            rules.globs = Globs::compile(&self.specs.globs, &mut resolver)?;
            self.apply_globs(&mut rules, shown, &mut resolver);
        }
        Ok(MandatoryRules { rules, links })
    }

    /// The widest directory beneath `root` that is shown and holds the current directory, else that one.
    fn workspace_in<'a>(&'a self, root: &Path, shown: &[&Path]) -> Option<&'a Path> {
        let here = &*self.specs.workspace.path;
        let around = here.ancestors().take_while(|dir| dir.starts_with(root) && *dir != root);
        around.filter(|dir| *dir == here || shown.contains(dir)).last()
    }

    /// As in any jail, globs leave the system's files alone. Within a bind of `/` they cover the
    /// current directory, and the directories that they name.
    fn apply_globs(&self, rules: &mut Rules, shown: &[&Path], resolver: &mut Resolver) {
        let plain = shown.iter().copied().chain([&*self.specs.workspace.path]);
        let mut covered: Vec<&Path> =
            plain.filter(|path| !system::overlaps_minimal(path)).chain(rules.globs.named_bases()).collect();
        covered.retain(|path| shown.iter().any(|dir| path.starts_with(dir)));
        let within_named = |path: &&Path| rules.globs.named_bases().any(|base| path.starts_with(base));
        covered.extend(shown.iter().copied().filter(within_named));
        covered.retain(|path| rules.access(path) != Some(Access::Deny));
        let (mut matches, mut roots) = (Vec::new(), Vec::<PathBuf>::new());
        covered.sort_unstable();
        for path in covered {
            match path.ancestors().find_map(|name| Some((name, rules.globs.matching(name)?))) {
                Some((name, glob)) => {
                    matches.push((name.to_owned(), Rule::for_glob(glob, resolver.resolve(name).node)))
                }
                // A scan stops at a path that has a rule.
                None if roots.iter().any(|root| path.starts_with(root)) && rules.access(path).is_none() => {}
                None if rules.globs.can_match_in(path) => roots.push(path.to_owned()),
                None => {}
            }
        }
        matches.extend(scan::scan(rules, roots));
        for (path, rule) in matches {
            if let Some((target, deny)) = scan::link_target(&path, &rule, &self.specs.workspace.path, resolver)
                && !system::overlaps_minimal(&target)
            {
                rules.add(target, deny);
            }
            rules.add(path, rule);
        }
    }
}

/// A wide bind also shows a denied path where the host has mounted its filesystem once more. Of
/// the `strict` denies, a part that is mounted elsewhere counts too.
fn add_aliases(rules: &mut Rules, strict: &[PathBuf]) -> Result<()> {
    // Not a device: an enclosing sandbox may have covered the path with `/dev/null`.
    let is_there = |rule: &Rule| rule.access == Access::Deny && matches!(rule.node, Node::Dir | Node::File);
    if !rules.iter().any(|(_, rule)| is_there(rule)) {
        return Ok(());
    }
    let mounts = mountinfo::read().cannot("list the mounts")?;
    let identity = |path: &Path| path.symlink_metadata().ok().map(|found| (found.dev(), found.ino()));
    let join = |dir: &Path, rest: &Path| dir.iter().chain(rest).collect::<PathBuf>();
    let mut aliases = Vec::new();
    for (path, rule) in rules.iter().filter(|(_, rule)| is_there(rule)) {
        let Some(own) = mountinfo::around(&mounts, path) else { continue };
        let Ok(rest) = path.strip_prefix(&own.point) else { continue };
        let inner = join(&own.root, rest);
        for other in mounts.iter().filter(|other| other.source == own.source && other.point != own.point) {
            let (original, alias) = match (inner.strip_prefix(&other.root), other.root.strip_prefix(&inner)) {
                (Ok(rest), _) => (path.to_owned(), join(&other.point, rest)),
                (_, Ok(part)) if strict.iter().any(|denied| denied == path) => (join(path, part), other.point.clone()),
                _ => continue,
            };
            if identity(&alias).is_some_and(|found| Some(found) == identity(&original)) {
                aliases.push((rule.for_node(symlinks::lstat(&alias)), alias));
            }
        }
    }
    for (rule, path) in aliases {
        rules.add(path, rule);
    }
    Ok(())
}
