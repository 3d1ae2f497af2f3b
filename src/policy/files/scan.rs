//! Finds what the deny globs match now.

use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, PoisonError};

use rustix::fs::{CWD, FileType, Mode, OFlags, RawDir};
use rustix::io::Errno;
use rustix::path::Arg;

use crate::rules::symlinks::Resolver;
use crate::rules::{Access, Layer, Node, Origin, Rule, Rules, symlinks};
use crate::sys::mount::open_directly;
use crate::util::sync::lock;

/// A small tree is done before a second thread would have started.
const SINGLE_THREADED_DIRS: usize = 32;
const MAX_THREADS: usize = 8;
/// A directory with a longer path could hold names that no path reaches.
const MAX_DIR_LEN: usize = 4096 - 257;

/// Returns a deny rule for each match beneath `roots`, and for each directory that cannot be read:
/// a jail could open that one up, and find what the scan did not.
pub(super) fn scan(rules: &Rules, roots: Vec<PathBuf>) -> Vec<(PathBuf, Rule)> {
    let queue = Queue { state: Mutex::new((roots, 0)), changed: Condvar::new() };
    let mut found = queue.work(rules, SINGLE_THREADED_DIRS);
    if queue.state.lock().is_ok_and(|state| state.0.is_empty()) {
        return found;
    }
    let threads = std::thread::available_parallelism().map_or(1, |count| count.get().min(MAX_THREADS));
    std::thread::scope(|scope| {
        let help = |_| std::thread::Builder::new().spawn_scoped(scope, || queue.work(rules, usize::MAX)).ok();
        let helpers: Vec<_> = (1..threads).filter_map(help).collect();
        found.extend(queue.work(rules, usize::MAX));
        for helper in helpers {
            found.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
    });
    found
}

/// If a glob's match is a link: its target, with the same rule.
pub(super) fn link_target(
    path: &Path,
    rule: &Rule,
    workspace: &Path,
    resolver: &mut Resolver,
) -> Option<(PathBuf, Rule)> {
    let Node::Link(_) = rule.node else { return None };
    let target = resolver.resolve(path);
    // Not the workspace itself: a jail could lock its successors out with one link.
    (!workspace.starts_with(&target.path)).then(|| (target.path, rule.for_node(target.node)))
}

struct Queue {
    /// The directories to read, and how many are being read.
    state: Mutex<(Vec<PathBuf>, usize)>,
    changed: Condvar,
}

impl Queue {
    fn work(&self, rules: &Rules, max_dirs: usize) -> Vec<(PathBuf, Rule)> {
        let (mut found, mut deeper) = (Vec::new(), Vec::new());
        let mut buffer = vec![MaybeUninit::uninit(); 32 << 10];
        for dir in std::iter::from_fn(|| self.take()).take(max_dirs) {
            match read(rules, &dir, &mut buffer, &mut deeper, &mut found) {
                Ok(()) | Err(Errno::NOENT | Errno::NOTDIR) => {}
                Err(_) => {
                    let origin = Origin::named(Layer::Profile, "the deny globs could not search it");
                    found.push((dir, Rule::new(Access::Deny, origin, Node::Dir)));
                }
            }
            let mut state = lock(&self.state);
            let was_empty = state.0.is_empty();
            state.0.append(&mut deeper);
            state.1 -= 1;
            if was_empty {
                self.changed.notify_all();
            }
        }
        found
    }

    fn take(&self) -> Option<PathBuf> {
        let state = lock(&self.state);
        let waited = self.changed.wait_while(state, |(dirs, busy)| dirs.is_empty() && *busy > 0);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner);
        let dir = state.0.pop()?;
        state.1 += 1;
        Some(dir)
    }
}

fn read(
    rules: &Rules,
    dir: &Path,
    buffer: &mut [MaybeUninit<u8>],
    deeper: &mut Vec<PathBuf>,
    found: &mut Vec<(PathBuf, Rule)>,
) -> rustix::io::Result<()> {
    if dir.as_os_str().len() > MAX_DIR_LEN {
        return Err(Errno::NAMETOOLONG);
    }
    let opened =
        dir.into_with_c_str(|dir| open_directly(CWD, dir, OFlags::RDONLY | OFlags::DIRECTORY, Mode::empty()))?;
    let mut entries = RawDir::new(opened, buffer);
    let mut path = dir.join("").into_os_string().into_encoded_bytes();
    let stem = path.len();
    while let Some(entry) = entries.next() {
        let entry = entry?;
        let name = entry.file_name().to_bytes();
        if matches!(name, b"." | b"..") {
            continue;
        }
        path.truncate(stem);
        path.extend(name);
        let path = Path::new(OsStr::from_bytes(&path));
        let is_dir = || match entry.file_type() {
            FileType::Unknown => symlinks::lstat(path) == Node::Dir,
            kind => kind == FileType::Directory,
        };
        if let Some(glob) = rules.globs.matching(path) {
            found.push((path.to_owned(), Rule::for_glob(glob, symlinks::lstat(path))));
        } else if is_dir() && rules.globs.can_match_in(path) && rules.table.get(path).is_none() {
            deeper.push(path.to_owned());
        }
    }
    Ok(())
}
