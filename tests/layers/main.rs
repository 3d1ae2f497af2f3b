//! The shape of the source: each folder imports only those below it, and no files import each other.

mod imports;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use imports::Module;

type Graph = BTreeMap<Module, BTreeSet<Module>>;

/// From the bottom up, as in docs/architecture.md. The parts of one row do not import each other.
const LAYERS: &[&[&str]] = &[
    &["sys"],
    &["error"],
    &["util"],
    &["rules"],
    &["sandbox"],
    &["policy"],
    &["gateway"],
    &["indexes"],
    &["launch"],
    &["doctor"],
    &["bwrap", "export", "learn", "office", "fuzzing"],
    &["engine", "serve"],
];

fn source() -> Graph {
    imports::graph(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"))
}

fn layer(module: &Module) -> usize {
    let found = LAYERS.iter().position(|row| row.contains(&module[0].as_str()));
    found.unwrap_or_else(|| panic!("src/{} is in no layer", module[0]))
}

fn upward_imports(graph: &Graph) -> Vec<String> {
    let mut found = Vec::new();
    for (module, imports) in graph.iter().filter(|(module, _)| !module.is_empty()) {
        for other in imports {
            if other.is_empty() || other[0] != module[0] && layer(other) >= layer(module) {
                found.push(format!("{} imports {}", module.join("/"), other.join("/")));
            }
        }
    }
    found
}

/// The imports that lie on a cycle.
fn cyclic_imports(graph: &Graph) -> Vec<String> {
    let reaches = |from: &Module, to: &Module| {
        let (mut seen, mut ahead) = (BTreeSet::new(), vec![from]);
        while let Some(next) = ahead.pop() {
            if seen.insert(next) {
                ahead.extend(&graph[next]);
            }
        }
        seen.contains(to)
    };
    let mut found = Vec::new();
    for (module, imports) in graph {
        let back: Vec<String> = imports.iter().filter(|other| reaches(other, module)).map(|m| m.join("/")).collect();
        if !back.is_empty() {
            found.push(format!("{} imports {}", module.join("/"), back.join(", ")));
        }
    }
    found
}

#[test]
fn no_folder_imports_one_above_it() {
    let found = upward_imports(&source());
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn no_files_import_each_other() {
    let found = cyclic_imports(&source());
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn both_faults_are_found_also_through_a_re_export() {
    let src = tempfile::tempdir().unwrap();
    for (file, text) in [
        ("lib.rs", "mod policy;\nmod rules;\npub use policy::Policy;"),
        ("policy.rs", "use crate::rules::{\n    self, Rules,\n};\npub struct Policy;"),
        ("rules.rs", "pub struct Rules(crate::Policy);"),
    ] {
        std::fs::write(src.path().join(file), text).unwrap();
    }
    let graph = imports::graph(src.path());
    assert_eq!(upward_imports(&graph), ["rules imports policy"]);
    assert_eq!(cyclic_imports(&graph), ["policy imports rules", "rules imports policy"]);
}
