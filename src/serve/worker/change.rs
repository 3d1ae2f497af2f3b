//! Moves and deletes. Both look at a whole tree first, and change nothing if any of it is denied.

use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, RenameFlags};
use rustix::io::Errno;

use super::node::{FileNode, OrFailure};
use super::query::FileInfo;
use super::task::{FileTask, LastLink};
use crate::rules::Operation;
use crate::serve::failure::{ApiResult, Code, Failure};
use crate::serve::path_filter::PathFilters;

pub(super) fn rename(task: &FileTask, to: &Path, filters: &PathFilters, overwrite: bool) -> ApiResult<FileInfo> {
    let mut target = task.locate_path(to, filters, Operation::Write, LastLink::NoFollow)?;
    let source = task.locate(Operation::Write, LastLink::NoFollow)?.node()?;
    if target.path.starts_with(&source.path) {
        return Err(Code::Conflict.because("the target is the source, or lies in it"));
    }
    // A new name must not take anything out from under a rule, or put it there.
    walk_post_order(&source, &mut |node| {
        let beneath = node.path.iter().skip(source.path.iter().count());
        removable(task, node)
            .and(filters.require(Operation::Write, &PathBuf::from_iter(target.path.iter().chain(beneath))))
    })?;
    target.make_parents()?;
    let flags = if overwrite { RenameFlags::empty() } else { RenameFlags::NOREPLACE };
    match fs::renameat_with(&*source.dir, source.name(), &*target.dir, target.name(), flags) {
        Err(Errno::XDEV) => {
            Err(Code::Conflict.because("the source and the target lie on different mounts of the jail"))
        }
        Err(Errno::EXIST) => Err(Code::AlreadyExists.because("the target exists, and `overwrite` is off")),
        renamed => renamed.or_failure(),
    }?;
    Ok(FileInfo::new(task, &FileNode { dir: target.dir, path: target.path, stat: source.stat }))
}

/// Returns how many names went.
pub(super) fn delete(task: &FileTask, recursive: bool) -> ApiResult<u64> {
    let root = task.locate(Operation::Write, LastLink::NoFollow)?.node()?;
    let mut count = 0;
    let mut remove = |node: &FileNode| {
        removable(task, node)?;
        count += 1;
        match fs::unlinkat(&*node.dir, node.name(), if node.is_dir() { AtFlags::REMOVEDIR } else { AtFlags::empty() }) {
            Err(Errno::NOTEMPTY) => Err(Code::NotEmpty.because("the directory is not empty; see `recursive`")),
            removed => removed.or_failure(),
        }
    };
    if recursive {
        removable(task, &root)?;
        walk_post_order(&root, &mut |node| removable(task, node))?;
        walk_post_order(&root, &mut remove)?;
    } else {
        remove(&root)?;
    }
    Ok(count)
}

fn removable(task: &FileTask, node: &FileNode) -> ApiResult<()> {
    if task.filters.has_rule_at(&node.path) {
        Err(Failure::denied())
    } else {
        task.filters.require(Operation::Write, &node.path)
    }
}

/// Visits all of a tree, each directory after what it holds.
fn walk_post_order(node: &FileNode, visit: &mut impl FnMut(&FileNode) -> ApiResult<()>) -> ApiResult<()> {
    if node.is_dir() {
        for child in node.children()? {
            walk_post_order(&child?, visit)?;
        }
    }
    visit(node)
}
