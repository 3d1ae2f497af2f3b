//! Makes, locks and removes the directories that hold the workspaces' caches.
//!
//! Each jail that uses a workspace's directory holds a shared lock on it. Removing it takes the exclusive one.

use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use caps::Capability;
use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;

use crate::error::{Context, Error, Result};
use crate::policy::{Account, Caller, Policy, caches};
use crate::rules::{Access, Node, Rules};
use crate::sys::kernel::has_capability;
use crate::util::dir::subdirs;
use crate::util::remove_tree::remove_tree;

const MAX_UNUSED: Duration = Duration::from_secs(30 * 24 * 3600);

/// Keeps a workspace's caches from being removed. Their directory's time of modification is that of their last use.
pub(super) struct CacheLock(File);

impl Drop for CacheLock {
    fn drop(&mut self) {
        let _ = self.0.set_modified(SystemTime::now());
    }
}

/// Makes the caches of `rules` ready to be mounted. After an error they are plain private directories.
pub(super) fn open(policy: &Policy, rules: &mut Rules) -> Result<Option<CacheLock>> {
    let Some(root) = policy.caches_dir().filter(|_| rules.iter().any(|(_, rule)| rule.is_cache())) else {
        return Ok(None);
    };
    remove_unused(policy.caller());
    let opened = make_all(root, rules, policy.account()).cannot(format_args!("use the caches in {}", root.display()));
    if opened.is_err() {
        rules.table.retain(|_, rule| {
            if rule.is_cache() {
                rule.node = Node::Dir;
            }
            true
        });
    }
    opened.map(Some)
}

fn make_all(root: &Path, rules: &Rules, account: &Account) -> io::Result<CacheLock> {
    if account.chosen_by_root && !has_capability(Capability::CAP_SYS_ADMIN) {
        return Err(io::Error::other("root needs CAP_SYS_ADMIN to hand them to another user"));
    }
    let lock = lock_for_use(root, account)?;
    for (path, rule) in rules.iter() {
        let Node::Cache(dir) = &rule.node else { continue };
        let dir = make(&lock.0, dir.strip_prefix(root).unwrap_or(dir), FileType::Directory, account)?;
        for (inner, rule) in rules.beneath(path).filter(|(_, rule)| rule.access.is_visible() && rule.exists()) {
            let is_outermost = inner.parent().and_then(|parent| rules.access(parent)) == Some(Access::Private);
            if is_outermost {
                let kind = if rule.node == Node::Dir { FileType::Directory } else { FileType::RegularFile };
                make(&dir, inner.strip_prefix(path).unwrap_or(inner), kind, account)?;
            }
        }
    }
    Ok(lock)
}

fn lock_for_use(root: &Path, account: &Account) -> io::Result<CacheLock> {
    loop {
        DirBuilder::new().recursive(true).mode(0o700).create(root)?;
        let dir = match File::open(root) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            opened => opened?,
        };
        dir.lock_shared()?;
        // It may have been removed while we waited.
        if is_at(&dir, root) {
            give(&dir, account)?;
            dir.set_modified(SystemTime::now())?;
            return Ok(CacheLock(dir));
        }
    }
}

fn is_at(dir: &File, path: &Path) -> bool {
    matches!((dir.metadata(), path.metadata()), (Ok(open), Ok(named)) if open.ino() == named.ino())
}

/// Makes `path` and the directories on the way. An earlier jail may have put anything there, so no link is followed.
fn make(dir: impl AsFd, path: &Path, kind: FileType, account: &Account) -> io::Result<OwnedFd> {
    let mut at = dir.as_fd().try_clone_to_owned()?;
    let mut names = path.iter().peekable();
    while let Some(name) = names.next() {
        let kind = if names.peek().is_some() { FileType::Directory } else { kind };
        let found = fs::statat(&at, name, AtFlags::SYMLINK_NOFOLLOW).map(|stat| FileType::from_raw_mode(stat.st_mode));
        if found != Ok(kind) {
            if found.is_ok() {
                fs::unlinkat(&at, name, AtFlags::empty())?;
            }
            let made = match kind {
                FileType::Directory => fs::mkdirat(&at, name, Mode::from_raw_mode(0o755)),
                _ => fs::mknodat(&at, name, kind, Mode::from_raw_mode(0o644), 0),
            };
            // Another start may be making it too.
            if made != Err(Errno::EXIST) {
                made?;
            }
        }
        at = fs::openat(&at, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
        give(&at, account)?;
    }
    Ok(at)
}

fn give(file: impl AsFd, account: &Account) -> rustix::io::Result<()> {
    if !account.chosen_by_root {
        return Ok(());
    }
    fs::chownat(file, c"", Some(Uid::from_raw(account.uid)), Some(Gid::from_raw(account.gid)), AtFlags::EMPTY_PATH)
}

/// What stays is tried again at the next start.
fn remove_unused(caller: &Caller) {
    for root in subdirs(&caches::store(caller)) {
        let age = root.metadata().and_then(|found| found.modified()).ok().and_then(|used| used.elapsed().ok());
        if age > Some(MAX_UNUSED) {
            let _ = remove(&root);
        }
    }
}

/// It loses its name first, so that no jail gets what is left if this is cut short.
fn remove(root: &Path) -> Result<()> {
    let doing = format!("remove {}", root.display());
    let dir = File::open(root).cannot(&doing)?;
    match dir.try_lock() {
        Err(TryLockError::WouldBlock) => {
            return Err(Error::new(format_args!("a running jail uses {}", root.display()))
                .with_fix("stop it first; `jail ps` lists the jails"));
        }
        locked => locked.cannot(&doing)?,
    }
    if !is_at(&dir, root) {
        return Ok(());
    }
    let unnamed = root.with_extension(dir.metadata().cannot(&doing)?.ino().to_string());
    std::fs::rename(root, &unnamed).and_then(|()| remove_tree(&unnamed)).cannot(&doing)
}

/// Removes the caches of `workspace`, or with none those of all workspaces. Returns why any is still there.
pub fn clean(workspace: Option<&Path>) -> Result<Vec<Error>> {
    let mut roots: Vec<PathBuf> = subdirs(&caches::store(&Caller::current()?)).collect();
    if let Some(workspace) = workspace {
        let prefix = caches::prefix(&workspace.canonicalize().cannot(format_args!("find {}", workspace.display()))?);
        roots
            .retain(|root| root.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes())));
    }
    Ok(roots.iter().filter_map(|root| remove(root).err()).collect())
}
