//! Merges what the three layers ask for, with aliases expanded and every path absolute.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::specs::{FileSpecs, RuleKind, RuleSpec};
use super::toolchains::{self, Toolchains};
use super::workspace::Workspace;
use super::{baseline, denies, expand};
use crate::error::{Error, Result, unknown};
use crate::policy::format::{Document, Files, Key, PathEntry, PathTable, Site};
use crate::policy::{Account, Caller, NetworkMode, Request, Sources, Switches};
use crate::rules::{Access, Glob, Layer, Origin, globs};
use crate::util::lexical::normalize;

/// Those that name no toolchain.
const ALIASES: [&str; 4] = [":root", ":minimal", ":workspace_roots", ":tmpdir"];

impl FileSpecs {
    pub(crate) fn merge(
        sources: &Sources,
        request: &Request,
        switches: &Switches,
        workspace: Workspace,
        caller: &Caller,
        account: &Account,
    ) -> Result<Self> {
        let mut specs = Self { workspace, paths: denies::built_in(caller, account, switches), ..Self::default() };
        specs.paths.extend(baseline::specs(account, caller, switches.mode));
        let mut merger = FileMerger::new(&mut specs, caller);
        merger.sites(sources, switches)?;
        for (document, profile) in &sources.profiles {
            merger.profile(document, &profile.files)?;
        }
        merger.flags(request)?;
        merger.find_toolchains();
        specs.caches.locate(&specs.workspace.path, caller, account.uid);
        Ok(specs)
    }

    /// What is built in and what the sites say, with the current directory for a workspace.
    pub(super) fn mandatory(sources: &Sources, caller: &Caller) -> Result<Self> {
        let (switches, workspace) = (Switches::default(), Workspace { path: caller.cwd.clone(), links: Vec::new() });
        let paths = denies::built_in(caller, &Account::of(caller), &switches);
        let mut specs = Self { workspace, paths, ..Self::default() };
        FileMerger::new(&mut specs, caller).sites(sources, &switches)?;
        Ok(specs)
    }

    pub(crate) fn deny_as_written(&mut self, entry: &Path, origin: &Origin, caller: &Caller) -> Result<()> {
        let workspace = self.workspace.path.clone();
        FileMerger::new(self, caller).path(entry, &workspace, Access::Deny, RuleKind::Required, origin)
    }

    pub(crate) fn prepare_for_network(&mut self, caller: &Caller, mode: NetworkMode, allows_any: bool) {
        self.has_gateway = allows_any;
        if mode == NetworkMode::Host {
            self.paths.extend(baseline::name_service());
        }
        if mode == NetworkMode::Host || allows_any {
            for (variable, spec) in baseline::certificates(caller) {
                self.variables.push(variable);
                self.paths.push(spec);
            }
        }
    }
}

struct FileMerger<'a> {
    specs: &'a mut FileSpecs,
    caller: &'a Caller,
    /// The toolchain aliases in use. They are looked for last, once the writable places are known.
    toolchains: Vec<(&'static str, Origin)>,
}

impl<'a> FileMerger<'a> {
    fn new(specs: &'a mut FileSpecs, caller: &'a Caller) -> Self {
        Self { specs, caller, toolchains: Vec::new() }
    }

    fn sites(&mut self, sources: &Sources, switches: &Switches) -> Result<()> {
        self.specs.policy_files = sources.files().map(Path::to_owned).collect();
        sources.sites.iter().try_for_each(|(document, site)| self.site(document, site, switches))
    }

    fn site(&mut self, document: &Arc<Document>, site: &Site, switches: &Switches) -> Result<()> {
        let workspace = self.specs.workspace.path.clone();
        let origin = |layer, path, index| Key { document: document.clone(), path, index }.origin(layer);
        for (id, path) in &site.knowledge_roots {
            let origin = origin(Layer::Mandatory, "knowledgeRoots", None);
            let path = self.fixed_dir(path, &origin)?;
            let earlier = self.specs.knowledge_roots.insert(id.clone(), path.clone());
            if let Some(other) = earlier.filter(|other| *other != path) {
                let error = Error::new(format_args!("`{id}` is {} in another site file", other.display()));
                return Err(origin.annotate(error.with_fix("site files only add: give this one another name")));
            }
        }
        for (name, dir, kind) in [
            ("dataDir", &site.data_dir, RuleKind::DataDir),
            ("workspacesRoot", &site.workspaces_root, RuleKind::WorkspacesRoot),
        ] {
            if let Some(dir) = dir {
                let origin = origin(Layer::Mandatory, name, None);
                let dir = self.fixed_dir(dir, &origin)?;
                self.specs.data_dirs.push((kind, dir.clone()));
                self.specs.paths.push(denies::data(dir, &origin, kind, switches));
            }
        }
        for (index, path) in site.deny.iter().enumerate() {
            let origin = origin(Layer::Mandatory, "deny", Some(index));
            self.path(path.as_ref(), &workspace, Access::Deny, RuleKind::Required, &origin)?;
        }
        for (index, entry) in site.baseline.iter().enumerate() {
            self.entry(entry, Access::Read, &origin(Layer::Baseline, "baseline", Some(index)))?;
        }
        Ok(())
    }

    /// A directory that must not move with the workspace.
    fn fixed_dir(&self, written: &str, origin: &Origin) -> Result<PathBuf> {
        let path = expand::absolute(written.as_ref(), Path::new(""), self.caller).map_err(|e| origin.annotate(e))?;
        let relative = || Error::new(format_args!("`{written}` is relative")).with_fix("start it with `/` or `~`");
        if path.is_absolute() { Ok(path) } else { Err(origin.annotate(relative())) }
    }

    fn profile(&mut self, document: &Arc<Document>, files: &Files) -> Result<()> {
        for (name, entries, access) in [
            ("files.read", &files.read, Access::Read),
            ("files.write", &files.write, Access::Write),
            ("files.protect", &files.protect, Access::Protect),
            ("files.deny", &files.deny, Access::Deny),
        ] {
            for (index, entry) in entries.iter().enumerate() {
                self.entry(entry, access, &Key::item(document, name, index).origin(Layer::Profile))?;
            }
        }
        let (workspace, origin) =
            (self.specs.workspace.path.clone(), |name, index| Key::item(document, name, index).origin(Layer::Profile));
        for (index, entry) in files.except.iter().enumerate() {
            self.except(entry.as_ref(), &workspace, &origin("files.except", index))?;
        }
        for (index, entry) in files.empty.iter().enumerate() {
            self.empty(entry.as_ref(), &workspace, &origin("files.empty", index))?;
        }
        for (index, entry) in files.cache.iter().enumerate() {
            self.cache(entry, &origin("files.cache", index))?;
        }
        Ok(())
    }

    fn flags(&mut self, request: &Request) -> Result<()> {
        for (flag, paths, access) in [
            ("--read", &request.read, Access::Read),
            ("--write", &request.write, Access::Write),
            ("--protect", &request.protect, Access::Protect),
            ("--deny", &request.deny, Access::Deny),
        ] {
            for path in paths {
                self.path(path, &self.caller.cwd, access, RuleKind::Required, &Origin::flag(flag))?;
            }
        }
        for path in &request.except {
            self.except(path, &self.caller.cwd, &Origin::flag("--except"))?;
        }
        for path in &request.empty {
            self.empty(path, &self.caller.cwd, &Origin::flag("--empty"))?;
        }
        Ok(())
    }

    fn except(&mut self, written: &Path, base: &Path, origin: &Origin) -> Result<()> {
        let globs = self.globs_for(written, base, origin).map_err(|error| origin.annotate(error))?;
        self.specs.exceptions.extend(globs);
        Ok(())
    }

    fn empty(&mut self, written: &Path, base: &Path, origin: &Origin) -> Result<()> {
        let globs = self.globs_for(written, base, origin).map_err(|error| origin.annotate(error))?;
        self.specs.empties.extend(globs);
        self.path(written, base, Access::Deny, RuleKind::Required, origin)
    }

    /// The globs for what a deny of `written` would cover.
    fn globs_for(&self, written: &Path, base: &Path, origin: &Origin) -> Result<Vec<Glob>> {
        let bytes = written.as_os_str().as_encoded_bytes();
        if bytes.starts_with(b":") {
            return Err(Error::new("this takes a path or a glob, and no alias"));
        }
        let (path, mut all) = (expand::absolute(written, base, self.caller)?, Vec::new());
        if globs::has_wildcard(written) {
            all.push(Glob::new(written, origin.clone(), |dir| expand::absolute(dir, base, self.caller))?);
        }
        if !bytes.contains(&b'*') {
            all.push(Glob::literal(written, &path, origin.clone())?);
        }
        Ok(all)
    }

    fn cache(&mut self, written: &str, origin: &Origin) -> Result<()> {
        let path = match written {
            ":rust" => toolchains::cargo_home(self.caller),
            _ => normalize(&self.fixed_dir(written, origin)?),
        };
        self.specs.caches.add(path, origin);
        Ok(())
    }

    fn entry(&mut self, PathEntry(entry): &PathEntry, access: Access, origin: &Origin) -> Result<()> {
        let (earlier, refuses_links) = (self.specs.paths.len(), entry.follow_links == Some(false));
        if refuses_links && access >= Access::Protect {
            return Err(origin.annotate(Error::new("`followLinks` is only for `read` and `write`")));
        }
        self.add_entry(entry, access, origin)?;
        self.specs.paths.iter_mut().skip(earlier).for_each(|spec| spec.refuses_links = refuses_links);
        Ok(())
    }

    fn add_entry(&mut self, entry: &PathTable, access: Access, origin: &Origin) -> Result<()> {
        let kind = if entry.optional { RuleKind::Optional } else { RuleKind::Required };
        match (&entry.path, &entry.knowledge_root_id) {
            (Some(path), None) => self.path(path.as_ref(), &self.specs.workspace.path.clone(), access, kind, origin),
            (None, Some(id)) => {
                let Some(path) = self.specs.knowledge_roots.get(id) else {
                    let error = unknown("knowledge root", id, self.specs.knowledge_roots.keys().map(String::as_str));
                    let undefined = error.clone().with_fix("define it under `knowledgeRoots` in a site file");
                    return Err(origin.annotate(if self.specs.knowledge_roots.is_empty() { undefined } else { error }));
                };
                self.specs.paths.push(RuleSpec::new(path, access, origin, kind));
                Ok(())
            }
            _ => Err(origin.annotate(Error::new("an entry has either `path` or `knowledgeRootId`"))),
        }
    }

    fn path(&mut self, written: &Path, base: &Path, access: Access, kind: RuleKind, origin: &Origin) -> Result<()> {
        let mut names = written.iter();
        let added = match names.next().and_then(|first| first.to_str()).filter(|first| first.starts_with(':')) {
            Some(alias) => self.alias(alias, names.as_path(), access, kind, origin),
            None => self.plain(written, base, access, kind, origin),
        };
        added.map_err(|error| origin.annotate(error))
    }

    fn plain(&mut self, written: &Path, base: &Path, access: Access, kind: RuleKind, origin: &Origin) -> Result<()> {
        let path = expand::absolute(written, base, self.caller)?;
        let starred = written.as_os_str().as_encoded_bytes().contains(&b'*');
        if access == Access::Deny && globs::has_wildcard(written) {
            self.specs.globs.push(Glob::new(written, origin.clone(), |dir| expand::absolute(dir, base, self.caller))?);
            // `app/[id]` is a glob, and just as likely a directory's name.
            if starred {
                return Ok(());
            }
        } else if starred && path.symlink_metadata().is_err() {
            return Err(Error::new(format_args!("`{}` is a glob, and only `deny` takes those", written.display()))
                .with_fix("name the directory, or each file"));
        }
        self.specs.paths.push(RuleSpec::new(path, access, origin, kind));
        Ok(())
    }

    fn alias(&mut self, alias: &str, rest: &Path, access: Access, kind: RuleKind, origin: &Origin) -> Result<()> {
        let (workspace, beneath) = (self.specs.workspace.path.clone(), Path::new(".").join(rest));
        let toolchain = toolchains::names().find(|name| alias.strip_prefix(':') == Some(name));
        match (alias, access) {
            _ if !ALIASES.contains(&alias) && toolchain.is_none() => {
                let others: Vec<String> = toolchains::names().map(|name| format!(":{name}")).collect();
                Err(unknown("alias", alias, ALIASES.into_iter().chain(others.iter().map(String::as_str))))
            }
            (":root", _) => self.plain(&beneath, Path::new("/"), access, kind, origin),
            // Naming the workspace as readable takes nothing from it: that is what `protect` is for.
            (":workspace_roots", Access::Read) if rest.as_os_str().is_empty() => Ok(()),
            (":workspace_roots", _) => self.plain(&beneath, &workspace, access, kind, origin),
            _ if !rest.as_os_str().is_empty() => Err(Error::new(format_args!("`{alias}` takes no path after it"))),
            // Every jail has these already.
            (":minimal", Access::Read | Access::Protect) | (":tmpdir", Access::Read | Access::Write) => Ok(()),
            (":tmpdir", Access::Deny) => self.plain(Path::new("/tmp"), &workspace, access, kind, origin),
            _ => match toolchain.filter(|_| access == Access::Read) {
                Some(toolchain) => {
                    self.toolchains.push((toolchain, origin.in_layer(Layer::Baseline)));
                    Ok(())
                }
                None => Err(Error::new(format_args!("`{alias}` cannot be listed under `{access}`"))),
            },
        }
    }

    fn find_toolchains(self) {
        let mut found = Toolchains::new(self.caller, self.specs.writable());
        self.specs.variables = found.active_python();
        for (toolchain, origin) in self.toolchains {
            found.find(toolchain, origin);
        }
        self.specs.paths.extend(found.specs);
    }
}
