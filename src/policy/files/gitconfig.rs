//! Reads git's configuration files. Running git to ask would let a workspace steer the host.

use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::policy::Caller;

/// As deep as git follows includes.
const DEEPEST: usize = 10;
const MOST_FILES: usize = 100;
const MOST_BYTES: u64 = 1 << 20;
/// No further file is read after this many bytes.
pub(super) const MOST_IN_ALL: usize = 4 << 20;

/// Settings in the order that git reads them. A key is `section.name` or `section.sub.name`.
#[derive(Debug, Default)]
pub(super) struct Settings {
    values: Vec<Setting>,
    /// Every file that was read or would have been, includes too.
    pub files: Vec<PathBuf>,
    /// How much was read of them.
    pub bytes: usize,
}

#[derive(Debug)]
struct Setting {
    key: String,
    value: String,
    /// False in an include whose condition is not known to hold.
    applies: bool,
}

impl Settings {
    /// The system's and the user's settings, as they apply in `workspace`.
    pub fn global(caller: &Caller, workspace: &Path) -> Self {
        let user = match caller.path("GIT_CONFIG_GLOBAL") {
            Some(file) => vec![file],
            None => vec![caller.dir("XDG_CONFIG_HOME", ".config").join("git/config"), caller.home.join(".gitconfig")],
        };
        let system = caller.path("GIT_CONFIG_SYSTEM").unwrap_or_else(|| "/etc/gitconfig".into());
        Self::read([system].into_iter().chain(user), &workspace.join(".git"), caller)
    }

    pub fn read(files: impl IntoIterator<Item = PathBuf>, git_dir: &Path, caller: &Caller) -> Self {
        let mut settings = Self::default();
        for file in files {
            settings.include(file, true, 0, git_dir, caller);
        }
        settings
    }

    /// The value that git would use.
    pub fn last(&self, key: &str) -> Option<&str> {
        self.values.iter().rfind(|setting| setting.applies && setting.key == key).map(|setting| &*setting.value)
    }

    /// Every value of `name` in `section`, in any subsection and under any condition.
    pub fn all(&self, section: &str, name: &str) -> impl Iterator<Item = &str> {
        let fits = move |key: &str| key.split('.').next() == Some(section) && key.rsplit('.').next() == Some(name);
        self.values.iter().filter(move |setting| fits(&setting.key)).map(|setting| &*setting.value)
    }

    /// The subsection of every setting in `section` that has one.
    pub fn subsections(&self, section: &str) -> impl Iterator<Item = &str> {
        let keys = self.values.iter().filter_map(move |setting| setting.key.strip_prefix(section)?.strip_prefix('.'));
        keys.filter_map(|key| Some(key.rsplit_once('.')?.0))
    }

    fn include(&mut self, file: PathBuf, applies: bool, depth: usize, git_dir: &Path, caller: &Caller) {
        if depth > DEEPEST || self.files.len() >= MOST_FILES || self.bytes > MOST_IN_ALL {
            return;
        }
        let text = read_small(&file).unwrap_or_default();
        let dir = file.parent().unwrap_or(&file).to_owned();
        self.files.push(file);
        self.bytes += text.len();
        for (key, value) in parse(&text) {
            let condition = key.strip_prefix("includeif.").and_then(|rest| rest.strip_suffix(".path"));
            if key == "include.path" || condition.is_some() {
                let holds = condition.is_none_or(|condition| holds(condition, &dir, git_dir, caller));
                self.include(path(&value, &dir, caller), applies && holds, depth + 1, git_dir, caller);
            } else {
                self.values.push(Setting { key, value, applies });
            }
        }
    }
}

/// A path as git reads one.
pub(super) fn path(value: &str, base: &Path, caller: &Caller) -> PathBuf {
    value.strip_prefix("~/").map_or_else(|| base.join(value), |rest| caller.home.join(rest))
}

/// Whether an `includeIf` condition is a `gitdir:` that matches.
fn holds(condition: &str, dir: &Path, git_dir: &Path, caller: &Caller) -> bool {
    let Some((kind @ ("gitdir" | "gitdir/i"), pattern)) = condition.split_once(':') else {
        return false;
    };
    let start = match pattern.strip_prefix("./") {
        Some(rest) => dir.join(rest),
        None => path(pattern, Path::new("**"), caller),
    };
    let pattern = format!("{}{}", start.display(), if pattern.ends_with('/') { "**" } else { "" });
    let glob = globset::GlobBuilder::new(&pattern).literal_separator(true).case_insensitive(kind != "gitdir").build();
    glob.and_then(|glob| globset::GlobSet::new([glob])).is_ok_and(|set| set.is_match(git_dir))
}

/// The start of a regular file. A workspace may hold a FIFO or a link to a device by any name.
pub(super) fn read_small(path: &Path) -> Option<String> {
    path.metadata().ok().filter(std::fs::Metadata::is_file)?;
    let file = std::fs::File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path).ok()?;
    let mut bytes = Vec::with_capacity(1024);
    file.take(MOST_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

pub(crate) fn parse(text: &str) -> Vec<(String, String)> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let mut chars = text.chars().peekable();
    let (mut section, mut settings) = (String::new(), Vec::new());
    while let Some(first) = chars.next() {
        if first == '[' {
            let header = value(&mut chars, ']');
            let (name, sub) = header.split_at(header.find([' ', '\t']).unwrap_or(header.len()));
            section = [&name.to_lowercase(), sub.trim_start()].join(".").trim_end_matches('.').to_owned();
        } else if first.is_ascii_alphabetic() {
            let rest = std::iter::from_fn(|| chars.next_if(|c| c.is_ascii_alphanumeric() || *c == '-'));
            let name: String = [first].into_iter().chain(rest).collect();
            while chars.next_if(|c| " \t=".contains(*c)).is_some() {}
            settings.push((format!("{section}.{}", name.to_lowercase()), value(&mut chars, '\n')));
        } else if !first.is_whitespace() {
            chars.find(|c| *c == '\n');
        }
    }
    settings
}

/// Reads up to `end`, through quotes, escapes and comments, and drops trailing space.
fn value(chars: &mut impl Iterator<Item = char>, end: char) -> String {
    let (mut text, mut kept, mut quoted) = (String::new(), 0, false);
    while let Some(c) = chars.next() {
        match c {
            '\n' => break,
            _ if c == end && !quoted => break,
            '#' | ';' if !quoted => {
                chars.find(|c| *c == '\n');
                break;
            }
            '"' => quoted = !quoted,
            '\\' => match chars.next() {
                Some('\n') | None => {}
                Some('n') => text.push('\n'),
                Some('t') => text.push('\t'),
                Some(other) => text.push(other),
            },
            _ => text.push(c),
        }
        if quoted || !c.is_whitespace() {
            kept = text.len();
        }
    }
    text.truncate(kept);
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn reads_what_git_writes_and_people_type() {
        let text = "\u{feff}# note\r\n[User]\r\n\tName = \"A \\\"B\\\" # c\" D ; note\r\n[core] hooksPath=a\\\n/b\n\
                    [includeIf \"gitdir:~/My Work/\"]\npath = x\n[submodule \"a]b\"]\nactive\n";
        let expected = [
            ("user.name", "A \"B\" # c D"),
            ("core.hookspath", "a/b"),
            ("includeif.gitdir:~/My Work/.path", "x"),
            ("submodule.a]b.active", ""),
        ];
        assert_eq!(super::parse(text), expected.map(|(key, value)| (key.to_owned(), value.to_owned())));
    }
}
