//! Deny globs. They compile to automata, so matching takes linear time whatever the pattern.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use globset::{Candidate, GlobBuilder, GlobSet};
use serde::{Deserialize, Serialize};

use super::origin::{Layer, Origin, OriginKind};
use super::raw_path::{self, RawPath};
use super::symlinks::Resolver;
use crate::error::{Error, Result};

/// The most `{…}` and `*` in one glob. It bounds the size of its automaton.
const MAX_WILDCARDS: usize = 64;

/// A deny glob.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Glob(Arc<GlobParts>);

#[derive(Debug, Serialize, Deserialize)]
struct GlobParts {
    written: String,
    origin: Origin,
    /// The directories before the first wildcard; `/` if it matches anywhere.
    #[serde(with = "raw_path")]
    base: PathBuf,
    /// The rest, relative to `base`.
    pattern: String,
}

pub(crate) fn has_wildcard(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().iter().any(|byte| b"*?[{".contains(byte))
}

fn parse(pattern: &str) -> Result<globset::Glob, globset::Error> {
    GlobBuilder::new(pattern).literal_separator(true).empty_alternates(true).build()
}

impl Glob {
    /// A glob that starts with `**/` or has no slash matches anywhere. Others start at the
    /// directories before their first wildcard, which `absolute` expands.
    pub(crate) fn new(written: &Path, origin: Origin, absolute: impl Fn(&Path) -> Result<PathBuf>) -> Result<Self> {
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
            true => (absolute(".".as_ref())?, rest.to_owned()),
            false => (absolute(&fixed)?, rest.to_owned()),
        };
        parse(&pattern).map_err(|error| invalid(error.kind()))?;
        Ok(Self(Arc::new(GlobParts { written: written.display().to_string(), origin, base, pattern })))
    }

    /// The glob that matches `path`, and all beneath it.
    pub(crate) fn literal(written: &Path, path: &Path, origin: Origin) -> Result<Self> {
        let (Some(base), Some(name)) = (path.parent(), path.file_name().and_then(|name| name.to_str())) else {
            return Err(Error::new(format_args!("`{}` does not end in a name in UTF-8", written.display())));
        };
        let pattern = format!("{}{{,/**}}", globset::escape(name).replace('\\', r"\\"));
        Ok(Self(Arc::new(GlobParts { written: written.display().to_string(), origin, base: base.into(), pattern })))
    }

    pub(crate) fn base(&self) -> &Path {
        &self.0.base
    }

    /// Whether this exception holds against `deny`. That of a built-in profile does only against its like.
    fn lifts(&self, deny: &Self) -> bool {
        let (own, other) = (self.origin(), deny.origin());
        match other.kind {
            _ if other.layer != Layer::Profile => false,
            OriginKind::BuiltInProfile => true,
            OriginKind::Flag | OriginKind::UserFile => own.is_user_supplied(),
            _ => false,
        }
    }

    pub fn written(&self) -> &str {
        &self.0.written
    }

    pub fn origin(&self) -> &Origin {
        &self.0.origin
    }

    /// The part from the first wildcard on.
    pub(crate) fn pattern(&self) -> &str {
        &self.0.pattern
    }

    /// The glob in full, from `/` or from `**`.
    pub fn absolute(&self) -> String {
        match self.0.base.parent() {
            None if self.0.pattern.starts_with("**/") => self.0.pattern.clone(),
            _ => self.0.base.join(&self.0.pattern).display().to_string(),
        }
    }

    /// The glob from the top of `dir`, if it applies there.
    pub(crate) fn within(&self, dir: &Path) -> Option<String> {
        let absolute = self.absolute();
        if absolute.starts_with("**/") {
            return Some(absolute);
        }
        let base = self.0.base.strip_prefix(dir).ok()?;
        Some(Path::new("/").join(base).join(&self.0.pattern).display().to_string())
    }

    /// The lines that say the same at the top of `dir`. git knows no braces, so one pair is expanded.
    pub(crate) fn for_gitignore(&self, dir: &Path) -> Vec<String> {
        let Some(glob) = self.within(dir).filter(|glob| !glob.contains('\n')) else { return Vec::new() };
        let parts = glob.split_once('{').and_then(|(before, rest)| Some((before, rest.split_once('}')?)));
        match parts {
            Some((before, (choices, after))) => {
                choices.split(',').map(|choice| [before, choice, after].concat()).collect()
            }
            None => vec![glob],
        }
    }

    /// Whether it matches by the last name alone, so that moving a directory escapes nothing.
    pub fn is_by_name(&self) -> bool {
        self.0.base.parent().is_none() && self.0.pattern.strip_prefix("**/").is_some_and(|n| !n.contains('/'))
    }
}

/// All deny globs, with their exceptions.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub(crate) struct Globs {
    globs: CompiledGlobs,
    exceptions: CompiledGlobs,
}

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
#[serde(try_from = "Vec<(RawPath, Glob)>", into = "Vec<(RawPath, Glob)>")]
struct CompiledGlobs {
    all: Vec<Glob>,
    /// The globs of each resolved base.
    sets: Vec<(PathBuf, GlobSet, Vec<Glob>)>,
}

/// Compiles each glob at the base beside it.
impl TryFrom<Vec<(RawPath, Glob)>> for CompiledGlobs {
    type Error = Error;

    fn try_from(anchored: Vec<(RawPath, Glob)>) -> Result<Self> {
        let all = anchored.iter().map(|(_, glob)| glob.clone()).collect();
        let mut by_base: BTreeMap<PathBuf, Vec<Glob>> = BTreeMap::new();
        for (RawPath(base), glob) in anchored {
            by_base.entry(base).or_default().push(glob);
        }
        let compile = |(base, globs): (PathBuf, Vec<Glob>)| {
            let patterns: Result<Vec<_>, _> = globs.iter().map(|glob| parse(&glob.0.pattern)).collect();
            let too_large = |_| Error::new("the deny globs are too large").with_fix("use fewer or simpler ones");
            Ok((base, patterns.and_then(GlobSet::new).map_err(too_large)?, globs))
        };
        Ok(Self { all, sets: by_base.into_iter().map(compile).collect::<Result<_>>()? })
    }
}

impl From<CompiledGlobs> for Vec<(RawPath, Glob)> {
    fn from(globs: CompiledGlobs) -> Self {
        let each = globs.sets.iter().flat_map(|(base, _, globs)| globs.iter().map(move |glob| (base, glob)));
        each.map(|(base, glob)| (RawPath(base.clone()), glob.clone())).collect()
    }
}

impl CompiledGlobs {
    fn new(all: &[Glob], resolver: &mut Resolver) -> Result<Self> {
        Vec::from_iter(all.iter().map(|glob| (RawPath(resolver.resolve(&glob.0.base).path), glob.clone()))).try_into()
    }

    /// The first glob that matches this very path, and that `counts`.
    fn find(&self, path: &Path, counts: impl Fn(&Glob) -> bool) -> Option<&Glob> {
        self.sets.iter().find_map(|(base, set, globs)| {
            let base = base.as_os_str().as_encoded_bytes();
            let base = base.strip_suffix(b"/").unwrap_or(base);
            let rest = path.as_os_str().as_encoded_bytes().strip_prefix(base)?.strip_prefix(b"/")?;
            let rest = Candidate::from_bytes(rest);
            if !set.is_match_candidate(&rest) {
                return None;
            }
            set.matches_candidate(&rest).into_iter().filter_map(|index| globs.get(index)).find(|glob| counts(glob))
        })
    }
}

impl Globs {
    pub fn compile(all: &[Glob], resolver: &mut Resolver) -> Result<Self> {
        Ok(Self { globs: CompiledGlobs::new(all, resolver)?, exceptions: CompiledGlobs::default() })
    }

    pub fn except(self, exceptions: &[Glob], resolver: &mut Resolver) -> Result<Self> {
        Ok(Self { exceptions: CompiledGlobs::new(exceptions, resolver)?, ..self })
    }

    /// The same globs, which also match through the links on the way to their bases.
    pub fn with_written_bases(&self) -> Result<Self> {
        let anchored = Vec::from_iter(self.anchored().map(|(base, glob)| (RawPath(base.to_owned()), glob.clone())));
        Ok(Self { globs: anchored.try_into()?, exceptions: self.exceptions.clone() })
    }

    pub fn all(&self) -> &[Glob] {
        &self.globs.all
    }

    pub fn exceptions(&self) -> &[Glob] {
        &self.exceptions.all
    }

    /// Whether moving a directory changes no match beneath it.
    pub fn are_by_name(&self) -> bool {
        self.all().iter().chain(self.exceptions()).all(Glob::is_by_name)
    }

    /// Each glob with its resolved base, and first with its base as written if that differs.
    pub fn anchored(&self) -> impl Iterator<Item = (&Path, &Glob)> {
        let each = self.globs.sets.iter().flat_map(|(real, _, globs)| globs.iter().map(move |glob| (real, glob)));
        each.flat_map(|(real, glob)| {
            let written = Some(&glob.0.base).filter(|written| *written != real);
            written.into_iter().chain([real]).map(move |base| (base.as_path(), glob))
        })
    }

    /// The directories that globs start from, but for `/`.
    pub fn named_bases(&self) -> impl Iterator<Item = &Path> {
        self.bases().filter(|base| base.parent().is_some())
    }

    fn bases(&self) -> impl Iterator<Item = &Path> {
        self.globs.sets.iter().map(|(base, ..)| base.as_path())
    }

    /// Whether any glob could match beneath `dir`.
    pub fn can_match_in(&self, dir: &Path) -> bool {
        self.bases().any(|base| dir.starts_with(base) || base.starts_with(dir))
    }

    /// The widest of `path` and the directories above it that a glob matches.
    pub fn matching_above<'a>(&'a self, path: &'a Path) -> Option<(&'a Path, &'a Glob)> {
        if self.globs.sets.is_empty() {
            return None;
        }
        path.ancestors().filter_map(|name| Some((name, self.matching(name)?))).last()
    }

    /// A glob that matches this very path, and that no exception lifts there.
    pub fn matching(&self, path: &Path) -> Option<&Glob> {
        self.globs.find(path, |glob| self.exceptions.find(path, |exception| exception.lifts(glob)).is_none())
    }
}
