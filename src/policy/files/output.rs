//! Opens a file that `jail` itself writes, where an earlier jail may have left a link or a FIFO.

use std::fs::File;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags};
use rustix::path::Arg;

use super::specs::{RuleKind, RuleSpec};
use crate::error::{Context, Error, Result};
use crate::policy::{Policy, Request};
use crate::rules::symlinks::{Resolver, Writable};
use crate::rules::{Access, Layer, Origin};
use crate::sys::mount::open_directly;

impl Policy {
    /// Creates or empties the file for a report. The jail can read it at most.
    pub fn create_report_file(&mut self, path: &Path) -> Result<File> {
        let origin = Origin::named(Layer::Baseline, "the report");
        self.reserve(RuleSpec::protect(self.absolute(path)?, &origin), OFlags::TRUNC)
    }

    /// Opens an audit log to append to. The jail cannot access it.
    pub fn open_audit_file(&mut self, path: &Path) -> Result<File> {
        let origin = Origin::named(Layer::Mandatory, "the audit log");
        self.reserve(
            RuleSpec::new(self.absolute(path)?, Access::Deny, &origin, RuleKind::ImplicitNoSymlinks),
            OFlags::APPEND,
        )
    }

    fn reserve(&mut self, spec: RuleSpec, how: OFlags) -> Result<File> {
        let writes =
            self.files.paths.iter().filter(|spec| spec.access == Access::Write && !spec.path.starts_with("/dev"));
        let file = open(&spec.path, writes.map(|spec| &*spec.path).chain([self.workspace()]), how)?;
        // A name such as /dev/stderr means something else inside.
        if file.metadata().is_ok_and(|file| file.is_file()) {
            self.files.reserved.push(RuleSpec { path: Resolver::default().resolve(&spec.path).path, ..spec });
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
    let untrusted = |what: &Path, kind: &str| {
        Error::new(format_args!("{} is {kind}, which a jail may have made", what.display()))
            .with_fix("remove it, or write elsewhere")
    };
    if let Some(link) = resolved.links.iter().find(|link| writable.holds(&link.path)) {
        return Err(untrusted(&link.path, "a link"));
    }
    let flags = how | OFlags::WRONLY | OFlags::CREATE | OFlags::CLOEXEC | OFlags::NOCTTY;
    let (mode, doing) = (Mode::from_raw_mode(0o666), format!("write {}", path.display()));
    if !writable.holds(&resolved.path) {
        return rustix::fs::open(path, flags, mode).map(File::from).cannot(doing);
    }
    let file = resolved.path.into_with_c_str(|path| open_directly(CWD, path, flags | OFlags::NONBLOCK, mode));
    let file = File::from(file.cannot(doing)?);
    if file.metadata().is_ok_and(|file| file.is_file()) { Ok(file) } else { Err(untrusted(path, "not a regular file")) }
}
