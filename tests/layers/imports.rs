//! Which source file imports which, read from the text as rustfmt leaves it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// A module's path from the crate's root.
pub type Module = Vec<String>;

/// One file, without its comments and its unit tests.
#[derive(Default)]
struct File {
    /// What each name that a `use` or a `mod` brings in stands for.
    scope: BTreeMap<String, Module>,
    /// The paths that it imports for itself, or names in its code.
    paths: Vec<Module>,
}

/// For each module of the library in `src`, the modules that define what it uses.
pub fn graph(src: &Path) -> BTreeMap<Module, BTreeSet<Module>> {
    let mut files = BTreeMap::new();
    read(src, Vec::new(), &mut files);
    let imports = |module: &Module, file: &File| {
        file.paths.iter().filter_map(|path| definition(&files, path)).filter(|other| other != module).collect()
    };
    files.iter().map(|(module, file)| (module.clone(), imports(module, file))).collect()
}

fn read(src: &Path, module: Module, files: &mut BTreeMap<Module, File>) {
    let stem = src.join(module.join("/"));
    let candidates = [stem.join("lib.rs"), stem.join("mod.rs"), stem.with_extension("rs")];
    let text = candidates.iter().find_map(|file| std::fs::read_to_string(file).ok()).unwrap();
    let code = text.split("#[cfg(test)]\nmod tests").next().unwrap();
    let mut lines = code.lines().map(str::trim).filter(|line| !line.starts_with("//"));
    let (mut file, mut imports, mut words) = (File::default(), Vec::new(), Vec::new());
    while let Some(line) = lines.next() {
        let is_public = line.starts_with("pub");
        let item = if is_public { line.split_once(' ').unwrap().1 } else { line };
        if let Some(name) = item.strip_prefix("mod ").and_then(|rest| rest.strip_suffix(';')) {
            let child = [module.clone(), vec![name.to_owned()]].concat();
            file.scope.insert(name.to_owned(), child.clone());
            read(src, child, files);
        } else if let Some(start) = item.strip_prefix("use ") {
            let mut tree = start.to_owned();
            while !tree.ends_with(';') {
                tree.push_str(lines.next().unwrap());
            }
            imports.extend(expand(tree.trim_end_matches(';')).into_iter().map(|path| (path, is_public)));
        } else {
            words.extend(line.split(|c: char| !c.is_alphanumeric() && c != '_' && c != ':'));
        }
    }
    for (written, is_public) in imports {
        let (written, alias) = written.split_once(" as ").map_or((&*written, None), |(path, name)| (path, Some(name)));
        if let Some(path) = absolute(written, &module, &file.scope) {
            file.scope.insert(alias.unwrap_or(path.last().unwrap()).to_owned(), path.clone());
            // A re-export counts only where the code uses it, and a module by what is taken from it.
            let is_module = src.join(path.join("/")).is_dir();
            if !is_public && !is_module {
                file.paths.push(path);
            }
        }
    }
    let is_path = |word: &&&str| word.contains("::") || word.starts_with(char::is_uppercase);
    let named = words.iter().filter(is_path).filter_map(|word| absolute(word, &module, &file.scope));
    file.paths.extend(named.collect::<Vec<_>>());
    files.insert(module, file);
}

/// The paths of a tree such as `a::{b, c::{self, d}}`.
fn expand(tree: &str) -> Vec<String> {
    let Some((prefix, rest)) = tree.split_once('{') else { return vec![tree.trim().to_owned()] };
    let mut depth = 0;
    let parts = rest.trim_end().strip_suffix('}').unwrap().split(|c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        c == ',' && depth == 0
    });
    let paths = parts.filter(|part| !part.trim().is_empty()).flat_map(expand);
    paths.map(|path| format!("{}{path}", prefix.trim()).trim_end_matches("::self").to_owned()).collect()
}

/// None for a path into another crate.
fn absolute(written: &str, module: &Module, scope: &BTreeMap<String, Module>) -> Option<Module> {
    let mut names = written.trim_end_matches(':').split("::");
    let mut path = match names.next()? {
        "crate" => Vec::new(),
        "super" => module.split_last()?.1.to_vec(),
        first => scope.get(first)?.clone(),
    };
    for name in names {
        if name == "super" {
            path.pop();
        } else {
            path.push(name.to_owned());
        }
    }
    Some(path)
}

/// The module that defines `path`, through any re-exports.
fn definition(files: &BTreeMap<Module, File>, path: &[String]) -> Option<Module> {
    let length = (0..=path.len()).rev().find(|length| files.contains_key(&path[..*length]))?;
    let (module, rest) = path.split_at(length);
    match rest.first().and_then(|name| files[module].scope.get(name)) {
        Some(origin) => definition(files, &[origin, &rest[1..]].concat()),
        None if path.is_empty() => None,
        None => Some(module.to_vec()),
    }
}
