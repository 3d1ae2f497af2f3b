//! What a caller asks for: the POLICY flags of the command line.

use std::ffi::OsString;
use std::path::PathBuf;

use super::format::{Limits, PublishedPort};
use crate::rules::UnixSockets;

/// The profiles, site files and flags that a [`Policy`](crate::Policy) is merged from.
///
/// Relative paths start at the current directory.
#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Policy", about = None, long_about = None)]
pub struct Request {
    /// A profile, merged in order over `command`
    #[arg(long = "profile", value_name = "NAME|FILE")]
    pub profiles: Vec<PathBuf>,
    /// Merges the user's `default` profile and the workspace's saved flags first.
    #[arg(long = "no-saved", action = clap::ArgAction::SetFalse)]
    #[arg(help = "Leave out your `default` profile, and what `jail save` has stored")]
    pub saved: bool,
    /// A site file, added to the mandatory layer
    #[arg(long = "site", value_name = "FILE")]
    pub sites: Vec<PathBuf>,
    /// The directory to work in, writable [default: the current one]
    #[arg(long, value_name = "DIR")]
    pub workspace: Option<PathBuf>,
    /// Show a path read-only
    #[arg(long, value_name = "PATH")]
    pub read: Vec<PathBuf>,
    /// Show a path writable
    #[arg(long, value_name = "PATH")]
    pub write: Vec<PathBuf>,
    /// Keep a path readable, and never created, changed, moved or removed
    #[arg(long, value_name = "PATH")]
    pub protect: Vec<PathBuf>,
    /// Refuse a path, or every path that a glob matches
    #[arg(long, value_name = "PATH|GLOB")]
    pub deny: Vec<PathBuf>,
    /// Keep the profiles' deny globs off a path, or off every path that a glob matches
    #[arg(long, value_name = "PATH|GLOB")]
    pub except: Vec<PathBuf>,
    /// As --deny, but the file reads as an empty one
    #[arg(long, value_name = "PATH|GLOB")]
    pub empty: Vec<PathBuf>,
    /// Let the jail connect to a host, on ports 80 and 443 unless one is given
    #[arg(long = "allow-host", value_name = "HOST[:PORT]")]
    pub allow_hosts: Vec<String>,
    /// Let the jail send a variable's value to a host, and give it only a placeholder
    #[arg(long = "secret", value_name = "NAME@HOST")]
    pub secrets: Vec<String>,
    /// Make a port of the jail reachable on the host's loopback
    #[arg(long, value_name = "[HOSTPORT:]PORT")]
    pub publish: Vec<PublishedPort>,
    /// Wait for `jail approve` where no rule covers a host or a path
    #[arg(long, value_name = "hosts,paths", value_delimiter = ',')]
    pub ask: Vec<AskFor>,
    /// What the jail can do with Unix sockets
    #[arg(long, value_name = "MODE")]
    pub unix_sockets: Option<UnixSockets>,
    /// Keep a variable of the caller's, or set one
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub env: Vec<OsString>,
    /// The user to run as; for root only [default: the workspace's owner]
    #[arg(long, value_name = "USER")]
    pub user: Option<String>,
    #[command(flatten)]
    pub limits: Limits,
}

/// What a jail can ask a person for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum AskFor {
    Hosts,
    Paths,
}
