//! Chooses the workspace.

use std::path::{Path, PathBuf};

use super::{baseline, expand, hidden};
use crate::error::{Error, Result, quoted};
use crate::policy::caller::Caller;
use crate::rules::Node;
use crate::rules::symlinks::{Link, Resolver};

/// The directory that a jail works in.
#[derive(Debug)]
pub(crate) struct Workspace {
    /// With no link in it.
    pub path: PathBuf,
    /// The links by which it was named, so that the name works inside too.
    pub links: Vec<Link>,
}

pub(crate) fn choose(named: Option<&Path>, caller: &Caller) -> Result<Workspace> {
    let mut resolver = Resolver::default();
    let Some(named) = named else {
        if let Some(why) = too_much(&caller.cwd, caller, &mut resolver) {
            let dir = quoted(caller.cwd.display());
            return Err(Error::new(format_args!("the current directory {dir} {why}, so it is no default workspace"))
                .with_fix(format_args!(
                    "change to a project's directory, or make this one writable with `--workspace {dir}`"
                )));
        }
        return Ok(Workspace { path: caller.cwd.clone(), links: Vec::new() });
    };
    let blame = |error: Error| error.at("--workspace");
    let written = expand::absolute(named, &caller.cwd, caller).map_err(blame)?;
    let resolved = resolver.resolve(&written);
    match resolved.node {
        Node::Dir => Ok(Workspace { path: resolved.path, links: resolved.links }),
        Node::Missing | Node::Inaccessible => {
            Err(blame(hidden::missing(&written, &resolved, true, "create it, or correct the path")))
        }
        _ => Err(blame(Error::new(format_args!("{} is not a directory", written.display())))),
    }
}

/// Why `dir` holds more than someone who merely stands in it means to hand over.
fn too_much(dir: &Path, caller: &Caller, resolver: &mut Resolver) -> Option<&'static str> {
    let all_homes = resolver.resolve(Path::new("/home")).path;
    let listed = caller.user.iter().map(|user| user.home.as_path());
    let homes = listed.chain([&*caller.home, Path::new("/root")]).filter(|home| baseline::can_be_home(home));
    let homes: Vec<PathBuf> = homes.map(|home| resolver.resolve(home).path).collect();
    let is_home = |path: &Path| homes.iter().any(|home| home == path) || path.parent() == Some(&all_homes);
    let dotted = dir.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    if is_home(dir) {
        Some("is a home")
    } else if homes.iter().chain([&all_homes]).any(|home| home.starts_with(dir)) {
        Some("contains a home")
    } else if dotted && dir.parent().is_some_and(is_home) {
        Some("holds a home's settings")
    } else if baseline::overlaps_minimal(dir) {
        Some("overlaps the system's files")
    } else {
        None
    }
}
