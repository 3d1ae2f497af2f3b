//! Follows a path's links one by one, and remembers which they were.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::node::Node;
use super::raw_path;
use crate::util::small_file::is_missing;

/// As many links as the kernel follows in one path.
pub(crate) const MAX_LINKS: usize = 40;
const MAX_NAME_LEN: usize = 255;

/// A symbolic link on the way to a path.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub(crate) struct Link {
    /// Where it lies, with no link in the directories above.
    #[serde(with = "raw_path")]
    pub path: PathBuf,
    #[serde(with = "raw_path")]
    pub target: PathBuf,
    /// It stood for the whole path, not for a directory on the way.
    pub last: bool,
}

#[derive(Debug)]
pub(crate) struct Resolved {
    /// With no link and no `..`. Past a missing name it goes on as written.
    pub path: PathBuf,
    pub node: Node,
    pub links: Vec<Link>,
}

impl Resolved {
    /// Each link on the way, and then the path itself.
    pub fn names(&self) -> impl Iterator<Item = &PathBuf> {
        self.links.iter().map(|link| &link.path).chain([&self.path])
    }
}

/// Resolves many paths, and looks at each name once.
#[derive(Default)]
pub(crate) struct Resolver {
    seen: HashMap<OsString, Node>,
}

impl Resolver {
    pub fn resolve(&mut self, path: &Path) -> Resolved {
        walk(path, |path, above| match above {
            Node::Dir => self.seen.entry(path.into()).or_insert_with(|| lstat(path)).clone(),
            Node::Inaccessible => Node::Inaccessible,
            _ => Node::Missing,
        })
    }
}

/// Goes along `path` as the kernel does. This is the only code that follows symbolic links by hand.
///
/// `visit` gets each name, `/` at the start of an absolute path, and whether the name is the last.
/// If it returns the target of a link, the names of that come next.
pub(crate) fn follow<E>(
    path: &OsStr,
    too_many_links: E,
    mut visit: impl FnMut(&OsStr, bool) -> Result<Option<PathBuf>, E>,
) -> Result<(), E> {
    let (mut ahead, mut links) = (Vec::new(), 0);
    push_names(&mut ahead, path);
    while let Some(name) = ahead.pop() {
        if let Some(target) = visit(&name, ahead.is_empty())? {
            links += 1;
            if links > MAX_LINKS {
                return Err(too_many_links);
            }
            push_names(&mut ahead, target.as_os_str());
        }
    }
    Ok(())
}

/// The first name ends up on top.
fn push_names(stack: &mut Vec<OsString>, path: &OsStr) {
    let names = path.as_bytes().rsplit(|byte| *byte == b'/').filter(|name| !name.is_empty());
    stack.extend(names.map(|name| OsStr::from_bytes(name).to_owned()));
    if path.as_bytes().starts_with(b"/") {
        stack.push("/".into());
    }
}

/// Resolves an absolute `path`. `lstat` says what is at a name, given what its directory is.
pub(crate) fn walk(path: &Path, mut lstat: impl FnMut(&Path, &Node) -> Node) -> Resolved {
    let mut at = Resolved { path: PathBuf::from("/"), node: Node::Dir, links: Vec::new() };
    let _ = follow(path.as_os_str(), (), |name, is_last| {
        match name.as_bytes() {
            b"." => {}
            b"/" => at.path = PathBuf::from("/"),
            b".." => {
                at.path.pop();
                // Nothing leads back out of what is not a directory.
                if !matches!(at.node, Node::Dir | Node::Inaccessible) {
                    at.node = Node::Missing;
                }
            }
            _ => {
                at.path.push(name);
                match lstat(&at.path, &at.node) {
                    Node::Link(_) if at.links.len() == MAX_LINKS => at.node = Node::Missing,
                    Node::Link(target) => {
                        at.links.push(Link { path: at.path.clone(), target: target.clone(), last: is_last });
                        at.path.pop();
                        return Ok(Some(target));
                    }
                    node => at.node = node,
                }
            }
        }
        Ok(None)
    });
    at
}

/// What the host has at `path`, without following a link there.
pub(crate) fn lstat(path: &Path) -> Node {
    match path.symlink_metadata().map(|found| found.file_type()) {
        Ok(kind) if kind.is_dir() => Node::Dir,
        Ok(kind) if kind.is_symlink() => path.read_link().map_or(Node::Inaccessible, Node::Link),
        Ok(kind) if kind.is_char_device() || kind.is_block_device() => Node::Device,
        Ok(_) => Node::File,
        Err(error) if is_missing(&error) => Node::Missing,
        Err(_) if path.file_name().is_some_and(|name| name.len() > MAX_NAME_LEN) => Node::Missing,
        Err(_) => Node::Inaccessible,
    }
}

/// Places that an earlier jail may have written.
pub(crate) struct Writable(Vec<PathBuf>);

impl Writable {
    pub fn new<'a>(places: impl Iterator<Item = &'a Path>) -> Self {
        let mut resolver = Resolver::default();
        Self(places.map(|place| resolver.resolve(place).path).collect())
    }

    /// For a path with no link in it.
    pub fn holds(&self, path: &Path) -> bool {
        self.0.iter().any(|place| path.starts_with(place))
    }

    /// Whether `path`, or a link on the way to it, lies in one.
    pub fn leads_through(&self, path: &Path) -> bool {
        Resolver::default().resolve(path).names().any(|path| self.holds(path))
    }
}
