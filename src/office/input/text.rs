//! Turns the bytes of a CSV, text or HTML file into text.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};

use crate::office::error::{Code, ConvertError, Result};

const ENCODING_HINT: &str = "name its encoding, such as gbk, big5, shift_jis, windows-1252 or utf-16le, \
    with --encoding or the argument `encoding`";

pub(super) fn encoding(name: &str) -> Result<&'static Encoding> {
    Encoding::for_label_no_replacement(name.as_bytes())
        .ok_or_else(|| Code::Encoding.because(format_args!("there is no encoding `{name}`")).with_fix(ENCODING_HINT))
}

/// As its byte-order mark says, else in `encoding`, else in UTF-8.
pub(super) fn decode<'a>(bytes: &'a [u8], encoding: Option<&'static Encoding>) -> Result<Cow<'a, str>> {
    let (text, used, malformed) = encoding.unwrap_or(UTF_8).decode(bytes);
    if malformed || text.contains('\0') {
        return Err(Code::Encoding.because(format_args!("it is not text in {}", used.name())).with_fix(ENCODING_HINT));
    }
    if text.trim().is_empty() { Err(empty()) } else { Ok(text) }
}

pub(super) fn empty() -> ConvertError {
    Code::Empty.because("the file is empty").with_fix("check the step that wrote it")
}

/// The encoding that a page names in a `<meta>`.
pub(super) fn declared_in_html(bytes: &[u8]) -> Option<&'static Encoding> {
    let start = prefix(bytes);
    let mut tags = start.split("<meta").skip(1).filter_map(|rest| rest.split('>').next());
    let value = tags.find_map(|tag| tag.split_once("charset="))?.1.trim_start_matches(['"', '\'', ' ']);
    let label = value.split(['"', '\'', ' ', ';', '/']).next()?;
    Encoding::for_label_no_replacement(label.as_bytes()).map(Encoding::output_encoding)
}

pub(super) fn is_html(bytes: &[u8]) -> bool {
    let start = prefix(bytes);
    start.trim_start_matches('\u{feff}').trim_start().starts_with('<')
        && ["<html", "<table"].iter().any(|tag| start.contains(tag))
        && !start.contains("<workbook")
}

fn prefix(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(4096)]).to_ascii_lowercase()
}
