//! Tells the supervisor what the jail was refused.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use super::caller::Caller;
use super::calls::{At, Request};
use super::opening;
use crate::line::Line;
use crate::policy::{Access, Operation};

/// How many failures are remembered, so as not to look at them again.
const MOST_REMEMBERED: usize = 20_000;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Seen {
    /// The policy does not allow this. Whether the host has the path, only the supervisor can tell.
    Path {
        path: OsString,
        operation: Operation,
        rule: String,
        grantable: bool,
        only_looked: bool,
    },
    Call(String),
}

/// For a path, what was asked of it and whether that was only a look. A call has none.
type How = Option<(Operation, bool)>;

pub(super) struct Witness {
    line: Line,
    known: Mutex<HashSet<(How, PathBuf)>>,
}

impl Witness {
    pub fn new(line: Line) -> Self {
        Self { line, known: Mutex::default() }
    }

    fn is_new(&self, how: How, what: PathBuf) -> bool {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        if known.len() == MOST_REMEMBERED {
            known.clear();
        }
        known.insert((how, what))
    }

    pub fn refused_call(&self, name: &str) {
        if self.is_new(None, name.into()) {
            let _ = self.line.send(&Seen::Call(name.to_owned()), None);
        }
    }

    /// A call has failed, perhaps because of the policy.
    pub fn failed(&self, caller: &Caller, request: &Request) {
        let tell = |at, operation, only_looked| self.failed_on(caller, at, operation, only_looked).unwrap_or_default();
        match request {
            Request::Open { at, flags, .. } if flags.contains(OFlags::CREATE) => tell(at, Operation::Write, false),
            Request::Open { at, flags, .. } => tell(at, opening::operation(*flags), false),
            Request::Execute { at } => tell(at, Operation::Read, false),
            Request::Look { at } => tell(at, Operation::Read, true),
            Request::Make { at, .. } | Request::Change { at, .. } => tell(at, Operation::Write, false),
            Request::Link { from, to, .. } | Request::Rename { from, to, .. } => {
                [from, to].into_iter().for_each(|at| tell(at, Operation::Write, false))
            }
            Request::Bind { .. } | Request::Connect { .. } => {}
        }
    }

    fn failed_on(&self, caller: &Caller, at: &At, operation: Operation, only_looked: bool) -> rustix::io::Result<()> {
        let base = if at.path.starts_with(b"/") { PathBuf::new() } else { caller.name_of(&caller.place(at.dir)?)? };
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
            self.line.send(&Seen::Path { path, operation, rule, grantable, only_looked }, None)
        }
    }
}
