//! Follows a path's links one by one, and remembers which they were.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::rules::Node;

/// As many links as the kernel follows in one path.
const MOST_LINKS: usize = 40;
const LONGEST_NAME: usize = 255;

/// A symbolic link on the way to a path.
#[derive(Debug, Clone)]
pub(crate) struct Link {
    /// Where it lies, with no link in the directories above.
    pub path: PathBuf,
    pub target: PathBuf,
    /// It stood for the whole path, not for a directory on the way.
    pub last: bool,
}

#[derive(Debug)]
pub(super) struct Resolved {
    /// With no link and no `..`. Past a missing name it goes on as written.
    pub path: PathBuf,
    pub node: Node,
    pub links: Vec<Link>,
}

/// Resolves many paths, and looks at each name once.
#[derive(Default)]
pub(super) struct Resolver {
    seen: HashMap<OsString, Node>,
}

impl Resolver {
    pub fn resolve(&mut self, path: &Path) -> Resolved {
        walk(path, |path, above| match above {
            Node::Dir => self.seen.entry(path.into()).or_insert_with(|| look(path)).clone(),
            Node::Closed => Node::Closed,
            _ => Node::Missing,
        })
    }
}

/// Walks an absolute `path`. `look` says what is at a name, given what its directory is.
pub(super) fn walk(path: &Path, mut look: impl FnMut(&Path, &Node) -> Node) -> Resolved {
    let mut at = Resolved { path: PathBuf::from("/"), node: Node::Dir, links: Vec::new() };
    let mut ahead: Vec<OsString> = path.iter().rev().map(OsString::from).collect();
    while let Some(name) = ahead.pop() {
        match name.as_encoded_bytes() {
            b"." => {}
            b"/" => at.path = PathBuf::from("/"),
            b".." => {
                at.path.pop();
                // Nothing leads back out of what is not a directory.
                if !matches!(at.node, Node::Dir | Node::Closed) {
                    at.node = Node::Missing;
                }
            }
            _ => {
                at.path.push(name);
                match look(&at.path, &at.node) {
                    Node::Link(_) if at.links.len() == MOST_LINKS => at.node = Node::Missing,
                    Node::Link(target) => {
                        at.links.push(Link { path: at.path.clone(), target: target.clone(), last: ahead.is_empty() });
                        ahead.extend(target.iter().rev().map(OsString::from));
                        at.path.pop();
                    }
                    node => at.node = node,
                }
            }
        }
    }
    at
}

/// What the host has at `path`, without following a link there.
pub(super) fn look(path: &Path) -> Node {
    match path.symlink_metadata().map(|found| found.file_type()) {
        Ok(kind) if kind.is_dir() => Node::Dir,
        Ok(kind) if kind.is_symlink() => path.read_link().map_or(Node::Closed, Node::Link),
        Ok(kind) if kind.is_char_device() || kind.is_block_device() => Node::Device,
        Ok(_) => Node::File,
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Node::Missing,
        Err(_) if path.file_name().is_some_and(|name| name.len() > LONGEST_NAME) => Node::Missing,
        Err(_) => Node::Closed,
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
        let resolved = Resolver::default().resolve(path);
        resolved.links.iter().map(|link| &link.path).chain([&resolved.path]).any(|path| self.holds(path))
    }
}
