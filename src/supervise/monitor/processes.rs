//! Finds a jail's processes, and reads what `/proc` says of each.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Weak};
use std::time::Duration;

use rustix::fs::{self, CWD, Dir, Mode, OFlags, Statx};
use rustix::process::{Pid, Signal};

use super::scan;
use crate::enter::{Channel, IoCounters, Message};
use crate::sys::descriptors::becomes_readable;

/// How long the init may take to answer. Its CPU limit is the jail's.
const TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Processes {
    /// The first of them, by its pid on the host.
    top: Pid,
    /// To the init, if it is ours.
    channel: Option<Weak<Channel>>,
    /// The jail's root directory, once the init has sent it.
    root: Option<OwnedFd>,
}

/// The processes at one moment, each before its children.
pub(super) struct Listing {
    proc: OwnedFd,
    pids: Vec<u32>,
}

#[derive(Clone, Copy)]
pub(super) struct Process<'a> {
    proc: &'a OwnedFd,
    pub pid: u32,
}

impl Processes {
    pub(super) fn of_jail(init: Pid, channel: &Arc<Channel>) -> Self {
        Self { top: init, channel: Some(Arc::downgrade(channel)), root: None }
    }

    /// `top` and its descendants, for a sandbox that may have neither an init nor a `/proc`.
    pub fn beneath(top: Pid) -> Self {
        Self { top, channel: None, root: None }
    }

    /// The counters of the one process that `list` leaves out. Nothing if it does not answer.
    pub(super) fn counters_of_init(&mut self) -> Option<IoCounters> {
        let Some(channel) = &self.channel else { return Some(IoCounters::default()) };
        // The channel's own answers are for the supervisor's loop.
        let (answers, theirs) = Channel::pair().ok()?;
        channel.upgrade()?.send(Message::Measure, &[theirs.as_fd()]).ok()?;
        drop(theirs);
        if !becomes_readable(&answers, TIMEOUT) {
            return None;
        }
        let (Message::Counters(counters), [root, ..]) = answers.receive().ok()?? else { return None };
        self.root = self.root.take().or(root);
        Some(counters)
    }

    /// All but an init of ours.
    pub(super) fn list(&mut self) -> Option<Listing> {
        if self.root.is_none() {
            self.counters_of_init()?;
        }
        if let Some(proc) = self.root.as_ref().and_then(|root| open_proc(root, "proc")) {
            let pids = numbers_in(&proc)?.into_iter().filter(|pid| *pid != 1).collect();
            return Some(Listing { proc, pids });
        }
        let proc = open_proc(CWD, "/proc")?;
        let mut children: HashMap<u64, Vec<u32>> = HashMap::new();
        for pid in numbers_in(&proc)? {
            if let Some(stat) = (Process { proc: &proc, pid }).stat() {
                children.entry(stat.parent).or_default().push(pid);
            }
        }
        let (mut pids, mut next) = (vec![self.top.as_raw_nonzero().get() as u32], 0);
        while let Some(parent) = pids.get(next) {
            pids.extend(children.remove(&u64::from(*parent)).unwrap_or_default());
            next += 1;
        }
        if self.channel.is_some() {
            pids.remove(0);
        }
        Some(Listing { proc, pids })
    }

    /// The bytes in the jail's private directories. Its root lies on the same tmpfs.
    pub(super) fn private_bytes(&self) -> u64 {
        let tmpfs = self.root.as_ref().and_then(|root| fs::fstatvfs(root).ok());
        tmpfs.map_or(0, |tmpfs| tmpfs.f_blocks.saturating_sub(tmpfs.f_bfree).saturating_mul(tmpfs.f_frsize))
    }
}

/// Nothing where a policy has taken `/proc` away.
fn open_proc(dir: impl AsFd, path: &str) -> Option<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let proc = fs::openat(dir, path, flags, Mode::empty()).ok()?;
    (fs::fstatfs(&proc).ok()?.f_type == fs::PROC_SUPER_MAGIC).then_some(proc)
}

fn numbers_in(dir: &OwnedFd) -> Option<Vec<u32>> {
    let entries = Dir::read_from(dir).ok()?.map_while(Result::ok);
    Some(entries.filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok()).collect())
}

impl Listing {
    pub fn iter(&self) -> impl Iterator<Item = Process<'_>> {
        self.pids.iter().map(|pid| Process { proc: &self.proc, pid: *pid })
    }
}

/// What anyone may read of a process.
pub(super) struct Stat {
    parent: u64,
    /// Its own CPU time, and that of the children that it has waited for.
    pub ticks: u64,
    threads: u64,
}

impl Process<'_> {
    fn open(&self, name: &str) -> Option<OwnedFd> {
        fs::openat(self.proc, format!("{}/{name}", self.pid), OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()
    }

    fn read(&self, name: &str) -> Option<String> {
        let mut bytes = Vec::with_capacity(4096);
        File::from(self.open(name)?).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Only root can read those of a zombie, or of a process that is not dumpable.
    pub fn counters(&self) -> Option<IoCounters> {
        IoCounters::read(self.open("io")?)
    }

    pub fn stat(&self) -> Option<Stat> {
        let text = self.read("stat")?;
        // The name, in parentheses, is field 2 in proc(5).
        let fields: Vec<&str> = text.rsplit_once(')')?.1.split_whitespace().collect();
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        Some(Stat { parent: field(4)?, ticks: (14..=17).filter_map(field).sum(), threads: field(20)? })
    }

    /// These lines of `status` or `smaps_rollup`, in bytes.
    pub fn memory<const N: usize>(&self, file: &str, names: [&str; N]) -> Option<[u64; N]> {
        let from = |path: &str| {
            let text = self.read(path)?;
            let mut sizes = [0; N];
            for (size, name) in sizes.iter_mut().zip(names) {
                let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_suffix(" kB"))?;
                *size = value.trim().parse::<u64>().ok()? << 10;
            }
            Some(sizes)
        };
        // The first thread may have ended before the others.
        from(file).or_else(|| {
            self.stat().filter(|stat| stat.threads > 1)?;
            let thread = numbers_in(&self.open("task")?)?.into_iter().find(|thread| *thread != self.pid)?;
            from(&format!("task/{thread}/{file}"))
        })
    }

    /// The files that it has open and that have no name.
    pub fn unlinked_files(&self) -> Vec<Statx> {
        let Some(dir) = self.open("fd") else { return Vec::new() };
        let files = numbers_in(&dir).into_iter().flatten();
        let files = files.filter_map(|fd| fs::statx(&dir, fd.to_string(), fs::AtFlags::empty(), scan::FIELDS).ok());
        files.filter(|file| file.stx_nlink == 0).collect()
    }

    /// Returns whether it was there to be killed.
    pub fn kill(&self) -> bool {
        self.open(".").is_some_and(|dir| rustix::process::pidfd_send_signal(dir, Signal::KILL).is_ok())
    }
}
