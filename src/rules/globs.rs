//! Deny globs. They compile to automata, so matching takes linear time whatever the pattern.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use globset::{Candidate, GlobBuilder, GlobSet};

use super::origin::Origin;
use super::set::{Access, Node, Rule};
use super::symlinks::Resolver;
use crate::error::{Error, Result};
use crate::policy::{Caller, expand};

/// The most `{…}` and `*` in one glob. It bounds the size of its automaton.
const MAX_WILDCARDS: usize = 64;

/// A deny glob.
#[derive(Debug, Clone)]
pub struct Glob(Arc<Parsed>);

#[derive(Debug)]
struct Parsed {
    written: String,
    origin: Origin,
    /// The directories before the first wildcard; `/` if it matches anywhere.
    base: PathBuf,
    /// The rest, relative to `base`.
    pattern: globset::Glob,
}

pub(crate) fn has_wildcard(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().iter().any(|byte| b"*?[{".contains(byte))
}

impl Glob {
    /// A glob that starts with `**/` or has no slash matches anywhere. Others start at `base`.
    pub(crate) fn new(written: &Path, base: &Path, caller: &Caller, origin: Origin) -> Result<Self> {
        expand::check(written)?;
        let invalid = |why: &dyn std::fmt::Display| {
            Error::new(format_args!("`{}` is not a valid glob: {why}", written.display()))
                .with_fix(r"put `\` before a `[`, `{`, `*` or `?` that is part of a name")
        };
        let fixed: PathBuf = written.iter().take_while(|name| !has_wildcard(name.as_ref())).collect();
        let rest: PathBuf = written.iter().skip(fixed.iter().count()).collect();
        let rest = rest.to_str().ok_or_else(|| invalid(&"it is not UTF-8"))?;
        if rest.matches(['*', '{']).count() > MAX_WILDCARDS {
            return Err(Error::new(format_args!("a glob has more than the limit of {MAX_WILDCARDS} wildcards")));
        }
        if rest.split('/').any(|name| name == "..") {
            return Err(invalid(&"`..` after a wildcard matches nothing"));
        }
        let (base, pattern) = match fixed.as_os_str().is_empty() {
            true if !rest.contains('/') => (PathBuf::from("/"), format!("**/{rest}")),
            true if rest.starts_with("**/") => (PathBuf::from("/"), rest.to_owned()),
            true => (base.to_owned(), rest.to_owned()),
            false => (expand::absolute(&fixed, base, caller)?, rest.to_owned()),
        };
        let pattern = GlobBuilder::new(&pattern).literal_separator(true).empty_alternates(true).build();
        let pattern = pattern.map_err(|error| invalid(error.kind()))?;
        Ok(Self(Arc::new(Parsed { written: written.display().to_string(), origin, base, pattern })))
    }

    pub fn written(&self) -> &str {
        &self.0.written
    }

    pub fn origin(&self) -> &Origin {
        &self.0.origin
    }

    /// The glob in full, from `/` or from `**`.
    pub fn absolute(&self) -> String {
        match self.0.base.parent() {
            None if self.0.pattern.glob().starts_with("**/") => self.0.pattern.glob().to_owned(),
            _ => self.0.base.join(self.0.pattern.glob()).display().to_string(),
        }
    }

    /// The glob from the top of `dir`, if it applies there.
    pub(crate) fn within(&self, dir: &Path) -> Option<String> {
        let anywhere = Some(self.absolute()).filter(|glob| glob.starts_with("**/"));
        anywhere.or_else(|| {
            Some(
                Path::new("/")
                    .join(self.0.base.strip_prefix(dir).ok()?)
                    .join(self.0.pattern.glob())
                    .display()
                    .to_string(),
            )
        })
    }

    /// Whether it matches by the last name alone, so that moving a directory escapes nothing.
    pub fn is_by_name(&self) -> bool {
        self.0.base.parent().is_none() && self.0.pattern.glob().strip_prefix("**/").is_some_and(|n| !n.contains('/'))
    }

    /// The rule for a path that it matches.
    pub(crate) fn rule(&self, node: Node) -> Rule {
        Rule { glob: Some(self.clone()), ..Rule::new(Access::Deny, self.0.origin.clone(), node) }
    }
}

/// All deny globs, compiled.
#[derive(Debug, Default)]
pub(crate) struct Globs {
    all: Vec<Glob>,
    /// The globs of each resolved base.
    sets: Vec<(PathBuf, GlobSet, Vec<Glob>)>,
}

impl Globs {
    pub fn compile(all: &[Glob], resolver: &mut Resolver) -> Result<Self> {
        let mut by_base: BTreeMap<PathBuf, Vec<Glob>> = BTreeMap::new();
        for glob in all {
            by_base.entry(resolver.resolve(&glob.0.base).path).or_default().push(glob.clone());
        }
        let compile = |(base, globs): (PathBuf, Vec<Glob>)| {
            let set = GlobSet::new(globs.iter().map(|glob| &glob.0.pattern));
            let set = set.map_err(|_| Error::new("the deny globs are too large").with_fix("use fewer or simpler ones"));
            Ok((base, set?, globs))
        };
        Ok(Self { all: all.to_vec(), sets: by_base.into_iter().map(compile).collect::<Result<_>>()? })
    }

    pub fn all(&self) -> &[Glob] {
        &self.all
    }

    pub fn anchored(&self) -> impl Iterator<Item = (&Path, &str)> {
        let each = self.sets.iter().flat_map(|(real, _, globs)| globs.iter().map(move |glob| (real, &glob.0)));
        each.flat_map(|(real, glob)| {
            let written = Some(&glob.base).filter(|written| *written != real);
            written.into_iter().chain([real]).map(|base| (base.as_path(), glob.pattern.glob()))
        })
    }

    pub fn bases(&self) -> impl Iterator<Item = &Path> {
        self.sets.iter().map(|(base, ..)| base.as_path())
    }

    /// Whether any glob could match beneath `dir`.
    pub fn reach(&self, dir: &Path) -> bool {
        self.bases().any(|base| dir.starts_with(base) || base.starts_with(dir))
    }

    /// A glob that matches this very path.
    pub fn matching(&self, path: &Path) -> Option<&Glob> {
        self.sets.iter().find_map(|(base, set, globs)| {
            let base = base.as_os_str().as_encoded_bytes();
            let base = base.strip_suffix(b"/").unwrap_or(base);
            let rest = path.as_os_str().as_encoded_bytes().strip_prefix(base)?.strip_prefix(b"/")?;
            let rest = Candidate::from_bytes(rest);
            set.is_match_candidate(&rest).then(|| globs.get(*set.matches_candidate(&rest).first()?))?
        })
    }
}
