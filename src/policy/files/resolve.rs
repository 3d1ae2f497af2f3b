//! Resolves the rule specs on the filesystem as it is now, and decides their conflicts.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::baseline::{self, BASELINE, POLICY_FILE, WORKSPACE};
use super::specs::{FileSpecs, RuleKind, RuleSpec};
use super::{expand, home, missing, project_settings, repositories, scan, synthetic};
use crate::error::{Error, Result, quoted};
use crate::policy::{Account, Caller};
use crate::rules::git::{self, GitContext, GitSettings, IncludeContext, Repository};
use crate::rules::globs::Globs;
use crate::rules::symlinks::{Link, Resolved, Resolver};
use crate::rules::{Access, Enforcement, Layer, Node, PathMap, Rule, Rules, is_within};

/// The rules, and every reason why a jail could not start with them. With `is_guarded`, a guard
/// enforces the built-in protections.
pub(crate) fn resolve(specs: &FileSpecs, caller: &Caller, account: &Account, is_guarded: bool) -> (Rules, Vec<Error>) {
    let workspace = &specs.workspace.path;
    let mut state = Resolution { workspace: workspace.clone(), ..Resolution::default() };
    state.rules.links.extend(baseline::LINKS.map(|(link, target)| (link.into(), target.into())));
    let repository = Repository::around(workspace);
    let git = git_context(caller, workspace, repository.as_ref());
    let mut found = home::own_dirs(caller);
    state.own_dirs = found.iter().map(|spec| state.resolver.resolve(&spec.path).path).collect();
    found.extend(specs.policy_files.iter().map(|file| RuleSpec::protect(file, &POLICY_FILE)));
    match home::sensitive_files(specs, caller, account, &mut state.resolver) {
        Ok(sensitive) => found.extend(sensitive),
        Err(error) => state.problems.push(error),
    }
    found.extend(project_settings::specs(workspace));
    if let Some(repository) = &repository {
        if repository.top != *workspace {
            found.extend(project_settings::specs(&repository.top));
        }
        match repositories::specs(repository, specs, &git, is_guarded) {
            Ok(protections) => found.extend(protections),
            Err(error) => state.problems.push(error),
        }
    }
    let all = specs.paths.iter().chain(&specs.reserved).chain(&found);
    let all: Vec<(&RuleSpec, Resolved)> = all.map(|spec| (spec, state.resolver.resolve(&spec.path))).collect();
    let matching = |fits: fn(&RuleSpec) -> bool| all.iter().filter(move |(spec, _)| fits(spec));

    state.writable.insert(workspace.clone());
    state.writable.extend(matching(|spec| spec.access == Access::Write).map(|(_, at)| at.path.clone()));
    state.restricted.extend(matching(|spec| spec.access >= Access::Protect).map(|(spec, at)| (&*at.path, spec.access)));
    // Denies first: a grant is checked against them. Protections last: they narrow what is granted.
    for (spec, at) in matching(|spec| spec.access == Access::Deny) {
        state.deny(spec, at);
    }
    state.open_workspace(&specs.workspace.links);
    for (spec, at) in matching(|spec| spec.access != Access::Deny && !matches!(spec.kind, RuleKind::ProtectOnly(_))) {
        state.grant(spec, at);
    }
    let home = state.resolver.resolve(&account.home).path;
    state.uncover_home(&home);
    for (spec, at) in matching(|spec| matches!(spec.kind, RuleKind::ProtectOnly(_))) {
        state.protect(&at.path, &at.node, spec);
    }
    for (spec, at) in matching(|spec| spec.access >= Access::Protect) {
        // A jail that could change a link on the way to a rule would point the next jail's rule elsewhere.
        for link in &at.links {
            state.protect(&link.path, &Node::Link(link.target.clone()), spec);
        }
        if at.node == Node::Missing && !at.path.as_os_str().is_ascii() && spec.origin.is_user_supplied() {
            state.problems.extend(expand::look_alike(&at.path).map(|error| spec.origin.annotate(error)));
        }
    }
    match state.compile_globs(specs) {
        Ok(globs) => state.apply_globs(globs),
        Err(error) => state.problems.push(error),
    }
    specs.caches.add_to(&mut state.rules, workspace, &mut state.resolver);
    synthetic::add(&mut state.rules, account, specs.has_gateway);
    synthetic::add_for_git(&mut state.rules, &home, &git, caller, account, specs.takes_paths);
    state.check_workspace();
    if let Some(empty) = specs.empties.first().filter(|_| repository.is_some() && !is_guarded) {
        let error =
            Error::new("with no guard, git would commit such a file as an empty one").with_fix("deny it instead");
        state.problems.push(empty.origin().annotate(error));
    }
    state.cover_proc(specs.inheritance.is_some());
    if let Some(inheritance) = &specs.inheritance {
        inheritance.add_to(&mut state.rules);
    }
    (Rules { git, is_guarded, ..state.rules }, state.problems)
}

/// Reads the system's and the user's git settings, as they apply in `workspace`.
fn git_context(caller: &Caller, workspace: &Path, repository: Option<&Repository>) -> GitContext {
    let mut files = vec![caller.path("GIT_CONFIG_SYSTEM").unwrap_or_else(|| "/etc/gitconfig".into())];
    match caller.path("GIT_CONFIG_GLOBAL") {
        Some(file) => files.push(file),
        None => {
            files.extend([caller.dir("XDG_CONFIG_HOME", ".config").join("git/config"), caller.home.join(".gitconfig")])
        }
    }
    let git_dir = repository.map_or_else(|| workspace.join(".git"), |repository| repository.git_dir.clone());
    let local_config = repository.map(|repository| repository.common_dir.join("config"));
    GitContext {
        workspace: workspace.to_owned(),
        common_dir: repository.map(|repository| repository.common_dir.clone()),
        home: caller.home.clone(),
        global: GitSettings::read_in(files, &IncludeContext { git_dir: &git_dir, home: &caller.home, local_config }),
    }
}

#[derive(Default)]
struct Resolution<'a> {
    workspace: PathBuf,
    resolver: Resolver,
    rules: Rules,
    problems: Vec<Error>,
    /// Where an earlier jail may have made a link.
    writable: BTreeSet<PathBuf>,
    /// What is protected or denied, and so what such a link may be aimed at.
    restricted: Vec<(&'a Path, Access)>,
    /// The mandatory denies that the workspace may lie in.
    data_dirs: BTreeSet<PathBuf>,
    /// The workspace lies beneath a site's `workspacesRoot`.
    is_in_workspaces_root: bool,
    /// The other mandatory denies.
    strict: PathMap<()>,
    /// `jail`'s config, cache and state.
    own_dirs: Vec<PathBuf>,
}

impl Resolution<'_> {
    /// A deny holds for the path as resolved, and for each link that stands for it.
    fn deny(&mut self, spec: &RuleSpec, at: &Resolved) {
        let names = at.links.iter().filter(|link| link.last).map(|link| (&link.path, Node::Link(link.target.clone())));
        for (path, node) in names.chain([(&at.path, at.node.clone())]) {
            let is_reserved = spec.kind == RuleKind::ImplicitNoSymlinks;
            self.rules.add(path.clone(), Rule { is_reserved, ..Rule::new(Access::Deny, spec.origin.clone(), node) });
            if matches!(spec.kind, RuleKind::DataDir | RuleKind::WorkspacesRoot) {
                self.data_dirs.insert(path.clone());
            } else if spec.origin.layer == Layer::Mandatory {
                self.strict.insert(path.clone(), ());
            }
        }
        let holds_workspace = self.workspace.parent().is_some_and(|parent| is_within(parent, &at.path));
        self.is_in_workspaces_root |= spec.kind == RuleKind::WorkspacesRoot && holds_workspace;
    }

    /// The error for granting `path`, if it lies in a mandatory deny.
    fn forbidden(&self, path: &Path) -> Option<Error> {
        let is_own = self.is_in_workspaces_root && path.starts_with(&self.workspace);
        let is_excepted = |dir: &Path| is_own && !dir.starts_with(&self.workspace);
        let forbids = |dir: &Path| self.strict.get(dir).is_some() || self.data_dirs.contains(dir) && !is_excepted(dir);
        let (dir, rule) = self.rules.above(path).find(|(dir, _)| forbids(dir))?;
        let (path, dir, source) = (path.display(), dir.display(), rule.origin.source());
        let error = Error::new(format_args!("{path} conflicts with the mandatory deny on {dir} ({source})"));
        Some(error.with_fix("no profile or flag can open that: drop the grant, or copy what the jail needs elsewhere"))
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
            |(restricted, access): &(&Path, Access)| *access == Access::Protect && is_within(path, restricted);
        path.ancestors().skip(1).any(|dir| self.writable.contains(dir) && dir.is_dir())
            && (self.restricted.iter().any(is_protected) || git::may_be_control(path))
    }

    fn open_workspace(&mut self, links: &[Link]) {
        let workspace = self.workspace.clone();
        let conflict = self.forbidden(&workspace).or_else(|| self.over_own_dir(&workspace));
        match conflict.or_else(|| over_proc(&workspace)) {
            Some(error) => self.problems.push(WORKSPACE.annotate(error)),
            None => {
                self.add(workspace, Rule { globs_apply: true, ..Rule::new(Access::Write, WORKSPACE, Node::Dir) }, links)
            }
        }
    }

    fn grant(&mut self, spec: &RuleSpec, at: &Resolved) {
        if spec.refuses_links && !at.links.is_empty() {
            return;
        }
        let is_explicit = matches!(spec.kind, RuleKind::Required | RuleKind::Optional);
        let node = match &spec.replacement {
            None if spec.access == Access::Private => Node::Dir,
            replacement => replacement.as_ref().unwrap_or(&at.node).clone(),
        };
        let is_users_write = spec.access == Access::Write && spec.origin.is_user_supplied();
        let lifts = is_users_write && node == Node::Missing && self.lifts_protection(&at.path);
        let absent = matches!(node, Node::Missing | Node::Inaccessible) && !lifts;
        if !is_explicit && (absent || !self.can_add_implicit(spec, at)) {
            return;
        }
        let mut conflict = None;
        // An implicit grant that got this far lies in no deny.
        if is_explicit {
            conflict = at.names().find_map(|name| self.forbidden(name)).or_else(|| over_proc(&at.path));
        }
        if is_users_write {
            conflict = conflict.or_else(|| self.over_own_dir(&at.path));
        }
        let untrusted = self.untrusted_link(at, spec.access);
        if spec.access == Access::Protect && (conflict.is_none() && absent || untrusted.is_some()) {
            return self.protect(&at.path, &node, spec);
        }
        let otherwise = if spec.origin.is_file() {
            "correct the path, or write the entry as { path = \"…\", optional = true }"
        } else {
            "create it, or correct the path"
        };
        let missing = || missing::error(&spec.path, at, spec.access == Access::Write, otherwise);
        match conflict.or(untrusted).or_else(|| (absent && spec.kind == RuleKind::Required).then(missing)) {
            Some(error) if is_explicit => self.problems.push(spec.origin.annotate(error)),
            None if !absent => {
                // Globs cover what the user granted. A protected part of that stays covered.
                let globs_apply = is_explicit && spec.origin.is_user_supplied();
                let rule = Rule { globs_apply, ..Rule::new(spec.access, spec.origin.clone(), node) };
                self.add(at.path.clone(), rule, &at.links);
            }
            _ => {}
        }
    }

    /// An implicit grant must not loosen a deny or narrow the workspace.
    fn can_add_implicit(&self, spec: &RuleSpec, at: &Resolved) -> bool {
        let mut denies = self.rules.above(&at.path).filter(|(_, rule)| rule.access == Access::Deny);
        let denied = denies.any(|(dir, _)| dir.parent().is_some());
        let in_workspace =
            is_within(&at.path, &self.workspace) && spec.access.is_visible() && spec.replacement.is_none();
        let is_direct = spec.kind != RuleKind::ImplicitNoSymlinks || at.links.is_empty();
        is_direct && !denied && (!in_workspace || at.node == Node::Device)
    }

    /// The error for a path that follows a link in a writable place to where `access` would be a gain.
    fn untrusted_link(&self, at: &Resolved, access: Access) -> Option<Error> {
        let opens = |link: &Link, (path, restricted): &(&Path, Access)| {
            (*restricted == Access::Deny || access == Access::Write)
                && is_within(&at.path, path)
                && !is_within(&link.path, path)
        };
        let (link, leading) = at.links.iter().find_map(|link| {
            let mut places = link.path.ancestors().skip(1).filter(|dir| self.writable.contains(*dir)).peekable();
            places.peek()?;
            if !places.any(|place| at.path.starts_with(place)) {
                return Some((link, "out of a writable place"));
            }
            self.restricted.iter().any(|rule| opens(link, rule)).then_some((link, "to a protected or denied path"))
        })?;
        let cause = format!("{} is a link {leading}, which a jail may have made", link.path.display());
        let target = quoted(at.path.display());
        Some(Error::new(cause).with_fix(format_args!("if you mean its target, name that: {target}")))
    }

    fn add(&mut self, path: PathBuf, rule: Rule, links: &[Link]) {
        self.rules.links.extend(links.iter().map(|link| (link.path.clone(), link.target.clone())));
        self.rules.add(path, rule);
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
    fn protect(&mut self, path: &Path, node: &Node, spec: &RuleSpec) {
        let Some((at, rule)) = self.rules.above(path).next() else { return };
        if rule.access == Access::Write && at != path {
            let enforcement = match (spec.kind, node) {
                (RuleKind::ProtectOnly(Enforcement::GitControl { .. }), Node::Link(_)) => Enforcement::Guard,
                (RuleKind::ProtectOnly(enforcement), _) => enforcement,
                _ => Enforcement::Mount,
            };
            let protection = Rule::new(Access::Protect, spec.origin.clone(), node.clone());
            self.rules.add(path.to_owned(), Rule { globs_apply: rule.globs_apply, enforcement, ..protection });
        }
    }

    fn compile_globs(&mut self, specs: &FileSpecs) -> Result<Globs> {
        self.rules.empties = Globs::compile(&specs.empties, &mut self.resolver)?;
        // Through a link that a jail has made, an exception could be aimed at any file.
        let is_untrusted = |link: &Link| link.path.ancestors().skip(1).any(|dir| self.writable.contains(dir));
        let mut exceptions = specs.exceptions.clone();
        exceptions.retain(|glob| !self.resolver.resolve(glob.base()).links.iter().any(is_untrusted));
        Globs::compile(&specs.globs, &mut self.resolver)?.except(&exceptions, &mut self.resolver)
    }

    /// Turns what the globs match into denies. They beat any grant, even a narrower one.
    fn apply_globs(&mut self, globs: Globs) {
        if globs.all().is_empty() {
            self.rules.globs = globs;
            return;
        }
        // A glob that names its directory holds there in broad mode too.
        for base in globs.named_bases() {
            let broad =
                self.rules.above(base).next().filter(|(dir, rule)| dir.parent().is_none() && rule.access.is_visible());
            if let Some((_, rule)) = broad.filter(|_| base.is_dir()) {
                self.rules.add(base.to_owned(), Rule { globs_apply: true, ..rule.clone() });
            }
        }
        let (mut matches, mut roots) = (Vec::new(), Vec::new());
        for (path, rule) in self.rules.iter().filter(|(_, rule)| rule.globs_apply) {
            match path.ancestors().find_map(|name| globs.matching(name)) {
                Some(glob) => matches.push((path.to_owned(), Rule::for_glob(glob, rule.node.clone()))),
                None if rule.node == Node::Dir && globs.can_match_in(path) => roots.push(path.to_owned()),
                None => {}
            }
        }
        self.rules.globs = globs;
        matches.extend(scan::scan(&self.rules, roots));
        for (path, rule) in matches {
            if let Some((target, deny)) = scan::link_target(&path, &rule, &self.workspace, &mut self.resolver)
                && self.rules.above(&target).next().is_some_and(|(_, rule)| rule.globs_apply)
            {
                self.deny_all_of(target, deny);
            }
            self.deny_all_of(path, rule);
        }
    }

    fn deny_all_of(&mut self, path: PathBuf, deny: Rule) {
        let granted = self.rules.beneath(&path).filter(|(_, rule)| rule.access != Access::Deny);
        for beaten in granted.map(|(beaten, _)| beaten.to_owned()).collect::<Vec<_>>() {
            self.rules.table.remove(&beaten);
        }
        self.rules.add(path, deny);
    }

    fn check_workspace(&mut self) {
        let denied = self.rules.above(&self.workspace).next().filter(|(_, rule)| rule.access == Access::Deny);
        if let Some((_, rule)) = denied.filter(|_| self.problems.is_empty()) {
            let error = Error::new(format_args!("this denies the workspace {}", self.workspace.display()));
            let error = error.with_fix("deny a part of it, or choose another --workspace");
            self.problems.push(rule.origin.annotate(error));
        }
    }

    /// With any part of `/proc` covered, the kernel gives an inner jail none of its own.
    fn cover_proc(&mut self, nesting: bool) {
        if nesting {
            let error =
                Error::new("a jail with `nesting` can cover nothing in /proc").with_fix("deny it in the inner jails");
            let covering = self.rules.beneath(Path::new("/proc")).filter(|(_, rule)| rule.access == Access::Deny);
            self.problems.extend(covering.map(|(_, rule)| rule.origin.annotate(error.clone())));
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
