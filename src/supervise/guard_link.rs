//! The supervisor's end of its connection to the guard.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::audit::Audit;
use super::event::{Refusal, Subject};
use crate::error::quoted;
use crate::policy::Operation;
use crate::sandbox::guard::GuardMessage;
use crate::sandbox::provenance::Provenance;
use crate::sys::descriptors::becomes_readable;
use crate::util::seqpacket::SeqPacket;

pub(super) struct GuardLink {
    /// None once the guard has gone.
    line: Option<SeqPacket>,
    provenance: Provenance,
}

impl GuardLink {
    pub fn new(line: Option<SeqPacket>, provenance_dir: PathBuf) -> Self {
        Self { line, provenance: Provenance::new(provenance_dir) }
    }

    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.line.as_ref().map(AsFd::as_fd)
    }

    /// Takes one message.
    pub fn receive(&mut self, audit: &Audit) {
        match self.line.as_ref().and_then(SeqPacket::receive) {
            Some((GuardMessage::Notice(text), _)) => audit.notice(text),
            Some((GuardMessage::Call(name), _)) => audit.refused(Refusal {
                subject: Subject::SystemCall { name: name.to_lowercase() },
                rule: "the seccomp filter".into(),
                fix: None,
            }),
            Some((GuardMessage::Path { path, operation, rule, grantable, only_looked }, _)) => {
                let path = PathBuf::from(path);
                // It would have failed outside too, or it only passed a directory on its way.
                let is_there = path.metadata().is_ok_and(|found| !(only_looked && found.is_dir()));
                if is_there || operation == Operation::Write && path.parent().is_some_and(Path::is_dir) {
                    let nearest = path.ancestors().find(|dir| dir.exists()).unwrap_or(&path);
                    let fix = grantable.then(|| format!("--{operation} {}", quoted(nearest.display())));
                    audit.refused(Refusal { subject: Subject::Path { path, operation }, rule, fix });
                }
            }
            Some((GuardMessage::Repository, git_dir)) => self.open_record(git_dir),
            None => self.line = None,
        }
    }

    fn open_record(&mut self, git_dir: Option<OwnedFd>) {
        let git_dir = git_dir.filter(|_| !self.provenance.is_full());
        let may_change = git_dir.is_some();
        let record = git_dir.and_then(|git_dir| self.provenance.open(git_dir));
        // If the answer is lost, the guard must not wait for it.
        self.line.take_if(|line| line.send(&may_change, record).is_err());
    }

    /// With the jail gone.
    pub fn finish(&mut self, audit: &Audit) {
        while self.fd().is_some_and(|fd| becomes_readable(fd, Duration::ZERO)) {
            self.receive(audit);
        }
        self.provenance.close();
    }
}
