//! Chooses the workspace.

use std::path::{Path, PathBuf};

use super::{expand, missing, system};
use crate::error::{Error, Result, quoted};
use crate::policy::caller::Caller;
use crate::rules::Node;
use crate::rules::symlinks::{Link, Resolver};

/// The directory that a jail works in.
#[derive(Debug, Clone, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Workspace {
    /// With no link in it.
    pub path: PathBuf,
    /// The links by which it was named, so that the name works inside too.
    pub links: Vec<Link>,
}

pub(crate) fn choose(named: Option<&Path>, caller: &Caller) -> Result<Workspace> {
    let mut resolver = Resolver::default();
    let Some(named) = named else {
        if let Some(why) = too_broad(&caller.cwd, caller, &mut resolver) {
            let dir = quoted(caller.cwd.display());
            return Err(Error::new(format_args!("the current directory {dir} {why}, so it is no default workspace"))
                .with_fix(format_args!(
                    "change to a project's directory, or make this one writable with `--workspace {dir}`"
                )));
        }
        return Ok(Workspace { path: caller.cwd.clone(), links: Vec::new() });
    };
    let annotate = |error: Error| error.at("--workspace");
    let written = expand::absolute(named, &caller.cwd, caller).map_err(annotate)?;
    let resolved = resolver.resolve(&written);
    match resolved.node {
        Node::Dir => Ok(Workspace { path: resolved.path, links: resolved.links }),
        Node::Missing | Node::Inaccessible => {
            Err(annotate(missing::error(&written, &resolved, true, "create it, or correct the path")))
        }
        _ => Err(annotate(Error::new(format_args!("{} is not a directory", written.display())))),
    }
}

/// Why `dir` is too broad to be writable only because it is the current directory.
fn too_broad(dir: &Path, caller: &Caller, resolver: &mut Resolver) -> Option<&'static str> {
    let all_homes = resolver.resolve(Path::new("/home")).path;
    let homes = caller.homes().chain([Path::new("/root")]).filter(|home| system::can_be_home(home));
    let homes: Vec<PathBuf> = homes.map(|home| resolver.resolve(home).path).collect();
    let is_home = |path: &Path| homes.iter().any(|home| home == path) || path.parent() == Some(&all_homes);
    let dotted = dir.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    if is_home(dir) {
        Some("is a home")
    } else if homes.iter().chain([&all_homes]).any(|home| home.starts_with(dir)) {
        Some("contains a home")
    } else if dotted && dir.parent().is_some_and(is_home) {
        Some("holds a home's settings")
    } else if system::overlaps_minimal(dir) {
        Some("overlaps the system's files")
    } else {
        None
    }
}
