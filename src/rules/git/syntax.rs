//! The syntax of git's config files, as git-config(1) gives it. What git would reject is rejected,
//! since a file that we read differently from git could hide a key from us.

use std::fmt::{self, Display};
use std::iter::Peekable;
use std::sync::Arc;

/// Each entry is compared with its header, so a long one would take quadratic time.
const MAX_HEADER_LEN: usize = 4096;

/// One key and its value. The section and the name are in lower case.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct ConfigEntry {
    pub section: Arc<str>,
    pub subsection: Option<Arc<[u8]>>,
    pub name: String,
    /// A key with no `=` has none, and means true.
    pub value: Option<Vec<u8>>,
}

#[derive(Debug, Default)]
pub(crate) struct ParsedConfig {
    /// Up to the first error.
    pub entries: Vec<ConfigEntry>,
    pub is_valid: bool,
}

impl ConfigEntry {
    pub fn is(&self, section: &str, name: &str) -> bool {
        &*self.section == section && self.name == name
    }

    pub fn bytes(&self) -> &[u8] {
        self.value.as_deref().unwrap_or_default()
    }
}

/// The key.
impl Display for ConfigEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.subsection {
            Some(subsection) => write!(f, "{}.{}.{}", self.section, String::from_utf8_lossy(subsection), self.name),
            None => write!(f, "{}.{}", self.section, self.name),
        }
    }
}

pub(crate) fn parse(text: &[u8]) -> ParsedConfig {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let mut entries = Vec::new();
    let is_valid = ConfigParser { rest: text.iter().copied().peekable() }.entries(&mut entries).is_some();
    // git would end a key or a value at a NUL.
    ParsedConfig { entries, is_valid: is_valid && !text.contains(&0) }
}

struct ConfigParser<I: Iterator<Item = u8>> {
    rest: Peekable<I>,
}

impl<I: Iterator<Item = u8>> ConfigParser<I> {
    /// CR LF reads as LF, and so does the end of the text.
    fn next(&mut self) -> u8 {
        match self.rest.next() {
            Some(b'\r') => self.rest.next_if_eq(&b'\n').unwrap_or(b'\r'),
            other => other.unwrap_or(b'\n'),
        }
    }

    fn skip_line(&mut self) {
        while self.next() != b'\n' {}
    }

    fn entries(&mut self, entries: &mut Vec<ConfigEntry>) -> Option<()> {
        let mut section: Arc<str> = Arc::default();
        let mut subsection: Option<Arc<[u8]>> = None;
        while self.rest.peek().is_some() {
            match self.next() {
                b' ' | b'\t' | b'\r' | b'\n' => {}
                b'#' | b';' => self.skip_line(),
                b'[' => {
                    let header = self.header().filter(|header| header.len() <= MAX_HEADER_LEN)?;
                    let mut parts = header.splitn(2, |byte| *byte == b'.');
                    section = String::from_utf8_lossy(parts.next()?).into();
                    subsection = parts.next().map(Arc::from);
                }
                first if first.is_ascii_alphabetic() => {
                    let (name, value) = self.assignment(first)?;
                    entries.push(ConfigEntry { section: section.clone(), subsection: subsection.clone(), name, value });
                }
                _ => return None,
            }
        }
        Some(())
    }

    /// `section`, or `section.subsection`.
    fn header(&mut self) -> Option<Vec<u8>> {
        let mut header = Vec::new();
        let mut byte = self.next();
        while is_in_name(byte) || byte == b'.' {
            header.push(byte.to_ascii_lowercase());
            byte = self.next();
        }
        if byte == b']' && !header.is_empty() {
            return Some(header);
        }
        if !is_blank(byte) {
            return None;
        }
        while is_blank(byte) {
            byte = self.next();
        }
        if byte != b'"' {
            return None;
        }
        header.push(b'.');
        loop {
            let byte = match self.next() {
                b'"' => return (self.next() == b']').then_some(header),
                b'\\' => self.next(),
                byte => byte,
            };
            if byte == b'\n' {
                return None;
            }
            header.push(byte);
        }
    }

    fn assignment(&mut self, first: u8) -> Option<(String, Option<Vec<u8>>)> {
        let mut name = String::new();
        let mut byte = first;
        while is_in_name(byte) {
            name.push(byte.to_ascii_lowercase().into());
            byte = self.next();
        }
        while byte == b' ' || byte == b'\t' {
            byte = self.next();
        }
        match byte {
            b'\n' => Some((name, None)),
            b'=' => Some((name, Some(self.value()?))),
            _ => None,
        }
    }

    fn value(&mut self) -> Option<Vec<u8>> {
        let (mut value, mut is_quoted) = (Vec::new(), false);
        // The length without the space at the end.
        let mut length = 0;
        loop {
            match self.next() {
                b'\n' if is_quoted => return None,
                b'\n' => break,
                b'#' | b';' if !is_quoted => {
                    self.skip_line();
                    break;
                }
                byte if is_blank(byte) && !is_quoted => {
                    if !value.is_empty() {
                        value.push(byte);
                    }
                    continue;
                }
                b'"' => is_quoted = !is_quoted,
                b'\\' => match self.next() {
                    b'\n' => {}
                    b'n' => value.push(b'\n'),
                    b't' => value.push(b'\t'),
                    b'b' => value.push(0x08),
                    byte @ (b'\\' | b'"') => value.push(byte),
                    _ => return None,
                },
                byte => value.push(byte),
            }
            length = value.len();
        }
        value.truncate(length);
        Some(value)
    }
}

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'-'
}

fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    /// In the form of `git config --list --null`.
    fn listed(parsed: &ParsedConfig) -> String {
        let line = |entry: &ConfigEntry| match &entry.value {
            Some(value) => format!("{entry}\n{}\0", String::from_utf8_lossy(value)),
            None => format!("{entry}\0"),
        };
        parsed.entries.iter().map(line).collect()
    }

    #[test]
    fn reads_what_git_writes_and_people_type() {
        let text = "\u{feff}# note\r\n[User]\r\n\tName = \"A \\\"B\\\" # c\" D ; note\r\n[core] hooksPath=a\\\n/b\n\
                    [includeIf \"gitdir:~/My Work/\"]\npath = x\n[submodule \"a]b\"]\nactive";
        let expected = "user.name\nA \"B\" # c D\0core.hookspath\na/b\0includeif.gitdir:~/My Work/.path\nx\0submodule.a]b.active\0";
        let parsed = parse(text.as_bytes());
        assert_eq!((listed(&parsed).as_str(), parsed.is_valid), (expected, true));
    }

    const PIECES: [&str; 22] = [
        "[core]",
        "[a.B]",
        "[a \"b\"]",
        "[a \"",
        "\"]",
        "[",
        "]",
        "\n",
        "\n",
        "\nk=",
        "\r\n",
        "\r",
        "k",
        " = ",
        "v",
        " ",
        "\"",
        "\\",
        "\\\n",
        "#",
        ";",
        "\x0b",
    ];

    proptest! {
        #![proptest_config(Config { cases: 600, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]
        #[test]
        fn agrees_with_git(pieces in prop::collection::vec(prop::sample::select(&PIECES[..]), 0..9)) {
            let text = format!("[s]\nk={}", pieces.concat());
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, &text).unwrap();
            let mut git = std::process::Command::new("git");
            let git = git.args(["config", "--list", "--null", "--file"]).arg(file.path()).output().unwrap();
            let parsed = parse(text.as_bytes());
            prop_assert_eq!(parsed.is_valid, git.status.success());
            if parsed.is_valid {
                // Older versions turn the blanks inside a value into spaces.
                prop_assert_eq!(listed(&parsed).replace('\r', " "), String::from_utf8_lossy(&git.stdout).replace('\r', " "));
            }
        }
    }
}
