//! Moves one stream's bytes between the caller and the jail, without ever holding the supervisor up.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::PollFlags;
use rustix::fs::{FileType, Gid, Mode, OFlags, SeekFrom, Uid};
use rustix::io::{Errno, Result};
use rustix::pipe::{self, PIPE_BUF, PipeFlags, SpliceFlags};

use crate::error::Context;
use crate::sandbox::spec::Ids;
use crate::util::poller::Poller;

const BUFFER: usize = 64 << 10;

pub(super) struct Relay {
    name: &'static str,
    kind: RelayKind,
    /// Where the bytes come from and where they go, until the stream ends.
    ends: Option<(OwnedFd, OwnedFd)>,
    buffer: Vec<u8>,
    /// How much of the buffer has gone on.
    sent: usize,
    /// How much more a file may take under the disk limit. Nothing, once the jail has asked for more.
    room: Option<u64>,
    /// How much more to read. What the command left in the background may never stop writing.
    unread: usize,
    failure: Option<Errno>,
}

#[derive(Clone, Copy)]
pub(crate) enum Side {
    Source,
    Sink,
}

enum RelayKind {
    /// From the jail, at most this much in one write.
    Output(usize),
    /// To the jail, by copying. The stream and the jail's end are kept, to give back what it leaves unread.
    Input(OwnedFd, OwnedFd),
    /// To the jail from a pipe. This many bytes are duplicated, and taken only once it has read them.
    Peek(usize),
}

/// A pipe whose one end the jail can reopen, in that direction. Ours, the other, never blocks.
fn jail_pipe(jail_reads: bool, (uid, gid): Ids) -> Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = pipe::pipe_with(PipeFlags::CLOEXEC)?;
    let (ours, theirs, mode) = if jail_reads { (writer, reader, Mode::RUSR) } else { (reader, writer, Mode::WUSR) };
    rustix::fs::fchmod(&theirs, mode)?;
    if uid != rustix::process::geteuid().as_raw() {
        rustix::fs::fchown(&theirs, Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)))?;
    }
    rustix::fs::fcntl_setfl(&ours, OFlags::NONBLOCK)?;
    Ok((ours, theirs))
}

impl Relay {
    fn new(name: &'static str, kind: RelayKind, from: OwnedFd, to: OwnedFd) -> Self {
        Self {
            name,
            kind,
            ends: Some((from, to)),
            buffer: Vec::new(),
            sent: 0,
            room: Some(u64::MAX),
            unread: usize::MAX,
            failure: None,
        }
    }

    /// A relay from `stream`, and the jail's end of it.
    pub fn input(stream: OwnedFd, kind: FileType, name: &'static str, owner: Ids) -> Result<(Self, OwnedFd)> {
        let (ours, theirs) = jail_pipe(true, owner)?;
        if kind != FileType::Fifo {
            let kind = RelayKind::Input(
                rustix::io::fcntl_dupfd_cloexec(&stream, 3)?,
                rustix::io::fcntl_dupfd_cloexec(&theirs, 3)?,
            );
            return Ok((Self::new(name, kind, stream, ours), theirs));
        }
        // With room for one buffer, the pipe is writable exactly when the jail has read everything.
        pipe::fcntl_setpipe_size(&ours, 1)?;
        Ok((Self::new(name, RelayKind::Peek(0), stream, ours), theirs))
    }

    /// A relay to `stream`, and the jail's end of it.
    pub fn output(
        stream: OwnedFd,
        kind: FileType,
        name: &'static str,
        owner: Ids,
        disk_limit: u64,
    ) -> Result<(Self, OwnedFd)> {
        let (ours, theirs) = jail_pipe(false, owner)?;
        // The caller's descriptor may block, and a pipe that polls as writable takes only this much.
        let (most, room) = if kind == FileType::RegularFile { (BUFFER, disk_limit) } else { (PIPE_BUF, u64::MAX) };
        Ok((Self { room: Some(room), ..Self::new(name, RelayKind::Output(most), ours, stream) }, theirs))
    }

    /// A relay from the jail's terminal to the caller's.
    pub fn screen(master: OwnedFd, terminal: OwnedFd) -> Self {
        Self::new("the terminal", RelayKind::Output(PIPE_BUF), master, terminal)
    }

    fn is_holding(&self) -> bool {
        self.sent < self.buffer.len() || matches!(self.kind, RelayKind::Peek(1..))
    }

    /// It waits for its source, or for its sink while it holds bytes. A sink that has closed comes first.
    pub fn watch<'a, T, U: Into<T>>(&'a self, poller: &mut Poller<'a, T>, token: impl Fn(Side) -> U) {
        let Some((from, to)) = &self.ends else { return };
        if self.is_holding() {
            poller.add(token(Side::Sink), to, PollFlags::OUT);
        } else {
            poller.add(token(Side::Sink), to, PollFlags::empty());
            poller.add(token(Side::Source), from, PollFlags::IN);
        }
    }

    pub fn advance(&mut self, side: Side, events: PollFlags) {
        match side {
            Side::Sink if events.intersects(PollFlags::ERR | PollFlags::HUP) => self.close(),
            // Job control may have moved bytes since the poll.
            Side::Sink if self.is_holding() => drop(self.step(Self::empty)),
            Side::Source if !self.is_holding() => drop(self.step(Self::fill)),
            _ => {}
        }
    }

    /// Returns whether anything moved.
    fn step(&mut self, action: fn(&mut Self) -> Result<usize>) -> bool {
        match action(self) {
            Ok(1..) => return true,
            Err(Errno::AGAIN | Errno::INTR) => {}
            // A writer learns that its reader has gone by our closing in turn.
            Ok(0) | Err(Errno::PIPE | Errno::CONNRESET) => self.close(),
            // `nohup` makes standard input unreadable on purpose.
            Err(Errno::BADF) if !matches!(self.kind, RelayKind::Output(_)) => self.close(),
            Err(errno) => {
                self.failure = Some(errno);
                self.close();
            }
        }
        false
    }

    fn fill(&mut self) -> Result<usize> {
        let Some((from, to)) = &self.ends else { return Ok(0) };
        if let RelayKind::Peek(peeked) = &mut self.kind {
            *peeked = pipe::tee(from, to, BUFFER, SpliceFlags::NONBLOCK)?;
            return Ok(*peeked);
        }
        self.buffer.clear();
        self.buffer.reserve_exact(BUFFER);
        self.sent = 0;
        let length = rustix::io::read(from, rustix::buffer::spare_capacity(&mut self.buffer))?;
        self.unread = self.unread.saturating_sub(length);
        Ok(length)
    }

    fn empty(&mut self) -> Result<usize> {
        let Some((from, to)) = &self.ends else { return Ok(0) };
        let rest = self.buffer.get(self.sent..).unwrap_or_default();
        let chunk = match &mut self.kind {
            RelayKind::Peek(peeked) => return discard(from, *peeked).map(|()| std::mem::take(peeked)),
            RelayKind::Output(most) if rest.len() > *most => {
                // Whole lines, so that those of jails that share a pipe do not mix.
                let chunk = &rest[..*most];
                chunk.iter().rposition(|byte| *byte == b'\n').map_or(chunk, |end| &chunk[..=end])
            }
            _ => rest,
        };
        self.room.take_if(|room| *room == 0);
        let Some(room) = &mut self.room else { return Ok(0) };
        let written = rustix::io::write(to, &chunk[..chunk.len().min(*room as usize)])?;
        *room -= written as u64;
        self.sent += written;
        Ok(written)
    }

    /// Whether the jail wrote more to a file than its disk limit.
    pub fn has_overflowed(&self) -> bool {
        self.room.is_none()
    }

    fn close(&mut self) {
        if let (Some((from, to)), RelayKind::Peek(peeked)) = (self.ends.take(), &self.kind) {
            let _ = rustix::io::ioctl_fionread(to)
                .and_then(|unread| discard(&from, peeked.saturating_sub(unread as usize)));
        }
    }

    /// With the command gone. It cannot have written more than a pipe or a terminal holds.
    pub fn limit_to_what_is_written(&mut self) {
        let capacity = self.ends.as_ref().and_then(|(from, _)| pipe::fcntl_getpipe_size(from).ok());
        self.unread = capacity.unwrap_or(1 << 20);
    }

    /// With the command gone or stopped, takes up what it has written. Returns whether bytes wait to go on.
    pub fn has_more(&mut self) -> bool {
        matches!(self.kind, RelayKind::Output(_))
            && self.ends.is_some()
            && (self.is_holding() || self.unread > 0 && self.step(Self::fill))
    }

    /// The pipe or terminal to which the jail may still write.
    pub fn open_source(&self) -> Option<BorrowedFd<'_>> {
        self.ends.as_ref().filter(|_| matches!(self.kind, RelayKind::Output(_))).map(|(from, _)| from.as_fd())
    }

    /// Leaves the caller's input where the jail stopped reading. An error means that bytes were
    /// lost, which the command could not know.
    pub fn finish(mut self) -> crate::error::Result<()> {
        self.close();
        if let RelayKind::Input(stream, theirs) = &self.kind {
            let unread = rustix::io::ioctl_fionread(theirs).unwrap_or(0) as usize + self.buffer.len() - self.sent;
            // Not every stream can seek.
            let _ = rustix::fs::seek(stream, SeekFrom::Current(-(unread as i64)));
        }
        self.failure.map_or(Ok(()), Err).cannot(format_args!("relay {}", self.name))
    }
}

/// Takes `count` bytes out of a pipe. They may be gone already, to another reader.
fn discard(pipe: &OwnedFd, count: usize) -> Result<()> {
    let waiting = count.min(rustix::io::ioctl_fionread(pipe)? as usize);
    if waiting > 0 {
        rustix::io::read(pipe.as_fd(), rustix::buffer::spare_capacity(&mut Vec::with_capacity(waiting)))?;
    }
    Ok(())
}
