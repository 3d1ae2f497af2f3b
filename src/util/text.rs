//! A jail's bytes as text for a log or a listing.

use std::ffi::OsStr;

/// In characters.
const MAX_LEN: usize = 512;

/// Any bytes as printable text, cut at the limit. A byte that is not UTF-8 becomes `\xNN`.
pub(crate) fn escaped(bytes: &OsStr) -> String {
    let mut text = String::new();
    for chunk in bytes.as_encoded_bytes().utf8_chunks() {
        for c in chunk.valid().chars() {
            // JSON leaves these as they are, and some readers end a line at them.
            if matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}') {
                text.extend(c.escape_unicode())
            } else {
                text.push(c)
            }
        }
        text.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    match text.chars().nth(MAX_LEN) {
        Some(_) => text.chars().take(MAX_LEN - 1).chain(['…']).collect(),
        None => text,
    }
}

/// Whether `text` holds an address with a user or a password.
pub(crate) fn has_login(text: &str) -> bool {
    text.split("://").skip(1).any(|rest| rest.split('/').next().is_some_and(|host| host.contains('@')))
}

/// `text` with no user or password in its addresses.
pub(crate) fn without_logins(text: &str) -> String {
    let strip = |rest: &str| {
        let host_end = rest.find(['/', ' ', '\n']).unwrap_or(rest.len());
        let login_end = rest.get(..host_end).and_then(|host| host.rfind('@')).map_or(0, |at| at + 1);
        rest.get(login_end..).unwrap_or_default().to_owned()
    };
    let mut parts = text.split("://");
    parts.next().map(str::to_owned).into_iter().chain(parts.map(strip)).collect::<Vec<_>>().join("://")
}

/// Any bytes as text that a person decides on: whole, with nothing invisible, and different for different bytes.
pub(crate) fn unambiguous(bytes: &OsStr) -> String {
    let mut text = String::new();
    for chunk in bytes.as_encoded_bytes().utf8_chunks() {
        for c in chunk.valid().chars() {
            if matches!(c, '\'' | '"') { text.push(c) } else { text.extend(c.escape_debug()) }
        }
        text.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    text
}

/// `None` if `text` does not hold `old`.
pub(crate) fn replace(text: &[u8], old: &str, new: &str) -> Option<Vec<u8>> {
    let (mut replaced, mut end) = (Vec::new(), 0);
    for start in memchr::memmem::find_iter(text, old) {
        replaced.extend([text.get(end..start)?, new.as_bytes()].concat());
        end = start + old.len();
    }
    (end > 0).then(|| [&replaced, text.get(end..).unwrap_or_default()].concat())
}
