//! Which config keys are known to be harmless, and with which values.

use super::syntax::ConfigEntry;

const HARMLESS: &str = include_str!("harmless-keys.txt");

pub(super) fn is_harmless(entry: &ConfigEntry) -> bool {
    // A remote with no `url` is fetched from by its name.
    if &*entry.section == "remote" && entry.subsection.as_ref().is_some_and(|name| !is_plain_url(name)) {
        return false;
    }
    let lines = HARMLESS.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let mut lines = lines.map(|line| line.split_once(' ').unwrap_or((line, "")));
    let Some((_, values)) = lines.find(|(pattern, _)| matches(pattern, entry)) else { return false };
    let value = entry.bytes();
    match values {
        "" => true,
        "never" => false,
        "url" => is_plain_url(value),
        "word" => !value.starts_with(b"-"),
        _ => values.split('|').any(|allowed| allowed.as_bytes().eq_ignore_ascii_case(value)),
    }
}

fn matches(pattern: &str, entry: &ConfigEntry) -> bool {
    let Some((section, rest)) = pattern.split_once('.') else { return false };
    let (has_subsection, name) = rest.strip_prefix("*.").map_or((false, rest), |name| (true, name));
    section == &*entry.section && has_subsection == entry.subsection.is_some() && (name == "*" || name == entry.name)
}

/// Where an address leads, as git-fetch(1) reads it under "GIT URLS".
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Address {
    Local,
    Remote { host: String, port: u16 },
}

/// None for what git hands to a remote helper, and for what ssh could take for an option or a command.
pub(super) fn address(url: &[u8]) -> Option<Address> {
    let url = str::from_utf8(url).ok().filter(|url| !url.starts_with('-') && !url.contains(char::is_control))?;
    let Some((before, after)) = url.split_once(':').filter(|(before, _)| !before.contains('/')) else {
        return Some(Address::Local);
    };
    let (authority, usual_port) = match (before, after.strip_prefix("//")) {
        ("file", Some(_)) => return Some(Address::Local),
        ("http", Some(rest)) => (rest.split('/').next()?, 80),
        ("https", Some(rest)) => (rest.split('/').next()?, 443),
        ("ssh" | "git+ssh" | "ssh+git", Some(rest)) => (rest.split('/').next()?, 22),
        ("git", Some(rest)) => (rest.split('/').next()?, 9418),
        (_, None) if !after.starts_with(':') => (before, 22),
        _ => return None,
    };
    let is_web = before.starts_with("http") && usual_port != 22;
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-@:[]".contains(c) || is_web && "%+~=!$*".contains(c);
    if !authority.chars().all(is_plain) || authority.split('@').any(|part| part.starts_with('-')) {
        return None;
    }
    let parsed = url::Url::parse(&format!("ssh://{authority}")).ok()?;
    Some(Address::Remote { host: parsed.host_str()?.to_owned(), port: parsed.port().unwrap_or(usual_port) })
}

fn is_plain_url(url: &[u8]) -> bool {
    address(url).is_some()
}

#[cfg(test)]
mod tests {
    use super::super::syntax::parse;
    use super::*;

    fn harmless(text: &str) -> bool {
        is_harmless(&parse(text.as_bytes()).entries[0])
    }

    #[test]
    fn keys_are_judged_with_their_values() {
        for text in [
            "[user] name = A",
            "[branch \"a.b\"] merge = refs/heads/a",
            "[branch \"a\"] vscode-merge-base = origin/main",
            "[submodule \"s\"] update = rebase",
            "[core] fsmonitor = false",
        ] {
            assert!(harmless(text), "{text}");
        }
        for text in [
            "[core] fsmonitor = x",
            "[core] fsmonitor",
            "[core \"x\"] bare = true",
            "[branch \"a\"] mergeOptions = -s x",
            "[branch \"a\"] remote = ext::sh",
            "[remote \"ext::sh\"] promisor",
            "[remote \"o\"] uploadpack = x",
            "[submodule \"s\"] update = !x",
            "[include] path = x",
            "[alias] st = status",
        ] {
            assert!(!harmless(text), "{text}");
        }
    }

    #[test]
    fn addresses_have_their_host() {
        let remote = |host: &str, port| Some(Address::Remote { host: host.into(), port });
        for (url, expected) in [
            ("origin", Some(Address::Local)),
            ("../a:b", Some(Address::Local)),
            ("file:///a", Some(Address::Local)),
            ("https://me:p%40@example.org/a.git", remote("example.org", 443)),
            ("http://[::1]:8080/a", remote("[::1]", 8080)),
            ("git@example.org:a/b.git", remote("example.org", 22)),
            ("ssh://git@example.org:2222/a", remote("example.org", 2222)),
            ("ext::sh -c x", None),
            ("helper://a", None),
            ("-oProxyCommand=x:a", None),
            ("ssh://-oProxyCommand=x/a", None),
            ("ssh://`x`example.org/a", None),
            ("ssh://%2dx/a", None),
            ("https://a.example.org#@b.example.org/", None),
        ] {
            assert_eq!(address(url.as_bytes()), expected, "{url}");
        }
    }
}
