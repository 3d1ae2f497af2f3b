//! Resolves the wishes on the filesystem as it is now, and settles their conflicts.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::baseline::{self, BASELINE, WORKSPACE};
use super::git::{self, GitContext, Repository};
use super::globs::Globs;
use super::resolve::{Link, Resolved, Resolver};
use super::rules::{Access, Enforcement, Node, Rule, Rules};
use super::table::{Table, lies_in};
use super::wishes::{Terms, Wish, Wishes};
use super::{engines, hidden, home, made, scan, spelling};
use crate::error::{Error, quoted};
use crate::policy::origin::{Layer, Origin};
use crate::policy::{Account, Caller};

const STEERS_JAILS: Origin = Origin::named(Layer::Baseline, "a policy file in use");

/// The rules, and every reason why a jail could not start with them. With `is_guarded`, a guard
/// holds the built-in protections.
pub(crate) fn survey(wishes: &Wishes, caller: &Caller, account: &Account, is_guarded: bool) -> (Rules, Vec<Error>) {
    let workspace = &wishes.workspace.path;
    let mut survey = Survey { workspace, ..Survey::new() };
    let repository = Repository::around(workspace);
    let git_context = GitContext::new(caller, workspace, repository.as_ref());
    let mut found = home::own_dirs(caller);
    survey.own_dirs = found.iter().map(|wish| survey.resolver.resolve(&wish.path).path).collect();
    found.extend(
        wishes.policy_files.iter().map(|file| Wish::new(file, Access::Protect, &STEERS_JAILS, Terms::Narrowing)),
    );
    match home::usual_files(wishes, caller, account, &mut survey.resolver) {
        Ok(usual) => found.extend(usual),
        Err(error) => survey.problems.push(error),
    }
    found.extend(engines::wishes(workspace));
    if let Some(repository) = &repository {
        if repository.top != *workspace {
            found.extend(engines::wishes(&repository.top));
        }
        match git::wishes(repository, wishes, &git_context, is_guarded) {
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
    let all: Vec<(&Wish, Resolved)> = wishes
        .paths
        .iter()
        .chain(&wishes.reserved)
        .chain(&found)
        .map(|wish| (wish, survey.resolver.resolve(&wish.path)))
        .collect();
    let such = |fits: fn(&Wish) -> bool| all.iter().filter(move |(wish, _)| fits(wish));

    survey.writable.insert(workspace.clone());
    survey.writable.extend(such(|wish| wish.access == Access::Write).map(|(_, at)| at.path.clone()));
    survey.narrowed.extend(such(|wish| wish.access >= Access::Protect).map(|(wish, at)| (&*at.path, wish.access)));
    // Denies first: a grant is checked against them. Protections last: they narrow what is granted.
    such(|wish| wish.access == Access::Deny).for_each(|(wish, at)| survey.deny(wish, at));
    survey.open_workspace(&wishes.workspace.links);
    let grants = such(|wish| wish.access != Access::Deny && wish.terms.narrowing().is_none());
    grants.for_each(|(wish, at)| survey.grant(wish, at));
    let home = survey.resolver.resolve(&account.home).path;
    survey.uncover_home(&home);
    such(|wish| wish.terms.narrowing().is_some()).for_each(|(wish, at)| survey.narrow(&at.path, &at.node, wish));
    for (wish, at) in such(|wish| matches!(wish.access, Access::Protect | Access::Deny)) {
        survey.pin_links(&at.links, wish);
        if at.node == Node::Missing && !at.path.as_os_str().is_ascii() && wish.origin.is_users() {
            survey.problems.extend(spelling::look_alike(&at.path).map(|error| wish.origin.blame(error)));
        }
    }
    match Globs::compile(&wishes.globs, &mut survey.resolver) {
        Ok(globs) => survey.apply(globs),
        Err(error) => survey.problems.push(error),
    }
    made::add(&mut survey.rules, account, wishes.has_gateway);
    made::add_for_git(&mut survey.rules, &home, &git_context.global, workspace, caller);
    survey.check_workspace();
    survey.cover_proc(wishes.inheritance.is_some());
    wishes.inheritance.iter().for_each(|inheritance| inheritance.add_to(&mut survey.rules));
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
    fn deny(&mut self, wish: &Wish, at: &Resolved) {
        let names = at.links.iter().filter(|link| link.last).map(|link| (&link.path, Node::Link(link.target.clone())));
        for (path, node) in names.chain([(&at.path, at.node.clone())]) {
            self.rules.add(
                path.clone(),
                Rule { is_ours: wish.terms == Terms::Exact, ..Rule::new(Access::Deny, wish.origin.clone(), node) },
            );
            if matches!(wish.terms, Terms::AroundWorkspaces | Terms::WorkspacesRoot) {
                self.around_workspace.0.insert(path.clone());
            } else if wish.origin.layer == Layer::Mandatory {
                self.strict.insert(path.clone(), ());
            }
        }
        let holds_workspace = self.workspace.parent().is_some_and(|parent| lies_in(parent, &at.path));
        self.around_workspace.1 |= wish.terms == Terms::WorkspacesRoot && holds_workspace;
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
        let dir = self.own_dirs.iter().find(|dir| lies_in(path, dir))?;
        let error =
            Error::new(format_args!("no jail can write {}, since later jails obey what it holds", dir.display()));
        Some(error.with_fix("work on a copy elsewhere"))
    }

    /// Whether a `write` rule on the missing `path` is there to lift a built-in protection.
    fn lifts_protection(&self, path: &Path) -> bool {
        let is_protected = |(narrowed, access): &(&Path, Access)| *access == Access::Protect && lies_in(path, narrowed);
        path.ancestors().skip(1).any(|dir| self.writable.contains(dir) && dir.is_dir())
            && (self.narrowed.iter().any(is_protected) || git::may_be_control(path))
    }

    fn open_workspace(&mut self, links: &[Link]) {
        let conflict = self.forbidden(self.workspace).or_else(|| self.over_own_dir(self.workspace));
        match conflict.or_else(|| over_proc(self.workspace)) {
            Some(error) => self.problems.push(WORKSPACE.blame(error)),
            None => self.add(
                self.workspace,
                Rule { covered: true, ..Rule::new(Access::Write, WORKSPACE, Node::Dir) },
                links,
            ),
        }
    }

    fn grant(&mut self, wish: &Wish, at: &Resolved) {
        let asked = matches!(wish.terms, Terms::Asked | Terms::Optional);
        let node = match &wish.own {
            None if wish.access == Access::Private => Node::Dir,
            own => own.as_ref().unwrap_or(&at.node).clone(),
        };
        let is_users_write = wish.access == Access::Write && wish.origin.is_users();
        let lifts = is_users_write && node == Node::Missing && self.lifts_protection(&at.path);
        let absent = matches!(node, Node::Missing | Node::Closed) && !lifts;
        if !asked && (absent || !self.wants(wish, at)) {
            return;
        }
        let mut names = at.links.iter().map(|link| &link.path).chain([&at.path]);
        // An offer that is wanted lies in no deny.
        let conflict =
            asked.then(|| names.find_map(|name| self.forbidden(name)).or_else(|| over_proc(&at.path))).flatten();
        let conflict = conflict.or_else(|| self.over_own_dir(&at.path).filter(|_| is_users_write));
        let planted = self.planted(at, wish.access);
        if wish.access == Access::Protect && (conflict.is_none() && absent || planted.is_some()) {
            return self.narrow(&at.path, &node, wish);
        }
        let otherwise = if wish.origin.source().starts_with("--") {
            "create it, or correct the path"
        } else {
            "correct the path, or write the entry as { path = \"…\", optional = true }"
        };
        let missing = || hidden::missing(&wish.path, at, wish.access == Access::Write, otherwise);
        match conflict.or(planted).or_else(|| (absent && wish.terms == Terms::Asked).then(missing)) {
            Some(error) if asked => self.problems.push(wish.origin.blame(error)),
            None if !absent => {
                // Globs cover what the user granted. A protected part of that stays covered.
                let covered = asked && wish.origin.is_users();
                self.add(&at.path, Rule { covered, ..Rule::new(wish.access, wish.origin.clone(), node) }, &at.links);
            }
            _ => {}
        }
    }

    /// Whether one of our own offers is welcome: it must not loosen a deny or narrow the workspace.
    fn wants(&self, wish: &Wish, at: &Resolved) -> bool {
        let mut denies = self.rules.above(&at.path).filter(|(_, rule)| rule.access == Access::Deny);
        let denied = denies.any(|(dir, _)| dir.parent().is_some());
        let in_workspace = lies_in(&at.path, self.workspace) && wish.access.shows() && wish.own.is_none();
        let exact = wish.terms != Terms::Exact || at.links.is_empty();
        exact && !denied && (!in_workspace || at.node == Node::Device)
    }

    /// The error for a path that follows a link in a writable place to where `access` would be a gain.
    fn planted(&self, at: &Resolved, access: Access) -> Option<Error> {
        let opens = |link: &Link, (path, narrowed): &(&Path, Access)| {
            (*narrowed == Access::Deny || access == Access::Write)
                && lies_in(&at.path, path)
                && !lies_in(&link.path, path)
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
        let granted = above.next().is_some_and(|(_, rule)| rule.covered);
        drop(above);
        if private && granted && home != Path::new("/tmp") {
            self.rules.table.remove(home);
        }
    }

    /// Protects `path` if it is writable, unless a `write` rule names that very path.
    fn narrow(&mut self, path: &Path, node: &Node, wish: &Wish) {
        let Some((at, rule)) = self.rules.above(path).next() else { return };
        if rule.access == Access::Write && at != path {
            let enforcement = match (wish.terms.narrowing(), node) {
                (Some(Enforcement::GitControl { .. }), Node::Link(_)) => Enforcement::Guard,
                (enforcement, _) => enforcement.unwrap_or(Enforcement::Mount),
            };
            let protection = Rule::new(Access::Protect, wish.origin.clone(), node.clone());
            self.rules.add(path.to_owned(), Rule { covered: rule.covered, enforcement, ..protection });
        }
    }

    /// A jail that could change a link on the way to a rule would point the next jail's rule elsewhere.
    fn pin_links(&mut self, links: &[Link], wish: &Wish) {
        for link in links {
            self.narrow(&link.path, &Node::Link(link.target.clone()), wish);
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
                self.rules.above(base).next().filter(|(dir, rule)| dir.parent().is_none() && rule.access.shows());
            if let Some((_, rule)) = broad.filter(|_| base.is_dir()) {
                self.rules.add(base.to_owned(), Rule { covered: true, ..rule.clone() });
            }
        }
        let (mut matches, mut roots) = (Vec::new(), Vec::new());
        for (path, rule) in self.rules.iter().filter(|(_, rule)| rule.covered) {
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
                if self.rules.above(&target.path).next().is_some_and(|(_, rule)| rule.covered)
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
