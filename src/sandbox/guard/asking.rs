//! Keeps a call waiting while the supervisor asks a person for what it wants.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::Duration;

use rustix::io::{Errno, Result};

use super::calling_thread::CallingThread;
use super::syscall::Syscall;
use super::uncovered;
use crate::rules::Operation;
use crate::sandbox::wanted::{WaitState, Wanted};
use crate::sys::descriptors::becomes_readable;
use crate::util::seqpacket::SeqPacket;
use crate::util::sync::lock;

/// How long other calls may be held up for an answer that needs no person. Then how often to look for a signal.
const INTERVAL: Duration = Duration::from_millis(50);
const MAX_ALLOWED_ADDRESSES: usize = 4096;

/// What one call wants, in turn.
pub(super) struct Asking {
    wanted: VecDeque<Wanted>,
    /// For the first of those, once it has been asked for.
    answers: Option<SeqPacket>,
    /// The entry that the supervisor has made for the call.
    pub made: Option<PathBuf>,
}

impl Asking {
    pub fn for_call(caller: &CallingThread, syscall: &Syscall) -> Option<Self> {
        let wanted = uncovered::wanted_by(caller, syscall);
        // Until a command has been executed it is closed to us, and the supervisor waits for its start.
        if wanted.is_empty() || caller.open_path(libc::AT_FDCWD).is_err() {
            return None;
        }
        Some(Self { wanted: wanted.into(), answers: None, made: None })
    }

    /// Takes the answers that come at once. Returns whether the call can go on.
    pub fn advance(&mut self, caller: &CallingThread) -> Result<bool> {
        while let Some(wanted) = self.wanted.front() {
            let answers = match &mut self.answers {
                Some(answers) => answers,
                unasked => unasked.insert(caller.guard.reporter.ask(wanted.clone(), caller.program())?),
            };
            if !becomes_readable(&*answers, INTERVAL) {
                return Ok(false);
            }
            match (answers.receive().map_or(WaitState::Refused, |(state, _)| state), wanted) {
                (WaitState::Waiting, _) => return Ok(false),
                // It might succeed otherwise, in a private directory that goes with the jail.
                (WaitState::Refused, Wanted::Path(wanted)) if wanted.how.operation() == Operation::Write => {
                    return Err(Errno::ACCESS);
                }
                (WaitState::Made, Wanted::Path(wanted)) => self.made = Some(wanted.path.clone()),
                (WaitState::Allowed, Wanted::Address(address)) => {
                    let mut allowed = lock(&caller.guard.allowed_addresses);
                    if allowed.len() < MAX_ALLOWED_ADDRESSES {
                        allowed.insert(*address);
                    }
                }
                _ => {}
            }
            self.wanted.pop_front();
            self.answers = None;
        }
        Ok(true)
    }

    /// Waits for the rest, or for a signal to the caller.
    pub fn wait(&mut self, caller: &CallingThread) -> Result<()> {
        while !self.advance(caller)? {
            caller.check_signals()?;
        }
        Ok(())
    }
}
