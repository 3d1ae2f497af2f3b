//! Tells the supervisor what the jail was refused, and asks it for what is outside the jail.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rustix::io::{Errno, Result};
use serde::{Deserialize, Serialize};

use crate::sandbox::event::PathUse;
use crate::sandbox::wanted::Wanted;
use crate::util::seqpacket::SeqPacket;
use crate::util::sync::lock;

/// How many failures are remembered, so as not to look at them again.
const MAX_REMEMBERED: usize = 20_000;
/// How many refused changes the user is told of.
const MAX_NOTICES: usize = 20;
/// Of a notice, in bytes.
const MAX_LEN: usize = 4000;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum GuardMessage {
    /// The policy does not allow this. Whether the host has the path, only the supervisor can tell.
    Path(OsString, PathUse),
    UnixSocket,
    Call(String),
    /// For the user.
    Notice(String),
    /// The jail is about to change the git directory that comes with this. The answer brings its
    /// provenance record, if one can be kept.
    Repository,
    /// The jail has no process that could change a repository.
    CloseRecords,
    /// A call of this program waits. The socket that comes with this is for its `WaitState`.
    Ask(Wanted, Option<String>),
}

pub(super) struct Reporter {
    socket: SeqPacket,
    known: Mutex<HashSet<(Option<PathUse>, PathBuf)>>,
    notices: Mutex<HashSet<String>>,
    paths: AtomicUsize,
}

impl Reporter {
    pub fn new(socket: SeqPacket) -> Self {
        Self { socket, known: Mutex::default(), notices: Mutex::default(), paths: AtomicUsize::new(0) }
    }

    /// `what` is a path, or with no `how` the name of a call.
    pub fn is_new(&self, how: Option<PathUse>, what: PathBuf) -> bool {
        let mut known = lock(&self.known);
        if known.len() == MAX_REMEMBERED {
            known.clear();
        }
        known.insert((how, what))
    }

    /// Returns how many paths were counted before.
    pub fn count_path(&self) -> usize {
        self.paths.fetch_add(1, Relaxed)
    }

    pub fn forget(&self) {
        self.paths.store(0, Relaxed);
        lock(&self.known).clear();
        lock(&self.notices).clear();
    }

    /// One thread at a time may ask.
    pub fn ask_for_record(&self, git_dir: BorrowedFd) -> Result<Option<OwnedFd>> {
        self.socket.send(&GuardMessage::Repository, Some(git_dir))?;
        match self.socket.receive() {
            Some((true, record)) => Ok(record),
            _ => Err(Errno::MFILE),
        }
    }

    /// Returns the socket on which the answer comes.
    pub fn ask(&self, wanted: Wanted, program: Option<String>) -> Result<SeqPacket> {
        let (answers, theirs) = SeqPacket::pair()?;
        self.socket.send(&GuardMessage::Ask(wanted, program), [theirs.as_fd()]).map(|()| answers)
    }

    pub fn send(&self, message: &GuardMessage) {
        let _ = self.socket.send(message, None);
    }

    pub fn notice(&self, mut text: String) {
        text.truncate(text.floor_char_boundary(MAX_LEN));
        self.send(&GuardMessage::Notice(text));
    }

    /// Tells of each refused change once, and of only so many.
    pub fn refused_change(&self, text: String) {
        let mut notices = lock(&self.notices);
        if notices.len() <= MAX_NOTICES && notices.insert(text.clone()) {
            self.notice(if notices.len() <= MAX_NOTICES { text } else { "more changes are refused".into() });
        }
    }
}
