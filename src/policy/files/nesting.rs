//! What a jail needs in order to start jails of its own.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::specs::{FileSpecs, Inheritance, RuleKind, RuleSpec};
use crate::policy::format::ENGINES;
use crate::policy::sources::SITE_FILES;
use crate::policy::{Caller, Limits, Sources};
use crate::rules::{Access, Layer, Node, Origin, Rules, symlinks};

const NESTING: Origin = Origin::named(Layer::Baseline, "nesting");

/// A directory with `jail` in it, which is added to `PATH`.
pub(crate) const PROGRAM_DIR: &str = "/run/jail/bin";

impl FileSpecs {
    pub(crate) fn prepare_for_nesting(&mut self, sources: &Sources, caller: &Caller, owns_data: bool) {
        let candidates = std::env::current_exe().ok().filter(|program| program.ends_with("jail"));
        let program =
            candidates.into_iter().chain(caller.search_path().map(|dir| dir.join("jail"))).find(|path| path.is_file());
        let mut shown: Vec<PathBuf> =
            caller.config_dirs().iter().map(|dir| dir.join("profiles")).chain(program.clone()).collect();
        // A service passes these on to its jails, which it can only do if it has them.
        if owns_data {
            shown.extend(self.knowledge_roots.values().cloned());
        }
        self.paths
            .extend(shown.into_iter().map(|path| RuleSpec::new(path, Access::Read, &NESTING, RuleKind::Implicit)));
        self.paths.push(RuleSpec::new("/sys/fs/cgroup", Access::Private, &NESTING, RuleKind::Implicit));
        self.variables.extend(ENGINES.all.iter().map(|engine| &*engine.variable));
        self.inheritance = Some(Inheritance { site_file: self.site_file(sources), program });
    }

    /// The merged mandatory layer, as one site file.
    fn site_file(&self, sources: &Sources) -> String {
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let mut site = toml::Table::new();
        let globs = self.globs.iter().filter(|glob| glob.origin().layer == Layer::Mandatory);
        let mut deny: Vec<toml::Value> = globs.map(|glob| glob.absolute().into()).collect();
        for (kind, path) in &self.data_dirs {
            let key = if *kind == RuleKind::WorkspacesRoot { "workspacesRoot" } else { "dataDir" };
            // A site file has one of each. A second is denied outright, which only narrows.
            deny.extend(site.insert(key.into(), text(path).into()).filter(|earlier| *earlier != text(path).into()));
        }
        let mut baseline = Vec::new();
        for spec in &self.paths {
            let path = text(&spec.path);
            match (spec.origin.layer, spec.kind) {
                (Layer::Mandatory, RuleKind::Required) => deny.push(path.into()),
                (Layer::Baseline, RuleKind::Required | RuleKind::Optional) => {
                    baseline
                        .push(toml::Table::from_iter([("path".into(), path.into()), ("optional".into(), true.into())]));
                }
                _ => {}
            }
        }
        let roots: BTreeMap<_, _> = self.knowledge_roots.iter().map(|(id, path)| (&**id, text(path))).collect();
        let Limits { memory, cpu, tasks, disk, timeout } = sources.ceilings();
        let limits = [
            limit("memory", memory),
            limit("cpu", cpu),
            limit("tasks", tasks),
            limit("disk", disk),
            limit("timeout", timeout),
        ];
        let limits = BTreeMap::from_iter(limits.into_iter().flatten());
        let mut indexes = BTreeMap::<_, Vec<String>>::new();
        for (index, _, entries) in sources.sites.iter().flat_map(|(_, site)| site.indexes.each()) {
            indexes.entry(index.alias().trim_start_matches(':')).or_default().extend(entries.iter().cloned());
        }
        site.extend(toml::toml! {
            deny = deny
            baseline = baseline
            knowledgeRoots = roots
            limits = limits
            indexes = indexes
        });
        site.to_string()
    }
}

fn limit(key: &str, value: Option<impl ToString>) -> Option<(&str, String)> {
    Some((key, value?.to_string()))
}

impl Inheritance {
    pub(super) fn add_to(&self, rules: &mut Rules) {
        let [usual, fallback] = SITE_FILES.map(Path::new);
        let fits = !rules.access(usual).is_some_and(Access::is_visible) || symlinks::lstat(usual) == Node::File;
        rules.add_synthetic(if fits { usual } else { fallback }.into(), self.site_file.as_str(), NESTING);
        if let Some(program) = &self.program {
            rules.links.insert(Path::new(PROGRAM_DIR).join("jail"), program.clone());
        }
    }
}
