//! The supervisor's end of its connection to the guard.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::io::Errno;

use crate::error::{Context, Result};
use crate::rules::Rules;
use crate::sandbox::event::{Event, EventSink, Refusal, Subject};
use crate::sandbox::guard::GuardMessage;
use crate::sandbox::protocol::ToInit;
use crate::sandbox::provenance::Provenance;
use crate::sandbox::spec::GuardSpec;
use crate::sandbox::wanted::Wanted;
use crate::sys::descriptors::becomes_readable;
use crate::util::poller::Poller;
use crate::util::seqpacket::SeqPacket;

/// More than a socket holds.
const MAX_WAITING: usize = 10_000;
/// Each takes a descriptor.
const MAX_WAITING_CALLS: usize = 256;
/// How long the calls in progress may keep a grant waiting.
const HOLD_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct GuardLink {
    /// None once the guard has gone.
    pub channel: Option<SeqPacket>,
    provenance: Provenance,
    /// Those that have not been taken up yet.
    pub waiting_calls: Vec<WaitingCall>,
}

/// A call in the jail that wants what no rule covers. Dropping it refuses that.
pub(crate) struct WaitingCall {
    pub wanted: Wanted,
    pub program: Option<String>,
    /// Takes its `WaitState`.
    pub socket: SeqPacket,
}

impl GuardLink {
    pub fn new(channel: Option<SeqPacket>, spec: Option<&GuardSpec>) -> Self {
        let provenance_dir = spec.map(|spec| spec.provenance_dir.clone()).unwrap_or_default();
        Self { channel, provenance: Provenance::new(provenance_dir), waiting_calls: Vec::new() }
    }

    /// Returns whether a message was waiting. A grant may have taken the one that `poll` has announced.
    pub fn receive_one(&mut self, events: &dyn EventSink) -> bool {
        let is_waiting = self.channel.as_ref().is_some_and(|channel| becomes_readable(channel, Duration::ZERO));
        if is_waiting {
            self.receive(events);
        }
        is_waiting
    }

    fn receive(&mut self, events: &dyn EventSink) {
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
            Some((GuardMessage::Ask(wanted, program), socket)) => {
                if let Some(socket) = socket.filter(|_| self.waiting_calls.len() < MAX_WAITING_CALLS) {
                    self.waiting_calls.push(WaitingCall { wanted, program, socket: socket.into() });
                }
            }
            None => self.channel = None,
        }
    }

    /// Gives the guard new `rules` through the `init`, and has it hold all calls during `mount`. If that fails, the
    /// guard keeps its old rules.
    pub fn change_rules(
        &mut self,
        init: &SeqPacket,
        rules: &Rules,
        events: &dyn EventSink,
        mount: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if self.channel.is_none() {
            return mount();
        }
        let doing = "give the guard its new rules";
        let (guard, theirs) = SeqPacket::pair().cannot(doing)?;
        guard.send(rules, None).and_then(|()| init.try_send(&ToInit::ChangeRules, &[theirs.into()])).cannot(doing)?;
        let mounted = self.wait_until_held(&guard, events).cannot(doing).and_then(|()| mount());
        let _ = guard.try_send(&mounted.is_ok(), &[]);
        mounted
    }

    /// A call in progress may need us in order to end.
    fn wait_until_held(&mut self, guard: &SeqPacket, events: &dyn EventSink) -> rustix::io::Result<()> {
        let deadline = Instant::now() + HOLD_TIMEOUT;
        while Instant::now() < deadline {
            let mut poller = Poller::<()>::new();
            self.channel.iter().chain([guard]).for_each(|socket| poller.add((), socket, PollFlags::IN));
            poller.wake_at(Some(deadline));
            poller.wait()?;
            if becomes_readable(guard, Duration::ZERO) {
                // The guard takes a thread for this, which the task limit may refuse.
                return guard.receive().map(|((), _)| ()).ok_or(Errno::AGAIN);
            }
            self.receive_waiting(events);
        }
        Err(Errno::TIMEDOUT)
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
            if !self.receive_one(events) {
                break;
            }
        }
    }

    /// With the jail gone.
    pub fn finish(&mut self, events: &dyn EventSink) {
        self.receive_waiting(events);
        self.provenance.close();
    }
}
