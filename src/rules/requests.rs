//! Rules on the methods and paths of HTTP requests.

use std::fmt::{self, Display};

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use super::{Host, HostRule};
use crate::error::{Error, Result};
use crate::util::text::escaped;

/// How many layers of percent-encoding the servers behind one host may remove between them.
const MAX_DECODINGS: usize = 4;

/// One entry of `network.rules`. A request to its host must fit this or another of them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RequestRule {
    pub host: HostRule,
    /// `None` is any.
    pub methods: Option<Vec<String>>,
    pub paths: Option<Vec<String>>,
}

impl RequestRule {
    pub(crate) fn new(host: HostRule, methods: Option<&[String]>, paths: Option<&[String]>) -> Result<Self> {
        if methods.is_some_and(<[_]>::is_empty) || paths.is_some_and(<[_]>::is_empty) {
            return Err(Error::new("no request fits an empty list").with_fix("leave the key out to allow any"));
        }
        let is_method = |word: &str| !word.is_empty() && word.bytes().all(|c| c.is_ascii_alphabetic() || c == b'-');
        if let Some(word) = methods.into_iter().flatten().find(|word| !is_method(word)) {
            return Err(Error::new(format_args!("`{word}` is not an HTTP method")).with_fix("write it like GET"));
        }
        if let Some(path) = paths.into_iter().flatten().find(|path| !path.starts_with('/') || path.contains(['?', '#']))
        {
            return Err(Error::new(format_args!("`{path}` is not a path"))
                .with_fix("start it with `/`, and leave out the host and the query"));
        }
        let methods = methods.map(|methods| methods.iter().map(|method| method.to_ascii_uppercase()).collect());
        let rule = Self { host, methods, paths: paths.map(<[_]>::to_vec) };
        rule.clone().compile().map(|_| rule)
    }

    pub(crate) fn compile(self) -> Result<RequestMatcher> {
        let Some(paths) = &self.paths else { return Ok(RequestMatcher { rule: self, globs: None }) };
        let globs = [glob_set(paths, by_segment)?, glob_set(paths, |path| merge_slashes(&decode(path)))?];
        Ok(RequestMatcher { rule: self, globs: Some(globs) })
    }
}

impl Display for RequestRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let methods = self.methods.as_ref().map_or_else(|| "*".into(), |methods| methods.join(","));
        let paths = self.paths.as_ref().map_or_else(|| "/**".into(), |paths| paths.join(" "));
        write!(f, "{methods} {} {paths}", self.host)
    }
}

fn glob_set(paths: &[String], read: impl Fn(&str) -> String) -> Result<GlobSet> {
    let mut set = GlobSetBuilder::new();
    for path in paths {
        set.add(GlobBuilder::new(&read(path)).literal_separator(true).build().map_err(Error::new)?);
    }
    set.build().map_err(Error::new)
}

pub(crate) struct RequestMatcher {
    pub rule: RequestRule,
    /// For a path read by segment, and for one that is decoded as a whole.
    globs: Option<[GlobSet; 2]>,
}

impl RequestMatcher {
    fn allows(&self, method: &str, path: &RequestPath) -> bool {
        let has_method = self.rule.methods.as_ref().is_none_or(|methods| methods.iter().any(|own| own == method));
        let has_path = self.globs.as_ref().is_none_or(|[by_segment, whole]| {
            by_segment.is_match(&path.by_segment) && path.decoded.iter().all(|reading| whole.is_match(reading))
        });
        has_method && has_path
    }
}

/// Returns the path if a request fits one of its host's `rules`, and else why it is refused.
pub(crate) fn check_request(rules: &[&RequestMatcher], method: &str, path: &str) -> Result<RequestPath, String> {
    let shown = |path: &str| escaped(format!("{method} {path}").as_ref());
    let path = RequestPath::parse(path).ok_or_else(|| format!("the path of {} is ambiguous", shown(path)))?;
    if rules.iter().any(|rule| rule.allows(method, &path)) {
        return Ok(path);
    }
    let named: Vec<String> = rules.iter().map(|each| format!("{} ({})", each.rule, each.rule.host.origin)).collect();
    Err(format!("{} fits none of the host's rules: {}", shown(&path.normalized), named.join("; ")))
}

/// A request's path, in each way that a server may read it.
#[derive(Debug)]
pub(crate) struct RequestPath {
    /// What to send. It has no `.` or `..`.
    pub normalized: String,
    /// Decoded, but for `%2F`.
    by_segment: String,
    /// Decoded once and more often, whole and up to what may start a parameter or a query.
    decoded: Vec<String>,
}

impl RequestPath {
    /// `None` if servers could disagree on whether it leaves a directory.
    pub fn parse(path: &str) -> Option<Self> {
        let url = url::Url::parse(&format!("http://host/{}", path.strip_prefix('/')?)).ok()?;
        let (mut text, mut decoded) = (decode(url.path()), Vec::new());
        for _ in 0..MAX_DECODINGS {
            let reading = merge_slashes(&text);
            if reading.contains(char::is_control) || reading.split('/').any(is_dots) {
                return None;
            }
            decoded.extend(reading.split_once([';', '?', '#']).map(|(start, _)| start.to_owned()));
            decoded.push(reading);
            let again = decode(&text);
            if again == text {
                return Some(Self { normalized: url.path().into(), by_segment: by_segment(url.path()), decoded });
            }
            text = again;
        }
        None
    }

    pub fn readings(&self) -> impl Iterator<Item = &str> {
        self.decoded.iter().map(String::as_str)
    }
}

/// Some servers drop a segment's parameters, its spaces, or what is not UTF-8.
fn is_dots(segment: &str) -> bool {
    let name = segment.split([';', '?', '#']).next().unwrap_or_default();
    name.contains(['.', '\u{fffd}']) && name.chars().all(|c| matches!(c, '.' | ' ' | '\u{fffd}'))
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn by_segment(path: &str) -> String {
    path.split('/').map(|segment| decode(segment).replace('/', "%2F")).collect::<Vec<_>>().join("/")
}

fn merge_slashes(path: &str) -> String {
    let mut merged = String::new();
    for c in path.chars().map(|c| if c == '\\' { '/' } else { c }) {
        if c != '/' || !merged.ends_with('/') {
            merged.push(c);
        }
    }
    merged
}

/// The hosts whose requests the gateway reads.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Intercepted {
    pub with_rules: Vec<HostRule>,
    pub with_secrets: Vec<HostRule>,
}

impl Intercepted {
    pub fn has_rules(&self, host: &Host, port: u16) -> bool {
        self.with_rules.iter().any(|entry| entry.restricts(host, port))
    }

    pub fn contains(&self, host: &Host, port: u16) -> bool {
        self.has_rules(host, port) || self.with_secrets.iter().any(|entry| entry.opens(host, port))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::Origin;

    fn allows(glob: &str, path: &str) -> bool {
        let host = HostRule::parse("example.org", &Origin::flag("test")).unwrap();
        let matcher = RequestRule::new(host, None, Some(&[glob.into()])).unwrap().compile().unwrap();
        RequestPath::parse(path).is_some_and(|path| matcher.allows("GET", &path))
    }

    #[test]
    fn a_path_fits_in_any_encoding() {
        for (glob, path) in [
            ("/a/**", "/a/b/c"),
            ("/a/**", "/%61/b"),
            ("/a/**", "/x/../a/./b"),
            ("/a/**", "/a/@scope%2fname"),
            ("/a/**", "/a/100%25;v=1"),
            ("/a/**", "/a/.well-known/a..b"),
            ("/p/acme%2Fapp/*", "/p/acme%2fapp/issues"),
            ("/a b/é", "/a%20b/%C3%A9"),
            ("/**/git-upload-pack", "/acme/app.git/git-upload-pack"),
        ] {
            assert!(allows(glob, path), "{glob} {path}");
        }
    }

    #[test]
    fn no_reading_of_a_path_leaves_the_rule() {
        for (glob, paths) in [
            ("/a/**", r"/a/../b /a/%2e%2e/b /a/.%2E/b /a/..%2fb /a/%252e%252e/b /a/..;/b /a/..\b /a/..%5cb /ab/c"),
            ("/a/**", "/a/..%20/b /a/%c0%ae%c0%ae/b /a/x%00 /a%2fb /A/b a/b * /a/%25252525252e"),
            ("/a/*", "/a/b/c /a/b%2Fc /a/b%252Fc"),
            ("/a/*/c", "/a//c"),
            ("/**/pull", "/x/push;/pull /x/push%3F/pull /x/push%23/pull"),
        ] {
            for path in paths.split(' ') {
                assert!(!allows(glob, path), "{glob} {path}");
            }
        }
    }
}
