//! The settings in a project that an engine obeys when the user starts it on the host.

use std::path::{Path, PathBuf};

use super::specs::{RuleKind, RuleSpec};
use crate::policy::format::ENGINES;
use crate::rules::{Access, Enforcement, Layer, Origin};
use crate::util::dir::entries;

const RUN_BY_ENGINES: Origin = Origin::named(Layer::Baseline, "the host's engines run what it says");

/// Deep enough for `skills/NAME/scripts/FILE`.
const MAX_DEPTH: usize = 4;

/// Protects them at the top of a workspace or a repository, with what the links in them lead to.
pub(super) fn specs(top: &Path) -> impl Iterator<Item = RuleSpec> + use<> {
    let mut paths = Vec::new();
    for name in &ENGINES.project_settings {
        add_links(&top.join(name), MAX_DEPTH, &mut paths);
        paths.push(top.join(name));
    }
    paths
        .into_iter()
        .map(|path| RuleSpec::new(path, Access::Protect, &RUN_BY_ENGINES, RuleKind::ProtectOnly(Enforcement::Tracked)))
}

fn add_links(dir: &Path, depth: usize, links: &mut Vec<PathBuf>) {
    for entry in entries(dir) {
        match entry.file_type() {
            Ok(kind) if kind.is_symlink() => links.push(entry.path()),
            Ok(kind)
                if kind.is_dir()
                    && depth > 1
                    && !ENGINES.checkout_dirs.iter().any(|name| entry.file_name() == **name) =>
            {
                add_links(&entry.path(), depth - 1, links);
            }
            _ => {}
        }
    }
}
