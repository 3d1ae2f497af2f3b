//! What a call in a jail waits for, where no rule covers it and a person can be asked.

use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::event::PathUse;
use crate::rules::raw_path;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Wanted {
    Path(WantedPath),
    /// It may be one that the gateway has given to a name.
    Address(SocketAddr),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct WantedPath {
    /// Absolute, after the links that the jail has.
    #[serde(with = "raw_path")]
    pub path: PathBuf,
    pub how: PathUse,
    /// What the call makes if nothing is there.
    pub makes: Option<EntryKind>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum EntryKind {
    File,
    Dir,
}

/// What the supervisor tells the guard of a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum WaitState {
    /// Another message follows.
    Waiting,
    /// Nobody is asked, and the call goes on under the rules as they are.
    NotOffered,
    Refused,
    Allowed,
    /// It is allowed, and the supervisor has made the entry that the call was to make.
    Made,
}
