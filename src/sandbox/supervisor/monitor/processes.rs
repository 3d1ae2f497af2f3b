//! Finds a jail's processes.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Weak;
use std::time::Duration;

use rustix::fs::{self, CWD, Mode, OFlags};
use rustix::process::{Pid, Signal};

use crate::sandbox::counters::IoCounters;
use crate::sandbox::protocol::{END_SIGNAL, Measurement, ToInit};
use crate::sys::descriptors::becomes_readable;
use crate::sys::procfs::{self, Process};
use crate::util::seqpacket::SeqPacket;

/// How long the init may take to answer. Its CPU limit is the jail's.
const TIMEOUT: Duration = Duration::from_secs(1);
/// Every process has the same table of sockets, unless it has just ended.
const MAX_TABLES: usize = 4;

pub(crate) struct Processes {
    /// The first of them, by its pid on the host.
    top: Pid,
    /// To the init, if the jail has one.
    channel: Option<Weak<SeqPacket>>,
    /// What the init has sent: the jail's root directory and `/proc`, and its session leaders.
    root: Option<OwnedFd>,
    proc: Option<OwnedFd>,
    leaders: Vec<u32>,
}

/// The processes at one moment, each before its children.
pub(super) struct ProcessList {
    proc: OwnedFd,
    pids: Vec<u32>,
}

impl Processes {
    pub fn new(top: Pid, channel: Option<Weak<SeqPacket>>) -> Self {
        Self { top, channel, root: None, proc: None, leaders: Vec::new() }
    }

    /// Has all of them killed. `top` is a pidfd of the first.
    pub fn end(&self, top: &OwnedFd) {
        // It fails only if that has gone.
        let _ = rustix::process::pidfd_send_signal(top, if self.channel.is_some() { END_SIGNAL } else { Signal::KILL });
    }

    /// The counters of the init, which `list` leaves out. Nothing if it does not answer.
    pub(super) fn counters_of_init(&mut self) -> Option<IoCounters> {
        let Some(channel) = &self.channel else { return Some(IoCounters::default()) };
        // The channel's own answers are for the supervisor's loop.
        let (answers, theirs) = SeqPacket::pair().ok()?;
        channel.upgrade()?.try_send(&ToInit::Measure, &[theirs.into()]).ok()?;
        if !becomes_readable(&answers, TIMEOUT) {
            return None;
        }
        let (Measurement { counters, leaders }, fds) = answers.receive_all()?;
        let mut fds = fds.into_iter();
        (self.root, self.proc, self.leaders) = (fds.next(), fds.next(), leaders);
        Some(counters)
    }

    /// All but our own.
    pub(super) fn list(&mut self) -> Option<ProcessList> {
        if self.root.is_none() {
            self.counters_of_init()?;
        }
        if let Some(proc) = self.proc.as_ref().and_then(|proc| open_proc(proc, ".")) {
            let pids = procfs::numbers_in(&proc)?.into_iter().filter(|pid| *pid != 1 && !self.leaders.contains(pid));
            return Some(ProcessList { pids: pids.collect(), proc });
        }
        let proc = open_proc(CWD, "/proc")?;
        let mut pids = procfs::with_descendants(&procfs::stat_all(&proc)?, vec![self.top.as_raw_pid() as u32]);
        if self.channel.is_some() {
            pids.remove(0);
        }
        Some(ProcessList { proc, pids })
    }

    pub fn program_on_udp_port(&mut self, port: u16) -> Option<String> {
        let list = self.list()?;
        let socket = list.iter().take(MAX_TABLES).find_map(|process| process.udp_socket_on(port))?;
        list.iter().find(|process| process.has_socket(socket))?.name()
    }

    /// The bytes in the jail's private directories. Its root lies on the same tmpfs.
    pub(super) fn private_bytes(&self) -> u64 {
        let tmpfs = self.root.as_ref().and_then(|root| fs::fstatvfs(root).ok());
        tmpfs.map_or(0, |tmpfs| tmpfs.f_blocks.saturating_sub(tmpfs.f_bfree).saturating_mul(tmpfs.f_frsize))
    }
}

fn open_proc(dir: impl AsFd, path: &str) -> Option<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let proc = fs::openat(dir, path, flags, Mode::empty()).ok()?;
    (fs::fstatfs(&proc).ok()?.f_type == fs::PROC_SUPER_MAGIC).then_some(proc)
}

impl ProcessList {
    pub fn iter(&self) -> impl Iterator<Item = Process<'_>> {
        self.pids.iter().map(|pid| Process { proc: &self.proc, pid: *pid })
    }
}
