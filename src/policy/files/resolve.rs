//! Resolves the wishes on the filesystem as it is now, and settles their conflicts.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::baseline::{self, BASELINE, WORKSPACE};
use super::specs::{FileSpecs, RuleKind, RuleSpec};
use super::{engines, expand, hidden, home, repositories, scan, synthetic};
use crate::error::{Error, quoted};
use crate::policy::{Account, Caller};
use crate::rules::git;
use crate::rules::git::{GitContext, Repository};
use crate::rules::globs::Globs;
use crate::rules::symlinks::{Link, Resolved, Resolver};
use crate::rules::{Access, Enforcement, Layer, Node, Origin, Rule, Rules, Table, is_within};

const STEERS_JAILS: Origin = Origin::named(Layer::Baseline, "a policy file in use");

/// The rules, and every reason why a jail could not start with them. With `is_guarded`, a guard
/// holds the built-in protections.
pub(crate) fn survey(specs: &FileSpecs, caller: &Caller, account: &Account, is_guarded: bool) -> (Rules, Vec<Error>) {
    let workspace = &specs.workspace.path;
    let mut survey = Survey { workspace, ..Survey::new() };
    let repository = Repository::around(workspace);
    let git_context = GitContext::new(caller, workspace, repository.as_ref());
    let mut found = home::own_dirs(caller);
    survey.own_dirs = found.iter().map(|spec| survey.resolver.resolve(&spec.path).path).collect();
    found.extend(
        specs.policy_files.iter().map(|file| RuleSpec::new(file, Access::Protect, &STEERS_JAILS, RuleKind::Narrowing)),
    );
    match home::usual_files(specs, caller, account, &mut survey.resolver) {
        Ok(usual) => found.extend(usual),
        Err(error) => survey.problems.push(error),
    }
    found.extend(engines::specs(workspace));
    if let Some(repository) = &repository {
        if repository.top != *workspace {
            found.extend(engines::specs(&repository.top));
        }
        match repositories::specs(repository, specs, &git_context, is_guarded) {
            Some(protections) => found.extend(protections),
            None => survey.problems.push(
                Error::new(format_args!(
                    "{} is too large to protect: it has over 10,000 submodules and worktrees, or 4 MiB of settings",
                    repository.common_dir.display()
                ))
                .with_fix("look at its `modules` and `worktrees`, and at `.gitmodules`"),
            ),
        }
    }
    let all: Vec<(&RuleSpec, Resolved)> = specs
        .paths
        .iter()
        .chain(&specs.reserved)
        .chain(&found)
        .map(|spec| (spec, survey.resolver.resolve(&spec.path)))
        .collect();
    let such = |fits: fn(&RuleSpec) -> bool| all.iter().filter(move |(spec, _)| fits(spec));

    survey.writable.insert(workspace.clone());
    survey.writable.extend(such(|spec| spec.access == Access::Write).map(|(_, at)| at.path.clone()));
    survey.narrowed.extend(such(|spec| spec.access >= Access::Protect).map(|(spec, at)| (&*at.path, spec.access)));
    // Denies first: a grant is checked against them. Protections last: they narrow what is granted.
    such(|spec| spec.access == Access::Deny).for_each(|(spec, at)| survey.deny(spec, at));
    survey.open_workspace(&specs.workspace.links);
    let grants = such(|spec| spec.access != Access::Deny && spec.kind.narrowing().is_none());
    grants.for_each(|(spec, at)| survey.grant(spec, at));
    let home = survey.resolver.resolve(&account.home).path;
    survey.uncover_home(&home);
    such(|spec| spec.kind.narrowing().is_some()).for_each(|(spec, at)| survey.narrow(&at.path, &at.node, spec));
    for (spec, at) in such(|spec| matches!(spec.access, Access::Protect | Access::Deny)) {
        survey.pin_links(&at.links, spec);
        if at.node == Node::Missing && !at.path.as_os_str().is_ascii() && spec.origin.is_user_supplied() {
            survey.problems.extend(expand::look_alike(&at.path).map(|error| spec.origin.blame(error)));
        }
    }
    match Globs::compile(&specs.globs, &mut survey.resolver) {
        Ok(globs) => survey.apply(globs),
        Err(error) => survey.problems.push(error),
    }
    synthetic::add(&mut survey.rules, account, specs.has_gateway);
    synthetic::add_for_git(&mut survey.rules, &home, &git_context.global, workspace, caller);
    survey.check_workspace();
    survey.cover_proc(specs.inheritance.is_some());
    specs.inheritance.iter().for_each(|inheritance| inheritance.add_to(&mut survey.rules));
    (Rules { git: git_context, is_guarded, ..survey.rules }, survey.problems)
}

struct Survey<'a> {
    workspace: &'a Path,
    resolver: Resolver,
    rules: Rules,
    problems: Vec<Error>,
    /// Where an earlier jail may have planted a link.
    writable: BTreeSet<PathBuf>,
    /// What is protected or denied, and so what such a link may be aimed at.
    narrowed: Vec<(&'a Path, Access)>,
    /// The mandatory denies that the workspace may lie in, and whether it does lie in their root.
    around_workspace: (BTreeSet<PathBuf>, bool),
    /// The other mandatory denies.
    strict: Table<()>,
    /// `jail`'s config, cache and state.
    own_dirs: Vec<PathBuf>,
}

impl Survey<'_> {
    fn new() -> Self {
        let links = baseline::LINKS.iter().map(|(link, target)| (link.into(), target.into())).collect();
        Self {
            workspace: Path::new("/"),
            resolver: Resolver::default(),
            rules: Rules { links, ..Rules::default() },
            problems: Vec::new(),
            writable: BTreeSet::new(),
            narrowed: Vec::new(),
            around_workspace: (BTreeSet::new(), false),
            strict: Table::default(),
            own_dirs: Vec::new(),
        }
    }

    /// A deny holds for the path as resolved, and for each link that stands for it.
    fn deny(&mut self, spec: &RuleSpec, at: &Resolved) {
        let names = at.links.iter().filter(|link| link.last).map(|link| (&link.path, Node::Link(link.target.clone())));
        for (path, node) in names.chain([(&at.path, at.node.clone())]) {
            self.rules.add(
                path.clone(),
                Rule { is_ours: spec.kind == RuleKind::Exact, ..Rule::new(Access::Deny, spec.origin.clone(), node) },
            );
            if matches!(spec.kind, RuleKind::AroundWorkspaces | RuleKind::WorkspacesRoot) {
                self.around_workspace.0.insert(path.clone());
            } else if spec.origin.layer == Layer::Mandatory {
                self.strict.insert(path.clone(), ());
            }
        }
        let holds_workspace = self.workspace.parent().is_some_and(|parent| is_within(parent, &at.path));
        self.around_workspace.1 |= spec.kind == RuleKind::WorkspacesRoot && holds_workspace;
    }

    /// The error for granting `path`, if it lies in a mandatory deny.
    fn forbidden(&self, path: &Path) -> Option<Error> {
        let (around, in_root) = &self.around_workspace;
        let excepted = |dir: &Path| *in_root && path.starts_with(self.workspace) && !dir.starts_with(self.workspace);
        let forbids = |dir: &Path| self.strict.get(dir).is_some() || around.contains(dir) && !excepted(dir);
        let (dir, rule) = self.rules.above(path).find(|(dir, _)| forbids(dir))?;
        let cause = format!(
            "{} conflicts with the mandatory deny on {} ({})",
            path.display(),
            dir.display(),
            rule.origin.source()
        );
        Some(
            Error::new(cause)
                .with_fix("no profile or flag can open that: drop the grant, or copy what the jail needs elsewhere"),
        )
    }

    /// The error for making `path` writable, if it lies in one of `jail`'s own directories.
    fn over_own_dir(&self, path: &Path) -> Option<Error> {
        let dir = self.own_dirs.iter().find(|dir| is_within(path, dir))?;
        let error =
            Error::new(format_args!("no jail can write {}, since later jails obey what it holds", dir.display()));
        Some(error.with_fix("work on a copy elsewhere"))
    }

    /// Whether a `write` rule on the missing `path` is there to lift a built-in protection.
    fn lifts_protection(&self, path: &Path) -> bool {
        let is_protected =
            |(narrowed, access): &(&Path, Access)| *access == Access::Protect && is_within(path, narrowed);
        path.ancestors().skip(1).any(|dir| self.writable.contains(dir) && dir.is_dir())
            && (self.narrowed.iter().any(is_protected) || git::may_be_control(path))
    }

    fn open_workspace(&mut self, links: &[Link]) {
        let conflict = self.forbidden(self.workspace).or_else(|| self.over_own_dir(self.workspace));
        match conflict.or_else(|| over_proc(self.workspace)) {
            Some(error) => self.problems.push(WORKSPACE.blame(error)),
            None => self.add(
                self.workspace,
                Rule { globs_apply: true, ..Rule::new(Access::Write, WORKSPACE, Node::Dir) },
                links,
            ),
        }
    }

    fn grant(&mut self, spec: &RuleSpec, at: &Resolved) {
        let asked = matches!(spec.kind, RuleKind::Asked | RuleKind::Optional);
        let node = match &spec.own {
            None if spec.access == Access::Private => Node::Dir,
            own => own.as_ref().unwrap_or(&at.node).clone(),
        };
        let is_users_write = spec.access == Access::Write && spec.origin.is_user_supplied();
        let lifts = is_users_write && node == Node::Missing && self.lifts_protection(&at.path);
        let absent = matches!(node, Node::Missing | Node::Inaccessible) && !lifts;
        if !asked && (absent || !self.wants(spec, at)) {
            return;
        }
        let mut names = at.links.iter().map(|link| &link.path).chain([&at.path]);
        // An offer that is wanted lies in no deny.
        let conflict =
            asked.then(|| names.find_map(|name| self.forbidden(name)).or_else(|| over_proc(&at.path))).flatten();
        let conflict = conflict.or_else(|| self.over_own_dir(&at.path).filter(|_| is_users_write));
        let planted = self.planted(at, spec.access);
        if spec.access == Access::Protect && (conflict.is_none() && absent || planted.is_some()) {
            return self.narrow(&at.path, &node, spec);
        }
        let otherwise = if spec.origin.source().starts_with("--") {
            "create it, or correct the path"
        } else {
            "correct the path, or write the entry as { path = \"…\", optional = true }"
        };
        let missing = || hidden::missing(&spec.path, at, spec.access == Access::Write, otherwise);
        match conflict.or(planted).or_else(|| (absent && spec.kind == RuleKind::Asked).then(missing)) {
            Some(error) if asked => self.problems.push(spec.origin.blame(error)),
            None if !absent => {
                // Globs cover what the user granted. A protected part of that stays covered.
                let globs_apply = asked && spec.origin.is_user_supplied();
                self.add(
                    &at.path,
                    Rule { globs_apply, ..Rule::new(spec.access, spec.origin.clone(), node) },
                    &at.links,
                );
            }
            _ => {}
        }
    }

    /// Whether one of our own offers is welcome: it must not loosen a deny or narrow the workspace.
    fn wants(&self, spec: &RuleSpec, at: &Resolved) -> bool {
        let mut denies = self.rules.above(&at.path).filter(|(_, rule)| rule.access == Access::Deny);
        let denied = denies.any(|(dir, _)| dir.parent().is_some());
        let in_workspace = is_within(&at.path, self.workspace) && spec.access.is_visible() && spec.own.is_none();
        let exact = spec.kind != RuleKind::Exact || at.links.is_empty();
        exact && !denied && (!in_workspace || at.node == Node::Device)
    }

    /// The error for a path that follows a link in a writable place to where `access` would be a gain.
    fn planted(&self, at: &Resolved, access: Access) -> Option<Error> {
        let opens = |link: &Link, (path, narrowed): &(&Path, Access)| {
            (*narrowed == Access::Deny || access == Access::Write)
                && is_within(&at.path, path)
                && !is_within(&link.path, path)
        };
        let (link, leading) = at.links.iter().find_map(|link| {
            let mut places = link.path.ancestors().skip(1).filter(|dir| self.writable.contains(*dir)).peekable();
            places.peek()?;
            match places.any(|place| at.path.starts_with(place)) {
                true => self
                    .narrowed
                    .iter()
                    .any(|rule| opens(link, rule))
                    .then_some((link, "to a protected or denied path")),
                false => Some((link, "out of a writable place")),
            }
        })?;
        let cause = format!("{} is a link {leading}, which a jail may have made", link.path.display());
        Some(
            Error::new(cause)
                .with_fix(format_args!("if you mean its target, name that: {}", quoted(at.path.display()))),
        )
    }

    fn add(&mut self, path: &Path, rule: Rule, links: &[Link]) {
        self.rules.links.extend(links.iter().map(|link| (link.path.clone(), link.target.clone())));
        self.rules.add(path.to_owned(), rule);
    }

    /// The home is private unless the user granted it, alone or with a directory above.
    fn uncover_home(&mut self, home: &Path) {
        let mut above = self.rules.above(home);
        let private = above.next().is_some_and(|(dir, rule)| dir == home && rule.access == Access::Private);
        let granted = above.next().is_some_and(|(_, rule)| rule.globs_apply);
        drop(above);
        if private && granted && home != Path::new("/tmp") {
            self.rules.table.remove(home);
        }
    }

    /// Protects `path` if it is writable, unless a `write` rule names that very path.
    fn narrow(&mut self, path: &Path, node: &Node, spec: &RuleSpec) {
        let Some((at, rule)) = self.rules.above(path).next() else { return };
        if rule.access == Access::Write && at != path {
            let enforcement = match (spec.kind.narrowing(), node) {
                (Some(Enforcement::GitControl { .. }), Node::Link(_)) => Enforcement::Guard,
                (enforcement, _) => enforcement.unwrap_or(Enforcement::Mount),
            };
            let protection = Rule::new(Access::Protect, spec.origin.clone(), node.clone());
            self.rules.add(path.to_owned(), Rule { globs_apply: rule.globs_apply, enforcement, ..protection });
        }
    }

    /// A jail that could change a link on the way to a rule would point the next jail's rule elsewhere.
    fn pin_links(&mut self, links: &[Link], spec: &RuleSpec) {
        for link in links {
            self.narrow(&link.path, &Node::Link(link.target.clone()), spec);
        }
    }

    /// Turns what the globs match into denies. They beat any grant, even a narrower one.
    fn apply(&mut self, globs: Globs) {
        if globs.all().is_empty() {
            return;
        }
        // A glob that names its directory holds there in broad mode too.
        for base in globs.bases().filter(|base| base.parent().is_some()) {
            let broad =
                self.rules.above(base).next().filter(|(dir, rule)| dir.parent().is_none() && rule.access.is_visible());
            if let Some((_, rule)) = broad.filter(|_| base.is_dir()) {
                self.rules.add(base.to_owned(), Rule { globs_apply: true, ..rule.clone() });
            }
        }
        let (mut matches, mut roots) = (Vec::new(), Vec::new());
        for (path, rule) in self.rules.iter().filter(|(_, rule)| rule.globs_apply) {
            match path.ancestors().find_map(|name| globs.matching(name)) {
                Some(glob) => matches.push((path.to_owned(), glob.rule(rule.node.clone()))),
                None if rule.node == Node::Dir && globs.reach(path) => roots.push(path.to_owned()),
                None => {}
            }
        }
        self.rules.globs = globs;
        matches.extend(scan::scan(&self.rules, roots));
        for (path, rule) in matches {
            if let Node::Link(_) = rule.node {
                let target = self.resolver.resolve(&path);
                // Not the workspace itself: a jail could lock its successors out with one link.
                if self.rules.above(&target.path).next().is_some_and(|(_, rule)| rule.globs_apply)
                    && !self.workspace.starts_with(&target.path)
                {
                    self.overrule(target.path, Rule { node: target.node, ..rule.clone() });
                }
            }
            self.overrule(path, rule);
        }
    }

    fn overrule(&mut self, path: PathBuf, deny: Rule) {
        let granted = self.rules.beneath(&path).filter(|(_, rule)| rule.access != Access::Deny);
        for beaten in granted.map(|(beaten, _)| beaten.to_owned()).collect::<Vec<_>>() {
            self.rules.table.remove(&beaten);
        }
        self.rules.add(path, deny);
    }

    fn check_workspace(&mut self) {
        let denied = self.rules.above(self.workspace).next().filter(|(_, rule)| rule.access == Access::Deny);
        if let Some((_, rule)) = denied.filter(|_| self.problems.is_empty()) {
            let error = Error::new(format_args!("this denies the workspace {}", self.workspace.display()));
            self.problems.push(rule.origin.blame(error.with_fix("deny a part of it, or choose another --workspace")));
        }
    }

    /// With any part of `/proc` covered, the kernel gives an inner jail none of its own.
    fn cover_proc(&mut self, nesting: bool) {
        if nesting {
            let error = || {
                Error::new("a jail with `nesting` can cover nothing in /proc").with_fix("deny it in the inner jails")
            };
            let covering = self.rules.beneath(Path::new("/proc")).filter(|(_, rule)| rule.access == Access::Deny);
            self.problems.extend(covering.map(|(_, rule)| rule.origin.blame(error())));
        } else if self.rules.access(Path::new("/proc/keys")) == Some(Access::Read) {
            // It lists the keys of every process of this user.
            self.rules.add("/proc/keys".into(), Rule::new(Access::Deny, BASELINE, Node::File));
        }
    }
}

fn over_proc(path: &Path) -> Option<Error> {
    let error = || Error::new(format_args!("{} would show the host's processes", path.display()));
    path.starts_with("/proc").then(|| error().with_fix("drop the grant: every jail has a /proc of its own"))
}
