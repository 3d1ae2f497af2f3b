//! bubblewrap's command line, with its meaning, under the mandatory denies and the sites' limits.
//!
//! The words become `Options`, those and the mandatory layer become a `Spec`.
//! Unlike a policy's rules, the operations apply in the order given and may put
//! a path elsewhere, so the denies are worked out anew for each bind.
#![forbid(unsafe_code)]

mod capabilities;
mod denies;
mod diagnose;
mod flags;
mod layout;
mod options;
mod run;
mod spec;

use std::ffi::OsString;

use crate::error::Result;
pub use flags::is_own_flag;
use options::Parsed;

/// The release of bubblewrap whose behaviour this follows.
const FOLLOWS: &str = "0.12.0";

/// How a call went.
#[derive(Debug, PartialEq, Eq)]
pub enum Ending {
    /// Nothing ran: this is the answer to `--help` or `--version`.
    Text(String),
    /// The exit status, as a shell gives it, and the limit that ended the command, if one did.
    Ran(u8, Option<String>),
}

/// Does what `bwrap` does with `words`.
///
/// Unlike the rest of the library it takes the process over: the descriptors that the process was
/// started with go to the command and are closed here, and `--die-with-parent` applies to us.
pub fn run(words: impl IntoIterator<Item = OsString>) -> Result<Ending> {
    match options::parse(words.into_iter().collect())? {
        Parsed::Help => Ok(Ending::Text(flags::help())),
        Parsed::Version => Ok(Ending::Text(format!("bubblewrap {FOLLOWS} (jail {})", env!("CARGO_PKG_VERSION")))),
        Parsed::Run(options, fds) => run::run(*options, fds).map(|(status, notice)| Ending::Ran(status, notice)),
    }
}
