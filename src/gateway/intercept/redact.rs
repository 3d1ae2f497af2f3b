//! Replaces the secrets that a response echoes. No length changes, so every framing stays valid.

use std::sync::Arc;

use bytes::Bytes;
use hyper::header::{HeaderMap, HeaderValue};
use memchr::memmem::Finder;

/// A shorter one would match other text too.
pub(in crate::gateway) const MIN_SECRET_LEN: usize = 8;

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

    fn secret(&self) -> &[u8] {
        self.finder.needle()
    }

    /// Whether `bytes` end in the first half of the secret, or more of it.
    fn is_half_matched(&self, bytes: &[u8]) -> bool {
        let mut ends = (0..bytes.len()).filter_map(|start| bytes.get(start..));
        ends.any(|end| end.len() >= self.secret().len() / 2 && self.secret().starts_with(end))
    }
}

/// The characters of base64, in both alphabets, and so of nearly all tokens.
fn is_token_character(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+-./=_~".contains(byte)
}

/// Takes a stream piece by piece, and holds back each piece's last word.
///
/// It must not hold back only what a secret starts with. The jail sees where pieces end, and would have a server
/// echo its guesses, one character after another.
#[derive(Clone)]
pub(super) struct Redactor {
    needles: Vec<Arc<Needle>>,
    is_in_word: fn(&u8) -> bool,
    /// The stream's end as it came, and with the replacements so far.
    tail: Bytes,
    redacted_tail: Bytes,
    /// How much of that has been sent on already.
    released: usize,
}

impl Redactor {
    pub fn new(mut needles: Vec<Arc<Needle>>) -> Self {
        // One may be part of another, whose replacement then counts.
        needles.sort_by_key(|needle| needle.secret().len());
        let are_tokens = needles.iter().all(|needle| needle.secret().iter().all(is_token_character));
        let is_in_word: fn(&u8) -> bool = if are_tokens { is_token_character } else { |byte| !byte.is_ascii_control() };
        Self { needles, is_in_word, tail: Bytes::new(), redacted_tail: Bytes::new(), released: 0 }
    }

    /// Returns what can be sent on now.
    pub fn push(&mut self, piece: Bytes) -> Bytes {
        let join = |tail: &Bytes| if tail.is_empty() { piece.clone() } else { [&tail[..], &piece].concat().into() };
        let raw = join(&self.tail);
        let earlier = if self.redacted_tail == self.tail { raw.clone() } else { join(&self.redacted_tail) };
        let redacted = self.replace_in(&raw, &earlier).map_or(earlier, Bytes::from);
        let most = self.needles.last().map_or(0, |longest| longest.secret().len() - 1);
        let tail_start = raw.len() - raw.iter().rev().take(most).take_while(|byte| (self.is_in_word)(byte)).count();
        let ready = redacted.slice(self.released.min(tail_start)..tail_start);
        (self.tail, self.redacted_tail) = (raw.slice(tail_start..), redacted.slice(tail_start..));
        self.released = self.released.saturating_sub(tail_start);
        ready
    }

    pub fn holds_back(&self) -> bool {
        self.tail.len() > self.released
    }

    /// Whether what is held back may go on when the stream pauses. Half of a secret is too much to guess.
    pub fn can_release(&self) -> bool {
        !self.needles.iter().any(|needle| needle.is_half_matched(&self.redacted_tail))
    }

    /// Returns what is held back. If the rest of a secret follows, that is still replaced.
    pub fn release(&mut self) -> Bytes {
        self.redacted_tail.slice(std::mem::replace(&mut self.released, self.tail.len())..)
    }

    /// For bytes that stand alone. `None` if they hold no secret.
    pub fn redact(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        self.replace_in(bytes, bytes)
    }

    /// A copy of `text`, with a replacement wherever `raw` has a secret. `None` if that has none.
    fn replace_in(&self, raw: &[u8], text: &[u8]) -> Option<Vec<u8>> {
        let mut redacted: Option<Vec<u8>> = None;
        for needle in &self.needles {
            for start in needle.finder.find_iter(raw) {
                let range = start..start + needle.replacement.len();
                redacted.get_or_insert_with(|| text.to_vec()).splice(range, needle.replacement.iter().copied());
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
            let mut secrets = self.needles.iter().map(|needle| needle.secret());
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
    fn what_is_held_back_says_nothing_of_a_guess() {
        for guess in ["aab-", "aabX", "XXXX"] {
            let mut redactor = redactor();
            assert_eq!(redactor.push(format!("x {guess}").into()), "x ");
            assert!(redactor.can_release());
        }
        assert_eq!(redactor().push("data: a\n".into()), "data: a\n");
    }

    #[test]
    fn half_a_secret_is_never_released_and_the_rest_is_still_replaced() {
        let mut redactor = redactor();
        assert_eq!(redactor.push("x aa".into()), "x ");
        assert_eq!(redactor.release(), "aa");
        assert_eq!(redactor.push("b-s".into()), "");
        assert!(!redactor.can_release());
        assert_eq!(redactor.push("ecret!".into()), "23456789!");
    }
}
