//! Reads git's config files with their includes. Running git to ask would let a workspace run programs on the host.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::StatVfsMountFlags;

use super::syntax::{self, ConfigEntry};
use crate::util::small_file;

/// As deep as git follows includes.
const MAX_DEPTH: usize = 10;
const MAX_FILES: usize = 100;
/// No further file is read after this many bytes.
pub(crate) const MAX_TOTAL_LEN: usize = 4 << 20;

/// Settings in the order that git reads them.
#[derive(Debug, Default, Clone)]
pub(crate) struct GitSettings {
    /// Each with whether it applies. It does not in an include whose condition is not known to hold.
    entries: Vec<(ConfigEntry, bool)>,
    /// Every file that was read or would have been, includes too.
    pub files: Vec<PathBuf>,
    /// How much was read of them.
    pub bytes: usize,
    /// A file that may exist could not be read, perhaps because of what a jail did.
    pub is_incomplete: bool,
}

/// What the condition of an `includeIf` can ask about.
pub(crate) struct IncludeContext<'a> {
    pub git_dir: &'a Path,
    pub home: &'a Path,
    /// The config with the remotes. With none, only `gitdir:` conditions can hold.
    pub local_config: Option<PathBuf>,
}

impl GitSettings {
    pub fn read(files: impl IntoIterator<Item = PathBuf>, git_dir: &Path, home: &Path) -> Self {
        Self::read_in(files, &IncludeContext { git_dir, home, local_config: None })
    }

    pub fn read_in(files: impl IntoIterator<Item = PathBuf>, context: &IncludeContext) -> Self {
        let mut settings = Self::default();
        for file in files {
            settings.include(file, true, 0, context);
        }
        settings
    }

    /// The value that git would use for a key with no subsection.
    pub fn last(&self, section: &str, name: &str) -> Option<&[u8]> {
        let is_it = |entry: &ConfigEntry| entry.is(section, name) && entry.subsection.is_none();
        self.entries.iter().rfind(|(entry, applies)| *applies && is_it(entry)).map(|(entry, _)| entry.bytes())
    }

    /// Every entry, under any condition.
    pub fn all(&self) -> impl Iterator<Item = &ConfigEntry> {
        self.entries.iter().map(|(entry, _)| entry)
    }

    fn include(&mut self, file: PathBuf, applies: bool, depth: usize, context: &IncludeContext) {
        if depth > MAX_DEPTH || self.files.len() >= MAX_FILES || self.bytes > MAX_TOTAL_LEN {
            return;
        }
        let text = small_file::read_if_present(&file);
        self.is_incomplete |= text.as_ref().is_err_and(|error| !is_inaccessible_to_jail(&file, error));
        let text = text.ok().flatten().unwrap_or_default();
        let dir = file.parent().unwrap_or(&file).to_owned();
        self.files.push(file);
        self.bytes += text.len();
        for entry in syntax::parse(&text).entries {
            let holds = match &entry.subsection {
                None if entry.is("include", "path") => true,
                Some(condition) if entry.is("includeif", "path") => context.holds(condition, &dir),
                _ => {
                    self.entries.push((entry, applies));
                    continue;
                }
            };
            self.include(path(entry.bytes(), &dir, context.home), applies && holds, depth + 1, context);
        }
    }
}

/// A path as git reads one.
pub(crate) fn path(value: &[u8], base: &Path, home: &Path) -> PathBuf {
    match value.strip_prefix(b"~/") {
        Some(rest) => home.join(OsStr::from_bytes(rest)),
        None => base.join(OsStr::from_bytes(value)),
    }
}

impl IncludeContext<'_> {
    /// For a condition in a file that lies in `dir`.
    fn holds(&self, condition: &[u8], dir: &Path) -> bool {
        let condition = String::from_utf8_lossy(condition);
        let Some((kind, pattern)) = condition.split_once(':') else { return false };
        let beneath = if pattern.ends_with('/') { "**" } else { "" };
        match (kind, &self.local_config) {
            ("gitdir" | "gitdir/i", _) => {
                let start = match pattern.strip_prefix("./") {
                    Some(rest) => dir.join(rest),
                    None => path(pattern.as_bytes(), Path::new("**"), self.home),
                };
                matcher(&format!("{}{beneath}", start.display()), kind != "gitdir")(self.git_dir.as_os_str().as_bytes())
            }
            ("onbranch", Some(_)) => {
                let head = small_file::read_text(&self.git_dir.join("HEAD")).unwrap_or_default();
                let branch = head.trim_end().strip_prefix("ref: refs/heads/");
                branch.is_some_and(|branch| matcher(&format!("{pattern}{beneath}"), false)(branch.as_bytes()))
            }
            ("hasconfig", Some(config)) => {
                let Some(pattern) = pattern.strip_prefix("remote.*.url:") else { return false };
                let local = GitSettings::read([config.clone()], self.git_dir, self.home);
                local
                    .all()
                    .filter(|entry| entry.is("remote", "url"))
                    .map(ConfigEntry::bytes)
                    .any(matcher(pattern, false))
            }
            _ => false,
        }
    }
}

fn matcher(pattern: &str, ignores_case: bool) -> impl Fn(&[u8]) -> bool + use<> {
    let glob = globset::GlobBuilder::new(pattern).literal_separator(true).case_insensitive(ignores_case).build();
    let set = glob.and_then(|glob| globset::GlobSet::new([glob]));
    move |text| set.as_ref().is_ok_and(|set| set.is_match_candidate(&globset::Candidate::from_bytes(text)))
}

/// Whether `error` means that `path` is denied or is another user's. Then no jail has closed it to hide
/// what it says, and none can open it up.
pub(super) fn is_inaccessible_to_jail(path: &Path, error: &std::io::Error) -> bool {
    let is_fixed = |closed: &Path, stat: rustix::fs::Stat| {
        let is_read_only =
            rustix::fs::statvfs(closed).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::RDONLY));
        is_read_only || stat.st_uid != rustix::process::geteuid().as_raw()
    };
    let closed = path.ancestors().find_map(|name| Some((name, rustix::fs::stat(name).ok()?)));
    error.kind() == std::io::ErrorKind::PermissionDenied && closed.is_some_and(|(name, stat)| is_fixed(name, stat))
}
