//! The supervisor's end of its connection to the guard.

use std::os::fd::OwnedFd;
use std::time::Duration;

use crate::sandbox::event::{Event, EventSink, Refusal, Subject};
use crate::sandbox::guard::GuardMessage;
use crate::sandbox::provenance::Provenance;
use crate::sandbox::spec::GuardSpec;
use crate::sys::descriptors::becomes_readable;
use crate::util::seqpacket::SeqPacket;

/// More than a socket holds.
const MAX_WAITING: usize = 10_000;

pub(crate) struct GuardLink {
    /// None once the guard has gone.
    pub channel: Option<SeqPacket>,
    provenance: Provenance,
}

impl GuardLink {
    pub fn new(channel: Option<SeqPacket>, spec: Option<&GuardSpec>) -> Self {
        let provenance_dir = spec.map(|spec| spec.provenance_dir.clone()).unwrap_or_default();
        Self { channel, provenance: Provenance::new(provenance_dir) }
    }

    /// Takes one message.
    pub fn receive(&mut self, events: &dyn EventSink) {
        match self.channel.as_ref().and_then(SeqPacket::receive) {
            Some((GuardMessage::Notice(text), _)) => events.emit(Event::Notice(text)),
            Some((GuardMessage::Call(name), _)) => {
                let subject = Subject::SystemCall { name: name.to_lowercase() };
                events.emit(Event::Refused(Refusal {
                    is_minor: true,
                    ..Refusal::new(subject, "the seccomp filter", None)
                }));
            }
            Some((GuardMessage::UnixSocket, _)) => {
                let fix = Some("--unix-sockets private".into());
                events.emit(Event::Refused(Refusal::new(Subject::UnixSocket, "network.unixSockets is `none`", fix)));
            }
            Some((GuardMessage::Path(path, how), _)) => events.path_refused(path.as_ref(), how),
            Some((GuardMessage::Repository, git_dir)) => self.open_record(git_dir),
            Some((GuardMessage::CloseRecords, _)) => self.provenance.close(),
            None => self.channel = None,
        }
    }

    fn open_record(&mut self, git_dir: Option<OwnedFd>) {
        let git_dir = git_dir.filter(|_| !self.provenance.is_full());
        let may_change = git_dir.is_some();
        let record = git_dir.and_then(|git_dir| self.provenance.open(git_dir));
        // If the answer is lost, the guard must not wait for it.
        self.channel.take_if(|channel| channel.send(&may_change, record).is_err());
    }

    /// Takes the messages that wait, but not all of an endless flood.
    pub fn receive_waiting(&mut self, events: &dyn EventSink) {
        for _ in 0..MAX_WAITING {
            if !self.channel.as_ref().is_some_and(|channel| becomes_readable(channel, Duration::ZERO)) {
                break;
            }
            self.receive(events);
        }
    }

    /// With the jail gone.
    pub fn finish(&mut self, events: &dyn EventSink) {
        self.receive_waiting(events);
        self.provenance.close();
    }
}
