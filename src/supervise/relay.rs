//! Moves one stream's bytes between the caller and the jail, without ever holding the supervisor up.

use std::os::fd::{AsFd, OwnedFd};

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{FileType, Gid, Mode, OFlags, SeekFrom, Uid};
use rustix::io::{Errno, Result};
use rustix::pipe::{self, PIPE_BUF, PipeFlags, SpliceFlags};

use crate::error::Context;
use crate::plan::{Identity, Plan};

const BUFFER: usize = 64 << 10;

pub(super) struct Relay {
    name: &'static str,
    kind: Kind,
    /// Where the bytes come from and where they go, until the stream ends.
    ends: Option<(OwnedFd, OwnedFd)>,
    buffer: Vec<u8>,
    /// How much of the buffer has gone on.
    sent: usize,
    /// How much more a file may take under the disk limit. Nothing, once the jail has asked for more.
    room: Option<u64>,
    failure: Option<Errno>,
}

enum Kind {
    /// From the jail, at most this much in one write.
    Output(usize),
    /// To the jail, by copying. The stream and the jail's end are kept, to give back what it leaves unread.
    Input(OwnedFd, OwnedFd),
    /// To the jail from a pipe. This many bytes are duplicated, and taken only once it has read them.
    Peek(usize),
}

/// A pipe whose one end the jail can reopen, in that direction. Ours, the other, never blocks.
fn jail_pipe(jail_reads: bool, identity: &Identity) -> Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = pipe::pipe_with(PipeFlags::CLOEXEC)?;
    let (ours, theirs, mode) = if jail_reads { (writer, reader, Mode::RUSR) } else { (reader, writer, Mode::WUSR) };
    rustix::fs::fchmod(&theirs, mode)?;
    if identity.by_root {
        rustix::fs::fchown(&theirs, Some(Uid::from_raw(identity.uid)), Some(Gid::from_raw(identity.gid)))?;
    }
    rustix::fs::fcntl_setfl(&ours, OFlags::NONBLOCK)?;
    Ok((ours, theirs))
}

impl Relay {
    fn new(name: &'static str, kind: Kind, from: OwnedFd, to: OwnedFd) -> Self {
        Self { name, kind, ends: Some((from, to)), buffer: Vec::new(), sent: 0, room: Some(u64::MAX), failure: None }
    }

    /// A relay from `stream`, and the jail's end of it.
    pub fn input(stream: OwnedFd, kind: FileType, name: &'static str, plan: &Plan) -> Result<(Self, OwnedFd)> {
        let (ours, theirs) = jail_pipe(true, &plan.identity)?;
        if kind != FileType::Fifo {
            let kind =
                Kind::Input(rustix::io::fcntl_dupfd_cloexec(&stream, 3)?, rustix::io::fcntl_dupfd_cloexec(&theirs, 3)?);
            return Ok((Self::new(name, kind, stream, ours), theirs));
        }
        // With room for one buffer, the pipe is writable exactly when the jail has read everything.
        pipe::fcntl_setpipe_size(&ours, 1)?;
        Ok((Self::new(name, Kind::Peek(0), stream, ours), theirs))
    }

    /// A relay to `stream`, and the jail's end of it.
    pub fn output(stream: OwnedFd, kind: FileType, name: &'static str, plan: &Plan) -> Result<(Self, OwnedFd)> {
        let (ours, theirs) = jail_pipe(false, &plan.identity)?;
        // The caller's descriptor may block, and a pipe that polls as writable takes only this much.
        let (most, room) = if kind == FileType::RegularFile { (BUFFER, plan.disk.limit) } else { (PIPE_BUF, u64::MAX) };
        Ok((Self { room: Some(room), ..Self::new(name, Kind::Output(most), ours, stream) }, theirs))
    }

    /// A relay from the jail's terminal to the caller's.
    pub fn screen(master: OwnedFd, terminal: OwnedFd) -> Self {
        Self::new("the terminal", Kind::Output(PIPE_BUF), master, terminal)
    }

    fn is_holding(&self) -> bool {
        self.sent < self.buffer.len() || matches!(self.kind, Kind::Peek(1..))
    }

    /// What it waits for: its source and its sink, or only the sink while it holds bytes.
    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.ends.iter().flat_map(|(from, to)| {
            match self.is_holding() {
                true => [None, Some(PollFd::new(to, PollFlags::OUT))],
                false => [Some(PollFd::new(from, PollFlags::IN)), Some(PollFd::new(to, PollFlags::empty()))],
            }
            .into_iter()
            .flatten()
        })
    }

    /// Takes one step, given what happened to each of its interests.
    pub fn advance(&mut self, happened: &mut impl Iterator<Item = PollFlags>) {
        if self.ends.is_none() {
            return;
        }
        let readable = !self.is_holding() && happened.next().is_some_and(|events| !events.is_empty());
        let sink = happened.next().unwrap_or(PollFlags::empty());
        if sink.intersects(PollFlags::ERR | PollFlags::HUP) {
            self.close();
        } else if readable {
            self.step(Self::fill);
        } else if !sink.is_empty() {
            self.step(Self::empty);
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
            Err(Errno::BADF) if !matches!(self.kind, Kind::Output(_)) => self.close(),
            Err(errno) => {
                self.failure = Some(errno);
                self.close();
            }
        }
        false
    }

    fn fill(&mut self) -> Result<usize> {
        let Some((from, to)) = &self.ends else { return Ok(0) };
        if let Kind::Peek(lent) = &mut self.kind {
            *lent = pipe::tee(from, to, BUFFER, SpliceFlags::NONBLOCK)?;
            return Ok(*lent);
        }
        self.buffer.clear();
        self.buffer.reserve_exact(BUFFER);
        self.sent = 0;
        rustix::io::read(from, rustix::buffer::spare_capacity(&mut self.buffer))
    }

    fn empty(&mut self) -> Result<usize> {
        let Some((from, to)) = &self.ends else { return Ok(0) };
        let rest = self.buffer.get(self.sent..).unwrap_or_default();
        let chunk = match &mut self.kind {
            Kind::Peek(lent) => return discard(from, *lent).map(|()| std::mem::take(lent)),
            Kind::Output(most) if rest.len() > *most => {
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
        if let (Some((from, to)), Kind::Peek(lent)) = (self.ends.take(), &self.kind) {
            let _ =
                rustix::io::ioctl_fionread(to).and_then(|unread| discard(&from, lent.saturating_sub(unread as usize)));
        }
    }

    /// With the jail gone or stopped, takes up what it has written. Returns whether bytes wait to go on.
    pub fn has_more(&mut self) -> bool {
        matches!(self.kind, Kind::Output(_)) && self.ends.is_some() && (self.is_holding() || self.step(Self::fill))
    }

    /// Leaves the caller's input where the jail stopped reading. An error means that bytes were
    /// lost, which the command could not know.
    pub fn finish(mut self) -> crate::Result<()> {
        self.close();
        if let Kind::Input(stream, theirs) = &self.kind {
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
