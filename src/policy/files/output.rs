//! Opens a file that `jail` itself writes, where an earlier jail may have laid a trap for it.

use std::fs::File;
use std::path::{Path, PathBuf};

use crate::sys::mount::open_directly;
use rustix::fs::{CWD, Mode, OFlags};
use rustix::path::Arg;

use super::resolve::{Resolver, Writable};
use super::rules::Access;
use super::wishes::{Terms, Wish};
use crate::error::{Context, Error, Result};
use crate::policy::origin::{Layer, Origin};
use crate::policy::{Policy, Request};

impl Policy {
    /// Creates or empties the file for a report. The jail can read it at most.
    pub fn create_report_file(&mut self, path: &Path) -> Result<File> {
        let origin = Origin::named(Layer::Baseline, "the report");
        self.reserve(Wish::new(self.absolute(path)?, Access::Protect, &origin, Terms::Narrowing), OFlags::TRUNC)
    }

    /// Opens an audit log to append to. It is out of the jail's reach.
    pub fn open_audit_file(&mut self, path: &Path) -> Result<File> {
        let origin = Origin::named(Layer::Mandatory, "the audit log");
        self.reserve(Wish::new(self.absolute(path)?, Access::Deny, &origin, Terms::Exact), OFlags::APPEND)
    }

    fn reserve(&mut self, wish: Wish, how: OFlags) -> Result<File> {
        let writes =
            self.files.paths.iter().filter(|wish| wish.access == Access::Write && !wish.path.starts_with("/dev"));
        let file = open(&wish.path, writes.map(|wish| &*wish.path).chain([self.workspace()]), how)?;
        // A name such as /dev/stderr means something else inside.
        if file.metadata().is_ok_and(|file| file.is_file()) {
            self.files.reserved.push(Wish { path: Resolver::default().resolve(&wish.path).path, ..wish });
        }
        Ok(file)
    }
}

impl Request {
    /// Creates or empties the file for the report that this request gave no policy.
    pub fn create_report_file(&self, path: &Path) -> Result<File> {
        let absolute = |path: &Path| std::path::absolute(path).cannot(format_args!("find {}", path.display()));
        let places =
            self.write.iter().map(PathBuf::as_path).chain([self.workspace.as_deref().unwrap_or(Path::new("."))]);
        let places: Vec<PathBuf> = places.filter_map(|place| absolute(place).ok()).collect();
        open(&absolute(path)?, places.iter().map(PathBuf::as_path), OFlags::TRUNC)
    }
}

/// In a `writable` place it follows no link, and opens only a regular file.
fn open<'a>(path: &Path, writable: impl Iterator<Item = &'a Path>, how: OFlags) -> Result<File> {
    let (writable, resolved) = (Writable::new(writable), Resolver::default().resolve(path));
    let trap = |what: &Path, kind: &str| {
        Error::new(format_args!("{} is {kind}, which a jail may have made", what.display()))
            .with_fix("remove it, or write elsewhere")
    };
    if let Some(link) = resolved.links.iter().find(|link| writable.holds(&link.path)) {
        return Err(trap(&link.path, "a link"));
    }
    let flags = how | OFlags::WRONLY | OFlags::CREATE | OFlags::CLOEXEC | OFlags::NOCTTY;
    let (mode, doing) = (Mode::from_raw_mode(0o666), format!("write {}", path.display()));
    if !writable.holds(&resolved.path) {
        return rustix::fs::open(path, flags, mode).map(File::from).cannot(doing);
    }
    let file = resolved.path.into_with_c_str(|path| open_directly(CWD, path, flags | OFlags::NONBLOCK, mode));
    let file = File::from(file.cannot(doing)?);
    if file.metadata().is_ok_and(|file| file.is_file()) { Ok(file) } else { Err(trap(path, "not a regular file")) }
}
