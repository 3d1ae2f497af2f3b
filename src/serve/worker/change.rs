//! Moves and deletes. Both look at a whole tree first, and change nothing if any of it is denied.

use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, RenameFlags};
use rustix::io::Errno;

use super::job::{Job, Last};
use super::node::{Blame, Node};
use super::query::Entry;
use crate::serve::failure::{Answer, Code, Failure};
use crate::serve::gate::{Gates, Right};

pub(super) fn rename(job: &Job, to: &Path, gates: &Gates, overwrite: bool) -> Answer<Entry> {
    let mut target = job.place_of(to, gates, Right::Write, Last::Itself)?;
    let source = job.place(Right::Write, Last::Itself)?.node()?;
    if target.path.starts_with(&source.path) {
        return Err(Code::Conflict.because("the target is the source, or lies in it"));
    }
    // A new name must not take anything out from under a rule, or put it there.
    upwards(&source, &mut |node| {
        let beneath = node.path.iter().skip(source.path.iter().count());
        removable(job, node).and(gates.require(Right::Write, &PathBuf::from_iter(target.path.iter().chain(beneath))))
    })?;
    target.make_parents()?;
    let flags = if overwrite { RenameFlags::empty() } else { RenameFlags::NOREPLACE };
    match fs::renameat_with(&*source.dir, source.name(), &*target.dir, target.name(), flags) {
        Err(Errno::XDEV) => {
            Err(Code::Conflict.because("the source and the target lie on different mounts of the jail"))
        }
        Err(Errno::EXIST) => Err(Code::AlreadyExists.because("the target exists, and `overwrite` is off")),
        renamed => renamed.blame(),
    }?;
    Ok(Entry::new(job, &Node { dir: target.dir, path: target.path, stat: source.stat }))
}

/// Returns how many names went.
pub(super) fn delete(job: &Job, recursive: bool) -> Answer<u64> {
    let root = job.place(Right::Write, Last::Itself)?.node()?;
    let mut count = 0;
    let mut remove = |node: &Node| {
        removable(job, node)?;
        count += 1;
        match fs::unlinkat(&*node.dir, node.name(), if node.is_dir() { AtFlags::REMOVEDIR } else { AtFlags::empty() }) {
            Err(Errno::NOTEMPTY) => Err(Code::NotEmpty.because("the directory is not empty; see `recursive`")),
            removed => removed.blame(),
        }
    };
    if recursive {
        removable(job, &root)?;
        upwards(&root, &mut |node| removable(job, node))?;
        upwards(&root, &mut remove)?;
    } else {
        remove(&root)?;
    }
    Ok(count)
}

fn removable(job: &Job, node: &Node) -> Answer<()> {
    if job.gates.pin(&node.path) { Err(Failure::denied()) } else { job.gates.require(Right::Write, &node.path) }
}

/// Visits all of a tree, each directory after what it holds.
fn upwards(node: &Node, visit: &mut impl FnMut(&Node) -> Answer<()>) -> Answer<()> {
    for child in node.is_dir().then(|| node.children()).transpose()?.into_iter().flatten() {
        upwards(&child?, visit)?;
    }
    visit(node)
}
