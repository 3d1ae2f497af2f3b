//! Makes on the host what an approved call was about to make, since only what exists can be mounted.

use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, AtFlags, CWD, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;

use crate::error::{Context, Result};
use crate::policy::{PathGrant, Policy};
use crate::sandbox::spec::c_string;
use crate::sys::mount::locate;

/// An empty file or directory. The guard gives it its mode.
pub(super) struct NewEntry<'a> {
    dir: OwnedFd,
    name: &'a Path,
    is_dir: bool,
}

impl<'a> NewEntry<'a> {
    /// Fails if something is there by now, which is not what was approved.
    pub fn make(grant: &'a PathGrant, policy: &Policy) -> Result<Self> {
        let doing = format!("make {}", grant.path.display());
        let (dir, name) = grant.path.parent().zip(grant.path.file_name()).ok_or(Errno::INVAL).cannot(&doing)?;
        let entry =
            Self { dir: locate(CWD, &c_string(dir)?).cannot(&doing)?, name: name.as_ref(), is_dir: grant.is_dir };
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let made = if grant.is_dir {
            fs::mkdirat(&entry.dir, name, Mode::RWXU)
                .and_then(|()| fs::openat(&entry.dir, name, flags | OFlags::DIRECTORY, Mode::empty()))
        } else {
            fs::openat(&entry.dir, name, flags | OFlags::CREATE | OFlags::EXCL, Mode::RUSR | Mode::WUSR)
        };
        let file = made.cannot(&doing)?;
        let account = policy.account();
        if account.chosen_by_root && !account.stands_in_for_root {
            let given = fs::fchown(file, Some(Uid::from_raw(account.uid)), Some(Gid::from_raw(account.gid)));
            given.inspect_err(|_| entry.remove()).cannot(&doing)?;
        }
        Ok(entry)
    }

    pub fn remove(&self) {
        let _ = fs::unlinkat(&self.dir, self.name, if self.is_dir { AtFlags::REMOVEDIR } else { AtFlags::empty() });
    }
}
