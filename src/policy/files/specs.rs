//! Merges what the three layers ask for, with aliases expanded and every path absolute.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::toolchains::{self, Toolchains};
use super::workspace::Workspace;
use super::{baseline, expand, mandatory};
use crate::error::{Error, Result, unknown};
use crate::policy::format::{Entry, Files, Key, Site};
use crate::policy::{Account, Caller, NetworkMode, Request, Sources, Switches};
use crate::rules::symlinks::Writable;
use crate::rules::{Access, Enforcement, Glob, Layer, Node, Origin, globs};

/// One rule as it was asked for. Its path may hold links, and may be missing.
#[derive(Debug, Clone)]
pub(crate) struct RuleSpec {
    pub path: PathBuf,
    pub access: Access,
    pub origin: Origin,
    pub(super) kind: RuleKind,
    /// What the jail gets there in place of the host's.
    pub(super) own: Option<Node>,
}

/// How a wish meets the filesystem and the other wishes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(super) enum RuleKind {
    /// The user's: a grant that cannot be made is an error.
    Asked,
    /// The user's, and may be missing.
    Optional,
    /// Ours: left out where it is missing, denied, or reached through a planted link.
    Offered,
    /// As `Offered`, and left out if there is any link in its path.
    Exact,
    /// A protection that only takes writing away, and so shows nothing new.
    Narrowing,
    /// As `Narrowing`, for one that a guard holds in place of a mount.
    Guarded(Enforcement),
    /// A mandatory deny that a jail's own workspace may lie in.
    AroundWorkspaces,
    /// The directory of all workspaces.
    WorkspacesRoot,
}

impl RuleKind {
    /// How the protection holds, if it is one that only takes writing away.
    pub fn narrowing(self) -> Option<Enforcement> {
        match self {
            Self::Narrowing => Some(Enforcement::Mount),
            Self::Guarded(enforcement) => Some(enforcement),
            _ => None,
        }
    }
}

impl RuleSpec {
    pub(super) fn new(path: impl Into<PathBuf>, access: Access, origin: &Origin, kind: RuleKind) -> Self {
        Self { path: path.into(), access, origin: origin.clone(), kind, own: None }
    }

    /// A file with `content`, in place of the host's.
    pub(super) fn made(path: impl Into<PathBuf>, content: impl Into<Vec<u8>>, origin: &Origin) -> Self {
        Self { own: Some(Node::Synthetic(content.into())), ..Self::new(path, Access::Read, origin, RuleKind::Offered) }
    }
}

/// The file half of a policy, as written.
#[derive(Debug)]
pub(crate) struct FileSpecs {
    pub workspace: Workspace,
    pub paths: Vec<RuleSpec>,
    pub globs: Vec<Glob>,
    /// Rules for the files that `jail` itself writes. They are no part of the revision.
    pub reserved: Vec<RuleSpec>,
    /// The profiles and site files in use.
    pub policy_files: Vec<PathBuf>,
    /// The caller's variables that go with what is shown.
    pub variables: Vec<&'static str>,
    /// The jail's names are resolved by the gateway, whatever the host's `/etc` says.
    pub(super) has_gateway: bool,
    pub(super) knowledge_roots: BTreeMap<String, PathBuf>,
    /// The sites' `dataDir` and `workspacesRoot`.
    pub(super) data_dirs: Vec<(RuleKind, PathBuf)>,
    pub links: super::Links,
    /// All that it runs but itself has a guard, in an inner jail.
    pub has_guarded_commands: bool,
    pub(super) inheritance: Option<super::nesting::Inheritance>,
}

const ALIASES: [&str; 9] =
    [":root", ":minimal", ":workspace_roots", ":tmpdir", ":python", ":node", ":rust", ":claude", ":codex"];

impl FileSpecs {
    pub(in crate::policy) fn merge(
        sources: &Sources,
        request: &Request,
        switches: &Switches,
        workspace: Workspace,
        caller: &Caller,
        account: &Account,
    ) -> Result<Self> {
        let mut paths = mandatory::built_in(caller, account, switches);
        paths.extend(baseline::specs(account, caller, switches.mode));
        let mut merger = Self::merge_sites(paths, sources, switches, workspace, caller)?;
        for (document, profile) in &sources.profiles {
            merger.profile(&profile.files, |path, index| Key::item(document, path, index))?;
        }
        merger.flags(request)?;
        Ok(merger.finish())
    }

    /// What is built in and what the sites say, with the current directory for a workspace.
    pub(super) fn mandatory(sources: &Sources, caller: &Caller) -> Result<Self> {
        let (switches, workspace) = (Switches::default(), Workspace { path: caller.cwd.clone(), links: Vec::new() });
        let paths = mandatory::built_in(caller, &Account::of(caller), &switches);
        Ok(Self::merge_sites(paths, sources, &switches, workspace, caller)?.specs)
    }

    fn merge_sites<'a>(
        paths: Vec<RuleSpec>,
        sources: &Sources,
        switches: &Switches,
        workspace: Workspace,
        caller: &'a Caller,
    ) -> Result<Merger<'a>> {
        let policy_files = sources.files().map(Path::to_owned).collect();
        let specs = Self {
            workspace,
            paths,
            globs: Vec::new(),
            reserved: Vec::new(),
            policy_files,
            variables: Vec::new(),
            has_gateway: false,
            knowledge_roots: BTreeMap::new(),
            data_dirs: Vec::new(),
            links: super::Links::default(),
            has_guarded_commands: false,
            inheritance: None,
        };
        let mut merger = Merger { specs, caller, toolchains: Vec::new() };
        for (document, site) in &sources.sites {
            merger.site(site, switches, |path, index| Key { document: document.clone(), path, index })?;
        }
        Ok(merger)
    }

    /// The workspace and the user's write grants.
    pub(in crate::policy) fn writable(&self) -> Writable {
        let writes = self.paths.iter().filter(|spec| spec.access == Access::Write && spec.origin.is_user_supplied());
        Writable::new(writes.map(|spec| &*spec.path).chain([&*self.workspace.path]))
    }

    pub(in crate::policy) fn prepare_for_network(&mut self, caller: &Caller, mode: NetworkMode, allows_any: bool) {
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

struct Merger<'a> {
    specs: FileSpecs,
    caller: &'a Caller,
    /// The toolchain aliases in use. They are looked for last, once the writable places are known.
    toolchains: Vec<(toolchains::Finder, Origin)>,
}

impl Merger<'_> {
    fn site(
        &mut self,
        site: &Site,
        switches: &Switches,
        key: impl Fn(&'static str, Option<usize>) -> Key,
    ) -> Result<()> {
        let workspace = self.specs.workspace.path.clone();
        let origin = |layer, path, index| Origin::file(layer, key(path, index));
        for (id, path) in &site.knowledge_roots {
            let origin = origin(Layer::Mandatory, "knowledgeRoots", None);
            let path = self.fixed(path, &origin)?;
            if let Some(other) =
                self.specs.knowledge_roots.insert(id.clone(), path.clone()).filter(|other| *other != path)
            {
                let error = Error::new(format_args!("`{id}` is {} in another site file", other.display()));
                return Err(origin.blame(error.with_fix("site files only add: give this one another name")));
            }
        }
        for (name, dir, kind) in [
            ("dataDir", &site.data_dir, RuleKind::AroundWorkspaces),
            ("workspacesRoot", &site.workspaces_root, RuleKind::WorkspacesRoot),
        ] {
            if let Some(dir) = dir {
                let origin = origin(Layer::Mandatory, name, None);
                let dir = self.fixed(dir, &origin)?;
                self.specs.data_dirs.push((kind, dir.clone()));
                self.specs.paths.push(mandatory::data(dir, &origin, kind, switches));
            }
        }
        for (index, path) in site.deny.iter().enumerate() {
            let origin = origin(Layer::Mandatory, "deny", Some(index));
            self.path(path.as_ref(), &workspace, Access::Deny, RuleKind::Asked, &origin)?;
        }
        for (index, entry) in site.baseline.iter().enumerate() {
            self.entry(entry, Access::Read, &origin(Layer::Baseline, "baseline", Some(index)))?;
        }
        Ok(())
    }

    /// A site's directory, which must not move with the workspace.
    fn fixed(&self, written: &str, origin: &Origin) -> Result<PathBuf> {
        let path = expand::absolute(written.as_ref(), Path::new(""), self.caller).map_err(|e| origin.blame(e))?;
        let relative = || Error::new(format_args!("`{written}` is relative")).with_fix("start it with `/` or `~`");
        if path.is_absolute() { Ok(path) } else { Err(origin.blame(relative())) }
    }

    fn profile(&mut self, files: &Files, key: impl Fn(&'static str, usize) -> Key) -> Result<()> {
        for (name, entries, access) in [
            ("files.read", &files.read, Access::Read),
            ("files.write", &files.write, Access::Write),
            ("files.protect", &files.protect, Access::Protect),
            ("files.deny", &files.deny, Access::Deny),
        ] {
            for (index, entry) in entries.iter().enumerate() {
                self.entry(entry, access, &Origin::file(Layer::Profile, key(name, index)))?;
            }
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
                self.path(path, &self.caller.cwd, access, RuleKind::Asked, &Origin::flag(flag))?;
            }
        }
        Ok(())
    }

    fn entry(&mut self, Entry(entry): &Entry, access: Access, origin: &Origin) -> Result<()> {
        let kind = if entry.optional { RuleKind::Optional } else { RuleKind::Asked };
        match (&entry.path, &entry.knowledge_root_id) {
            (Some(path), None) => self.path(path.as_ref(), &self.specs.workspace.path.clone(), access, kind, origin),
            (None, Some(id)) => {
                let Some(path) = self.specs.knowledge_roots.get(id) else {
                    let error = unknown("knowledge root", id, self.specs.knowledge_roots.keys().map(String::as_str));
                    let undefined = error.clone().with_fix("define it under `knowledgeRoots` in a site file");
                    return Err(origin.blame(if self.specs.knowledge_roots.is_empty() { undefined } else { error }));
                };
                self.specs.paths.push(RuleSpec::new(path, access, origin, kind));
                Ok(())
            }
            _ => Err(origin.blame(Error::new("an entry has either `path` or `knowledgeRootId`"))),
        }
    }

    fn path(&mut self, written: &Path, base: &Path, access: Access, kind: RuleKind, origin: &Origin) -> Result<()> {
        let mut add = || {
            let mut names = written.iter();
            match names.next().and_then(|first| first.to_str()).filter(|first| first.starts_with(':')) {
                Some(alias) => self.alias(alias, names.as_path(), access, kind, origin),
                None => self.plain(written, base, access, kind, origin),
            }
        };
        add().map_err(|error| origin.blame(error))
    }

    fn plain(&mut self, written: &Path, base: &Path, access: Access, kind: RuleKind, origin: &Origin) -> Result<()> {
        let path = expand::absolute(written, base, self.caller)?;
        let starred = written.as_os_str().as_encoded_bytes().contains(&b'*');
        if access == Access::Deny && globs::has_wildcard(written) {
            self.specs.globs.push(Glob::new(written, base, self.caller, origin.clone())?);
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
        match (alias, access) {
            _ if !ALIASES.contains(&alias) => Err(unknown("alias", alias, ALIASES)),
            (":root", _) => self.plain(&beneath, Path::new("/"), access, kind, origin),
            // Naming the workspace as readable takes nothing from it: that is what `protect` is for.
            (":workspace_roots", Access::Read) if rest.as_os_str().is_empty() => Ok(()),
            (":workspace_roots", _) => self.plain(&beneath, &workspace, access, kind, origin),
            _ if !rest.as_os_str().is_empty() => Err(Error::new(format_args!("`{alias}` takes no path after it"))),
            // Every jail has these already.
            (":minimal", Access::Read | Access::Protect) | (":tmpdir", Access::Read | Access::Write) => Ok(()),
            (":tmpdir", Access::Deny) => self.plain(Path::new("/tmp"), &workspace, access, kind, origin),
            _ => match toolchains::finder(alias).filter(|_| access == Access::Read) {
                Some(finder) => {
                    self.toolchains.push((finder, origin.within(Layer::Baseline)));
                    Ok(())
                }
                None => Err(Error::new(format_args!("`{alias}` cannot be listed under `{access}`"))),
            },
        }
    }

    fn finish(mut self) -> FileSpecs {
        let mut found = Toolchains::new(self.caller, self.specs.writable());
        self.specs.variables = found.active_python();
        for (finder, origin) in self.toolchains {
            found.find(finder, origin);
        }
        self.specs.paths.extend(found.specs);
        self.specs
    }
}
