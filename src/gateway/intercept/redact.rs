//! Replaces the secrets that a response echoes. No length changes, so every framing stays valid.

use std::sync::Arc;

use bytes::Bytes;
use hyper::header::{HeaderMap, HeaderValue};
use memchr::memmem::Finder;

/// A shorter one would match other text too.
pub(in crate::gateway) const MIN_SECRET_LEN: usize = 8;
/// So much of a secret's start may be sent on before the rest is known.
const MAX_RELEASED_LEN: usize = 3;

pub(super) struct Needle {
    finder: Finder<'static>,
    replacement: Vec<u8>,
}

impl Needle {
    /// The `replacement` is cut or repeated to the length of the `secret`.
    pub fn new(secret: &[u8], replacement: &[u8]) -> Option<Arc<Self>> {
        let replacement = replacement.iter().cycle().take(secret.len()).copied().collect();
        (secret.len() >= MIN_SECRET_LEN)
            .then(|| Arc::new(Self { finder: Finder::new(secret).into_owned(), replacement }))
    }

    /// The length of the longest end of `bytes` with which the secret starts.
    fn overlap(&self, bytes: &[u8]) -> usize {
        let secret = self.finder.needle();
        let end = bytes.get(bytes.len().saturating_sub(secret.len() - 1)..).unwrap_or_default();
        let mut ends = (0..end.len()).filter_map(|start| end.get(start..));
        ends.find(|end| secret.starts_with(end)).map_or(0, <[u8]>::len)
    }
}

/// Takes a stream piece by piece, and holds back what may be the start of a secret.
#[derive(Clone)]
pub(super) struct Redactor {
    needles: Vec<Arc<Needle>>,
    tail: Bytes,
    /// How much of that has been sent on already.
    released: usize,
}

impl Redactor {
    pub fn new(mut needles: Vec<Arc<Needle>>) -> Self {
        // One secret may be part of another.
        needles.sort_by_key(|needle| std::cmp::Reverse(needle.replacement.len()));
        Self { needles, tail: Bytes::new(), released: 0 }
    }

    /// Returns what can be sent on now.
    pub fn push(&mut self, piece: Bytes) -> Bytes {
        let joined = if self.tail.is_empty() { piece } else { [&self.tail[..], &piece].concat().into() };
        let all = self.redact(&joined).map_or(joined, Bytes::from);
        let tail_start = all.len() - self.needles.iter().map(|needle| needle.overlap(&all)).max().unwrap_or(0);
        let ready = all.slice(self.released.min(tail_start)..tail_start);
        (self.tail, self.released) = (all.slice(tail_start..), self.released.saturating_sub(tail_start));
        ready
    }

    pub fn can_release(&self) -> bool {
        self.tail.len() > self.released && self.tail.len() <= MAX_RELEASED_LEN
    }

    /// Returns what is held back. If the rest of a secret follows, that is still replaced.
    pub fn release(&mut self) -> Bytes {
        self.tail.slice(std::mem::replace(&mut self.released, self.tail.len())..)
    }

    /// For bytes that stand alone. `None` if they hold no secret.
    pub fn redact(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let mut redacted: Option<Vec<u8>> = None;
        for needle in &self.needles {
            for start in Vec::from_iter(needle.finder.find_iter(redacted.as_deref().unwrap_or(bytes))) {
                let range = start..start + needle.replacement.len();
                redacted.get_or_insert_with(|| bytes.to_vec()).splice(range, needle.replacement.iter().copied());
            }
        }
        redacted
    }

    pub fn redact_headers(&self, headers: &mut HeaderMap) {
        for value in headers.values_mut() {
            if let Some(redacted) = self.redact(value.as_bytes()) {
                *value = HeaderValue::from_bytes(&redacted).unwrap_or(HeaderValue::from_static(""));
            }
        }
        let holds_secret = |name: &str| {
            let mut secrets = self.needles.iter().map(|needle| needle.finder.needle());
            secrets.any(|secret| name.as_bytes().windows(secret.len()).any(|part| part.eq_ignore_ascii_case(secret)))
        };
        for name in Vec::from_iter(headers.keys().filter(|name| holds_secret(name.as_str())).cloned()) {
            headers.remove(name);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redactor() -> Redactor {
        Redactor::new(Vec::from_iter(Needle::new(b"aab-secret", b"0123456789")))
    }

    #[test]
    fn a_secret_is_replaced_wherever_two_cuts_fall() {
        let (text, expected) = (b"aaab-secretaab-secret aab-secre aab", b"a01234567890123456789 aab-secre aab");
        for first in 0..=text.len() {
            for second in first..=text.len() {
                let mut redactor = redactor();
                let pieces = [&text[..first], &text[first..second], &text[second..]];
                let mut sent: Vec<u8> = pieces.iter().flat_map(|piece| redactor.push(piece.to_vec().into())).collect();
                sent.extend(redactor.release());
                assert_eq!(sent, expected, "{first} {second}");
            }
        }
    }

    #[test]
    fn only_a_short_start_is_released_and_the_rest_is_still_replaced() {
        let mut redactor = redactor();
        assert_eq!(redactor.push("x aa".into()), "x ");
        assert!(redactor.can_release());
        assert_eq!(redactor.release(), "aa");
        assert_eq!(redactor.push("b-s".into()), "");
        assert!(!redactor.can_release());
        assert_eq!(redactor.push("ecret.".into()), "23456789.");
    }
}
