//! The logins that pip and uv find for their indexes: in an address, or in `~/.netrc`.

use percent_encoding::percent_decode_str;

use super::reader::{SettingsReader, basic};

pub(super) fn add_logins(reader: &mut SettingsReader) {
    if reader.addresses.is_empty() {
        return;
    }
    let file = reader.caller.path("NETRC").unwrap_or_else(|| reader.caller.home.join(".netrc"));
    let netrc = reader.credentials_file(&file).unwrap_or_default();
    for url in reader.addresses.clone() {
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let written = Some((decode(url.username()), decode(url.password().unwrap_or_default())));
        let login = match url.password() {
            Some(_) => written,
            // A user alone is a token.
            None => {
                login_for(&netrc, url.host_str().unwrap_or_default()).or(written.filter(|(user, _)| !user.is_empty()))
            }
        };
        if let Some((user, password)) = login {
            reader.add_login(&url, &basic(&user, &password));
        }
    }
}

/// The `default` entry is left out: it is not meant for an index.
fn login_for(netrc: &str, host: &str) -> Option<(String, String)> {
    let lines = netrc.lines().filter(|line| !line.trim_start().starts_with('#'));
    let mut words = lines.flat_map(words);
    let (mut is_its_entry, mut user, mut password) = (false, None, None);
    while let Some(word) = words.next() {
        match word.as_str() {
            "machine" | "default" if is_its_entry => break,
            "machine" => is_its_entry = words.next()?.eq_ignore_ascii_case(host),
            "login" => user = words.next().filter(|_| is_its_entry),
            "password" => password = words.next().filter(|_| is_its_entry),
            "account" => drop(words.next()),
            _ => {}
        }
    }
    Some((user.unwrap_or_default(), password?))
}

/// A word may be in double quotes, and a backslash escapes the next character.
fn words(line: &str) -> Vec<String> {
    let (mut words, mut word, mut is_quoted, mut characters) = (Vec::new(), String::new(), false, line.chars());
    while let Some(c) = characters.next() {
        match c {
            '\\' => word.extend(characters.next()),
            '"' if is_quoted || word.is_empty() => is_quoted = !is_quoted,
            c if c.is_whitespace() && !is_quoted => words.push(std::mem::take(&mut word)),
            c => word.push(c),
        }
    }
    words.push(word);
    words.retain(|word| !word.is_empty());
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_gets_only_its_own_entry() {
        let netrc = "# machine b.test\r\nmachine a.test login one password machine\r\n\
                     machine B.test\n\tlogin two\n\tpassword \"p w\\\"d\"\nmachine c.test login three\n\
                     default login any password all";
        let login = |host| login_for(netrc, host).map(|(user, password)| format!("{user}:{password}"));
        assert_eq!(login("a.test").as_deref(), Some("one:machine"));
        assert_eq!(login("b.test").as_deref(), Some("two:p w\"d"));
        assert_eq!((login("c.test"), login("d.test")), (None, None));
    }
}
