//! Decides on a path by its name alone, in the server and again in the worker.
//!
//! A filter is a policy's [`Rules`], narrowed to an endpoint's allowed paths. It touches no file and
//! can be sent into a jail. The jail's mounts enforce the same rules underneath.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::failure::{ApiResult, Code, Failure};
use crate::error::Result;
use crate::rules::{Access, Operation, RuleMatch, Rules};
use crate::util::lexical::normalize;

/// The kernel's `PATH_MAX`.
pub(super) const MAX_PATH_LEN: usize = 4096;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct PathFilter {
    allow: Vec<PathBuf>,
    rules: Arc<Rules>,
}

impl PathFilter {
    pub fn new(rules: Rules, workspace: &Path, allow: Option<&[String]>) -> Result<Self> {
        let allow = match allow {
            Some(allow) => allow.iter().map(|path| normalize(&workspace.join(path))).collect(),
            None => vec![workspace.into()],
        };
        Ok(Self { allow, rules: Arc::new(rules.with_globs_everywhere()?) })
    }

    pub fn allowed(&self) -> &[PathBuf] {
        &self.allow
    }

    /// Why `operation` is refused on `path`, if it is.
    pub fn denial_reason(&self, operation: Operation, path: &Path) -> Option<&'static str> {
        if !self.allow.iter().any(|allowed| path.starts_with(allowed)) {
            return Some("lies outside the allowed paths");
        }
        match self.visible_access(path) {
            None => Some("is denied"),
            Some(access) if operation == Operation::Write && access != Access::Write => Some("is read-only"),
            Some(_) => None,
        }
    }

    /// The access to the host's file at `path`, if the jail sees that.
    fn visible_access(&self, path: &Path) -> Option<Access> {
        match self.rules.evaluate(path)? {
            // What is written to the jail's own `/tmp` would be gone with the worker.
            RuleMatch::Rule(_, rule) if rule.access.is_visible() && !rule.is_jails_own() => Some(rule.access),
            _ => None,
        }
    }

    /// Whether `dir` can be read, or is the way to something that can.
    pub fn can_traverse(&self, dir: &Path) -> bool {
        let readable = |path: &Path| self.denial_reason(Operation::Read, path).is_none();
        let allowed = self.allow.iter().map(PathBuf::as_path).filter(|path| path.starts_with(dir));
        readable(dir) || allowed.chain(self.rules.beneath(dir).map(|(path, _)| path)).any(readable)
    }

    /// Whether a walk may go through `dir`, to show those of its contents that can be read.
    pub fn can_list(&self, dir: &Path) -> bool {
        self.visible_access(dir).is_some() && self.can_traverse(dir)
    }
}

/// Filters that must all agree.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct PathFilters(pub Vec<PathFilter>);

impl PathFilters {
    pub fn permit(&self, operation: Operation, path: &Path) -> bool {
        self.all(|filter| filter.denial_reason(operation, path).is_none())
    }

    pub fn require(&self, operation: Operation, path: &Path) -> ApiResult<()> {
        if self.permit(operation, path) { Ok(()) } else { Err(Failure::denied()) }
    }

    pub fn can_traverse(&self, dir: &Path) -> bool {
        self.all(|filter| filter.can_traverse(dir))
    }

    pub fn can_list(&self, dir: &Path) -> bool {
        self.all(|filter| filter.can_list(dir))
    }

    /// Whether a rule names this very path, as it does the workspace. That stays where it is.
    pub fn has_rule_at(&self, path: &Path) -> bool {
        self.0.iter().any(|filter| filter.rules.table.get(path).is_some())
    }

    fn all(&self, agrees: impl Fn(&PathFilter) -> bool) -> bool {
        !self.0.is_empty() && self.0.iter().all(agrees)
    }
}

/// A path from a request, made absolute.
pub(super) fn absolute(workspace: &Path, written: &str) -> ApiResult<PathBuf> {
    let path = normalize(&workspace.join(written));
    let fault = match written {
        "" => "the path is empty; `.` is the workspace",
        _ if written.contains('\0') => "the path holds a NUL",
        _ if path.as_os_str().len() >= MAX_PATH_LEN => "the path is longer than 4,095 bytes",
        _ if path.iter().any(|name| name.len() > 255) => "a name in the path is longer than 255 bytes",
        _ => return Ok(path),
    };
    Err(Code::BadRequest.because(fault))
}

/// A path as a response gives it: from the workspace, if it lies there.
pub(super) fn relative(workspace: &Path, path: &Path) -> String {
    let shown = path.strip_prefix(workspace).unwrap_or(path).to_string_lossy();
    if shown.is_empty() { ".".to_owned() } else { shown.into_owned() }
}
