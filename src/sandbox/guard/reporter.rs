//! Tells the supervisor what the jail was refused, and asks it for what lies outside the jail.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rustix::io::{Errno, Result};
use serde::{Deserialize, Serialize};

use super::caller::Caller;
use super::calls::{At, Request};
use super::{Guard, lock};
use crate::error::quoted;
use crate::plan::Watching;
use crate::rules::{Access, Operation};
use crate::util::seqpacket::SeqPacket;

/// How many failures are remembered, so as not to look at them again.
const MAX_REMEMBERED: usize = 20_000;
/// How many refused changes the user is told of.
const MAX_NOTICES: usize = 20;
/// Of a notice, in bytes.
const MAX_LEN: usize = 4000;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Report {
    /// The policy does not allow this. Whether the host has the path, only the supervisor can tell.
    Path {
        path: OsString,
        operation: Operation,
        rule: String,
        grantable: bool,
        only_looked: bool,
    },
    Call(String),
    /// For the user.
    Notice(String),
    /// The jail is about to change the git directory that comes with this. The answer brings its
    /// provenance record, if one can be kept.
    Repository,
}

/// For a path, what was asked of it and whether that was only a look. A call has none.
type How = Option<(Operation, bool)>;

pub(super) struct Reporter {
    line: SeqPacket,
    known: Mutex<HashSet<(How, PathBuf)>>,
    notices: Mutex<HashSet<String>>,
}

impl Reporter {
    pub fn new(line: SeqPacket) -> Self {
        Self { line, known: Mutex::default(), notices: Mutex::default() }
    }

    fn is_new(&self, how: How, what: PathBuf) -> bool {
        let mut known = lock(&self.known);
        if known.len() == MAX_REMEMBERED {
            known.clear();
        }
        known.insert((how, what))
    }

    /// One thread at a time may ask.
    pub fn ask_for_record(&self, git_dir: BorrowedFd) -> Result<Option<OwnedFd>> {
        self.line.send(&Report::Repository, Some(git_dir))?;
        match self.line.receive() {
            Some((true, record)) => Ok(record),
            _ => Err(Errno::MFILE),
        }
    }

    pub fn notice(&self, mut text: String) {
        text.truncate(text.floor_char_boundary(MAX_LEN));
        let _ = self.line.send(&Report::Notice(text), None);
    }

    /// A `write` rule on `root` would allow it.
    pub fn refused_change(&self, guard: &Guard, path: &Path, why: impl Display, root: Option<&Path>) {
        let shown = |path| guard.plan.for_user(path).display();
        let fix = root.map(|root| format!("; `--write {}` allows it", quoted(shown(root)))).unwrap_or_default();
        let text = format!("refused to change {}: {why}{fix}", shown(path));
        let mut notices = lock(&self.notices);
        if notices.len() <= MAX_NOTICES && notices.insert(text.clone()) {
            self.notice(if notices.len() <= MAX_NOTICES { text } else { "more changes are refused".into() });
        }
    }

    pub fn refused_call(&self, guard: &Guard, name: &str) {
        if guard.plan.watching > Watching::Hosts && self.is_new(None, name.into()) {
            let _ = self.line.send(&Report::Call(name.to_owned()), None);
        }
    }

    /// A call has failed, perhaps because of the policy.
    pub fn failed(&self, caller: &Caller, request: &Request) {
        if caller.guard.plan.watching == Watching::Hosts {
            return;
        }
        let (operation, only_looked) = match request {
            Request::Open(open) if !open.writes() && !open.creates() => (Operation::Read, false),
            Request::Execute { .. } => (Operation::Read, false),
            Request::Look { .. } => (Operation::Read, true),
            _ => (Operation::Write, false),
        };
        for at in request.paths() {
            let _ = self.failed_on(caller, at, operation, only_looked);
        }
    }

    fn failed_on(&self, caller: &Caller, at: &At, operation: Operation, only_looked: bool) -> Result<()> {
        let base =
            if at.path.starts_with(b"/") { PathBuf::new() } else { caller.guard.name_of(caller.place(at.dir)?)? };
        let path = base.join(OsStr::from_bytes(&at.path));
        if !path.is_absolute() || !self.is_new(Some((operation, only_looked)), path.clone()) {
            return Ok(());
        }
        let decision = caller.guard.plan.rules.decide(operation, &path);
        let rule = decision.rule.as_ref().map(|(_, rule)| rule);
        // A deny or a protection is meant, and the system is not there to be written.
        let grantable =
            rule.is_none_or(|rule| rule.access == Access::Private || rule.access == Access::Read && !rule.is_public());
        let (rule, path) = (decision.to_string(), decision.path.into());
        if decision.allowed {
            Ok(())
        } else {
            self.line.send(&Report::Path { path, operation, rule, grantable, only_looked }, None)
        }
    }
}
