//! Decides on a path by its name alone, in the server and again in the worker.
//!
//! A gate is a policy's [`Rules`] in a form that touches no file and can be sent into a jail,
//! narrowed to an endpoint's allowed paths. The jail's mounts hold the same rules underneath.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobSet};
use serde::{Deserialize, Serialize};

use super::failure::{Answer, Code, Failure};
use crate::error::{Error, Result};
use crate::policy::{Access, Rules};
use crate::util::lexical::normalize;

/// The kernel's `PATH_MAX`.
pub(super) const MAX_PATH_LEN: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Right {
    Nothing,
    Read,
    Write,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Gate {
    allow: Vec<PathBuf>,
    rules: BTreeMap<PathBuf, Right>,
    globs: Globs,
}

impl Gate {
    pub fn new(rules: &Rules, workspace: &Path, allow: Option<&[String]>) -> Result<Self> {
        let right = |rule: &crate::policy::Rule| match rule.access {
            // What is written to the jail's own `/tmp` would be gone with the worker.
            _ if rule.is_jails_own() => Right::Nothing,
            Access::Write => Right::Write,
            access if access.is_visible() => Right::Read,
            _ => Right::Nothing,
        };
        // A rule on a name that is not text comes from a glob, which decides that name here too.
        let named = rules.iter().filter(|(path, _)| path.to_str().is_some());
        let patterns: Vec<String> =
            rules.anchored_globs().map(|(dir, rest)| format!("{}/{rest}", literal(dir))).collect();
        Ok(Self {
            allow: allow.map_or(vec![workspace.into()], |allow| {
                allow.iter().map(|path| normalize(&workspace.join(path))).collect()
            }),
            rules: named.map(|(path, rule)| (path.to_owned(), right(rule))).collect(),
            globs: patterns.try_into().map_err(Error::new)?,
        })
    }

    pub fn allowed(&self) -> &[PathBuf] {
        &self.allow
    }

    /// Why `right` is refused on `path`, if it is.
    pub fn objection(&self, right: Right, path: &Path) -> Option<&'static str> {
        match self.right(path) {
            _ if !self.allow.iter().any(|allowed| path.starts_with(allowed)) => Some("lies outside the allowed paths"),
            Right::Nothing => Some("is denied"),
            given => (given < right).then_some("is read-only"),
        }
    }

    fn right(&self, path: &Path) -> Right {
        let ruled = path.ancestors().find_map(|dir| self.rules.get(dir)).copied();
        ruled.filter(|_| !path.ancestors().any(|name| self.globs.set.is_match(name))).unwrap_or(Right::Nothing)
    }

    /// Whether `dir` can be read, or is the way to something that can.
    pub fn passes(&self, dir: &Path) -> bool {
        let readable = |path: &Path| self.objection(Right::Read, path).is_none();
        let later = self.rules.range::<Path, _>((Bound::Included(dir), Bound::Unbounded)).map(|(path, _)| path);
        let allowed = self.allow.iter().filter(|path| path.starts_with(dir));
        readable(dir) || allowed.chain(later.take_while(|path| path.starts_with(dir))).any(|path| readable(path))
    }

    /// Whether a walk may go through `dir`, to show those of its contents that can be read.
    pub fn opens(&self, dir: &Path) -> bool {
        self.right(dir) > Right::Nothing && self.passes(dir)
    }
}

/// A glob for `dir`, with no slash at its end. What is not text in its name matches anything.
fn literal(dir: &Path) -> String {
    let escaped = globset::escape(dir.to_string_lossy().trim_end_matches('/'));
    escaped.replace('\\', r"\\").replace(char::REPLACEMENT_CHARACTER, "*")
}

/// Gates that must all agree.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Gates(pub Vec<Gate>);

impl Gates {
    pub fn permit(&self, right: Right, path: &Path) -> bool {
        self.all(|gate| gate.objection(right, path).is_none())
    }

    pub fn require(&self, right: Right, path: &Path) -> Answer<()> {
        if self.permit(right, path) { Ok(()) } else { Err(Failure::denied()) }
    }

    pub fn pass(&self, dir: &Path) -> bool {
        self.all(|gate| gate.passes(dir))
    }

    pub fn open(&self, dir: &Path) -> bool {
        self.all(|gate| gate.opens(dir))
    }

    /// Whether a rule names this very path, as it does the workspace. That stays where it is.
    pub fn pin(&self, path: &Path) -> bool {
        self.0.iter().any(|gate| gate.rules.contains_key(path))
    }

    fn all(&self, agrees: impl Fn(&Gate) -> bool) -> bool {
        !self.0.is_empty() && self.0.iter().all(agrees)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "Vec<String>", into = "Vec<String>")]
pub(super) struct Globs {
    patterns: Vec<String>,
    pub set: GlobSet,
}

impl TryFrom<Vec<String>> for Globs {
    type Error = globset::Error;

    fn try_from(patterns: Vec<String>) -> Result<Self, Self::Error> {
        let parse = |pattern: &String| GlobBuilder::new(pattern).literal_separator(true).empty_alternates(true).build();
        Ok(Self { set: GlobSet::new(patterns.iter().map(parse).collect::<Result<Vec<_>, _>>()?)?, patterns })
    }
}

impl From<Globs> for Vec<String> {
    fn from(globs: Globs) -> Self {
        globs.patterns
    }
}

/// A path from a request, made absolute.
pub(super) fn absolute(workspace: &Path, written: &str) -> Answer<PathBuf> {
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
