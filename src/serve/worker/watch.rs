//! Reports changes in a tree as they happen.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use schemars::JsonSchema;
use serde::Serialize;

use super::node::{FileNode, OrFailure, unless_gone};
use super::task::FileTask;
use super::wire::FrameStream;
use crate::rules::Operation;
use crate::serve::failure::{ApiResult, Code};
use crate::sys::descriptors::proc_path;

#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Change")]
enum ChangeKind {
    /// A name has appeared, or now stands for another file.
    Created,
    Modified,
    Deleted,
    /// Changes were lost, and the watch ends. List the tree again.
    Overflow,
}

/// One line of a watch.
#[derive(PartialEq, Serialize, JsonSchema)]
#[schemars(rename = "Event")]
pub(in crate::serve) struct WatchEvent {
    change: ChangeKind,
    path: String,
}

struct Watcher<'a> {
    task: &'a FileTask,
    inotify: &'a OwnedFd,
    dirs: HashMap<i32, PathBuf>,
    /// Not yet sent.
    events: Vec<WatchEvent>,
}

pub(super) fn watch(task: &FileTask, server: &mut FrameStream) -> ApiResult<()> {
    let root = task.root()?;
    root.open(OFlags::DIRECTORY)?;
    let inotify = inotify::init(CreateFlags::CLOEXEC).or_else(watch_failure)?;
    let mut watcher = Watcher { task, inotify: &inotify, dirs: HashMap::new(), events: Vec::new() };
    watcher.add(&root, false)?;
    server.reply(&())?;
    let mut buffer = [MaybeUninit::uninit(); 16 << 10];
    let mut reader = inotify::Reader::new(&inotify, &mut buffer);
    loop {
        let event = reader.next().or_failure()?;
        let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
        let goes_on = watcher.handle(&root.path, event.wd(), event.events(), name)?;
        if reader.is_buffer_empty() || !goes_on {
            watcher.events.dedup();
            for event in watcher.events.drain(..) {
                writeln!(server, "{}", serde_json::to_string(&event).map_err(io::Error::from)?)?;
            }
            server.flush()?;
        }
        if !goes_on {
            return Ok(());
        }
    }
}

impl Watcher<'_> {
    /// Watches the directories of a tree. A `new` one may have been filled before we got to it.
    fn add(&mut self, root: &FileNode, new: bool) -> ApiResult<()> {
        let changes = WatchFlags::CREATE | WatchFlags::MODIFY | WatchFlags::DELETE | WatchFlags::MOVE;
        let flags = changes | WatchFlags::DELETE_SELF | WatchFlags::MOVE_SELF | WatchFlags::EXCL_UNLINK;
        let task = self.task;
        let mut visit = |node: &FileNode| {
            if new && node.path != root.path {
                self.report(ChangeKind::Created, &node.path);
            }
            if node.is_dir()
                && let Some(dir) = unless_gone(node.open(OFlags::DIRECTORY))?
            {
                let watch = inotify::add_watch(self.inotify, proc_path(&dir), flags);
                self.dirs.insert(watch.or_else(watch_failure)?, node.path.clone());
            }
            Ok(true)
        };
        task.walk(root, &mut visit).map(drop)
    }

    /// Returns whether the watch goes on.
    fn handle(&mut self, root: &Path, watch: i32, what: ReadFlags, name: Option<&OsStr>) -> ApiResult<bool> {
        if what.contains(ReadFlags::QUEUE_OVERFLOW) {
            self.report(ChangeKind::Overflow, root);
            return Ok(false);
        }
        let Some(dir) = self.dirs.get(&watch) else { return Ok(true) };
        let Some(name) = name else {
            let is_root = dir == root;
            if is_root {
                self.report(ChangeKind::Deleted, root);
            }
            return Ok(!is_root);
        };
        let (path, is_dir, filters) = (dir.join(name), what.contains(ReadFlags::ISDIR), &self.task.filters);
        let shown = filters.permit(Operation::Read, &path) || is_dir && filters.can_list(&path);
        if !shown || name.as_bytes().starts_with(crate::util::atomic_file::TEMP_PREFIX.as_bytes()) {
            return Ok(true);
        }
        if what.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO) {
            self.report(ChangeKind::Created, &path);
            if is_dir && let Some(node) = unless_gone(FileNode::at(path))? {
                self.add(&node, true)?;
            }
        } else if what.intersects(ReadFlags::DELETE | ReadFlags::MOVED_FROM) {
            self.report(ChangeKind::Deleted, &path);
            // A watch follows its directory, perhaps into a denied place.
            for (watch, _) in self.dirs.extract_if(|_, dir| is_dir && dir.starts_with(&path)) {
                // It fails only if the kernel has removed it already.
                let _ = inotify::remove_watch(self.inotify, watch);
            }
        } else {
            self.report(ChangeKind::Modified, &path);
        }
        Ok(true)
    }

    fn report(&mut self, change: ChangeKind, path: &Path) {
        self.events.push(WatchEvent { change, path: self.task.display_path(path) });
    }
}

fn watch_failure<T>(errno: Errno) -> ApiResult<T> {
    match errno {
        Errno::NOSPC | Errno::MFILE => {
            Err(Code::TooManyCalls
                .because("the host allows no more watches; watch less, or raise its `fs.inotify` limits"))
        }
        errno => Err(errno).or_failure(),
    }
}
