//! `jail bwrap`, which is also what the binary does when it is called as `bwrap`.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::Write;
use std::path::Path;

use jail::bwrap::{self, Ending};

/// bubblewrap's status for every failure of its own.
const FAILED: u8 = 1;

/// The words for bubblewrap, if that is how we were called. They are not clap's to parse.
///
/// Codex resolves a link called `bwrap` before it runs it, so there only the first flag tells.
pub fn words() -> Option<impl Iterator<Item = OsString>> {
    let mut words = std::env::args_os().peekable();
    let is_meant = Path::new(&words.next()?).ends_with("bwrap")
        || words.next_if(|word| word == "bwrap").is_some()
        || words.peek()?.to_str().is_some_and(bwrap::is_own_flag);
    is_meant.then_some(words)
}

pub fn main(words: impl Iterator<Item = OsString>) -> u8 {
    let done = bwrap::run(words).and_then(|ending| match ending {
        Ending::Text(text) => super::console::print(text).map(|()| 0),
        Ending::Ran(status, notice) => {
            if let Some(notice) = notice {
                say(notice);
            }
            Ok(status)
        }
    });
    done.inspect_err(|error| say(error)).unwrap_or(FAILED)
}

/// Its callers know bubblewrap's messages by this prefix.
fn say(message: impl Display) {
    let _ = std::io::stderr().write_all(format!("bwrap: {message}\n").as_bytes());
}
