//! What a jail needs in order to start jails of its own.

use std::path::{Path, PathBuf};

use super::specs::{FileSpecs, RuleKind, RuleSpec};
use crate::policy::{Caller, Limits, Sources};
use crate::rules::{Access, Layer, Node, Origin, Rule, Rules, symlinks};

const NESTING: Origin = Origin::named(Layer::Baseline, "nesting");

/// A directory with `jail` in it, which is added to `PATH`.
pub(crate) const PROGRAM_DIR: &str = "/run/jail/bin";
/// Where the mandatory layer goes: the first, unless the jail has the host's `/etc` and that lacks it.
pub(crate) const SITE_FILES: [&str; 2] = ["/etc/jail/site.toml", "/run/jail/site.toml"];

/// What inner jails inherit.
#[derive(Debug)]
pub(crate) struct Inheritance {
    site: String,
    program: Option<PathBuf>,
}

impl FileSpecs {
    pub(in crate::policy) fn prepare_for_nesting(&mut self, sources: &Sources, caller: &Caller, owns_data: bool) {
        let candidates = std::env::current_exe().ok().filter(|program| program.ends_with("jail"));
        let program =
            candidates.into_iter().chain(caller.search_path().map(|dir| dir.join("jail"))).find(|path| path.is_file());
        let mut shown: Vec<PathBuf> =
            caller.config_dirs().iter().map(|dir| dir.join("profiles")).chain(program.clone()).collect();
        // A service passes these on to its jails, which it can only do if it has them.
        shown.extend(self.knowledge_roots.values().filter(|_| owns_data).cloned());
        self.paths.extend(shown.into_iter().map(|path| RuleSpec::new(path, Access::Read, &NESTING, RuleKind::Offered)));
        self.paths.push(RuleSpec::new("/sys/fs/cgroup", Access::Private, &NESTING, RuleKind::Offered));
        self.variables.extend(["CLAUDE_CONFIG_DIR", "CODEX_HOME"]);
        self.inheritance = Some(Inheritance { site: self.site_file(sources), program });
    }

    /// The merged mandatory layer, as one site file.
    fn site_file(&self, sources: &Sources) -> String {
        let text = |path: &Path| toml::Value::from(path.to_string_lossy().as_ref());
        let mut site = toml::Table::new();
        let mut deny: Vec<toml::Value> = self
            .globs
            .iter()
            .filter(|glob| glob.origin().layer == Layer::Mandatory)
            .map(|glob| glob.absolute().into())
            .collect();
        for (kind, path) in &self.data_dirs {
            let key = if *kind == RuleKind::WorkspacesRoot { "workspacesRoot" } else { "dataDir" };
            // A site file has one of each. A second is denied outright, which only narrows.
            deny.extend(site.insert(key.into(), text(path)).filter(|earlier| *earlier != text(path)));
        }
        let mandatory =
            self.paths.iter().filter(|spec| spec.origin.layer == Layer::Mandatory && spec.kind == RuleKind::Asked);
        deny.extend(mandatory.map(|spec| text(&spec.path)));
        site.insert("deny".into(), deny.into());

        let baseline = self.paths.iter().filter(|spec| {
            spec.origin.layer == Layer::Baseline && matches!(spec.kind, RuleKind::Asked | RuleKind::Optional)
        });
        let optional = |spec: &RuleSpec| {
            toml::Table::from_iter([("path".into(), text(&spec.path)), ("optional".into(), true.into())])
        };
        site.insert("baseline".into(), baseline.map(optional).collect::<Vec<_>>().into());
        site.insert(
            "knowledgeRoots".into(),
            self.knowledge_roots.iter().map(|(id, path)| (id.clone(), text(path))).collect::<toml::Table>().into(),
        );
        site.insert("limits".into(), ceilings(sources).into());
        let mut indexes = std::collections::BTreeMap::<_, Vec<String>>::new();
        for (index, _, entries) in sources.sites.iter().flat_map(|(_, site)| site.indexes.each()) {
            indexes.entry(index.alias().trim_start_matches(':')).or_default().extend(entries.iter().cloned());
        }
        site.insert("indexes".into(), indexes.into());
        site.to_string()
    }
}

fn ceilings(sources: &Sources) -> toml::Table {
    fn lowest<T: Ord + ToString>(sources: &Sources, field: fn(&Limits) -> Option<T>) -> Option<String> {
        sources.sites.iter().filter_map(|(_, site)| field(&site.limits)).min().map(|limit| limit.to_string())
    }
    let all = [
        ("memory", lowest(sources, |limits| limits.memory)),
        ("cpu", lowest(sources, |limits| limits.cpu)),
        ("tasks", lowest(sources, |limits| limits.tasks)),
        ("disk", lowest(sources, |limits| limits.disk)),
        ("timeout", lowest(sources, |limits| limits.timeout)),
    ];
    all.into_iter().filter_map(|(key, limit)| Some((key.to_owned(), limit?.into()))).collect()
}

impl Inheritance {
    pub(super) fn add_to(&self, rules: &mut Rules) {
        let [usual, spare] = SITE_FILES.map(Path::new);
        let fits = !rules.access(usual).is_some_and(Access::is_visible) || symlinks::lstat(usual) == Node::File;
        rules.table.insert(
            if fits { usual } else { spare }.into(),
            Rule::new(Access::Read, NESTING, Node::Synthetic(self.site.clone().into())),
        );
        rules.links.extend(self.program.clone().map(|program| (Path::new(PROGRAM_DIR).join("jail"), program)));
    }
}
