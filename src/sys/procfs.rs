//! What a `/proc` that we hold says of its processes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{self, Dir, Mode, OFlags, Statx, StatxFlags};
use rustix::process::Signal;

#[derive(Clone, Copy)]
pub struct Process<'a> {
    pub proc: &'a OwnedFd,
    pub pid: u32,
}

/// What anyone may read of a process.
pub struct ProcessStat {
    /// All of its threads have.
    pub has_ended: bool,
    pub parent: u32,
    pub group: u32,
    pub session: u32,
    /// That of its terminal.
    pub foreground_group: Option<u32>,
    /// Its own CPU time, and that of the children that it has waited for.
    pub ticks: u64,
    threads: u64,
}

pub fn write(proc: impl AsFd, file: &str, text: &str) -> rustix::io::Result<()> {
    rustix::io::write(fs::openat(proc, file, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?, text.as_bytes())
        .map(drop)
}

pub fn numbers_in(dir: &OwnedFd) -> Option<Vec<u32>> {
    let dir = fs::openat(dir, c".", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let entries = Dir::new(dir).ok()?.map_while(Result::ok);
    Some(entries.filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok()).collect())
}

pub fn stat_all(proc: &OwnedFd) -> Option<BTreeMap<u32, ProcessStat>> {
    Some(numbers_in(proc)?.into_iter().filter_map(|pid| Some((pid, Process { proc, pid }.stat()?))).collect())
}

/// `pids`, and then their descendants, each after its parent.
pub fn with_descendants(all: &BTreeMap<u32, ProcessStat>, mut pids: Vec<u32>) -> Vec<u32> {
    let (mut children, given) = (BTreeMap::<u32, Vec<u32>>::new(), BTreeSet::from_iter(pids.clone()));
    for (pid, stat) in all.iter().filter(|(pid, _)| !given.contains(pid)) {
        children.entry(stat.parent).or_default().push(*pid);
    }
    let mut next = 0;
    while let Some(parent) = pids.get(next) {
        pids.extend(children.remove(parent).unwrap_or_default());
        next += 1;
    }
    pids
}

impl Process<'_> {
    pub fn open(&self, name: &str) -> Option<OwnedFd> {
        fs::openat(self.proc, format!("{}/{name}", self.pid), OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()
    }

    fn read(&self, name: &str) -> Option<String> {
        let mut bytes = Vec::with_capacity(4096);
        File::from(self.open(name)?).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    pub fn stat(&self) -> Option<ProcessStat> {
        let text = self.read("stat")?;
        // The name, in parentheses, is field 2 in proc(5).
        let fields: Vec<&str> = text.rsplit_once(')')?.1.split_whitespace().collect();
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        let id = |number: usize| field(number).map(|id| id as u32);
        Some(ProcessStat {
            has_ended: matches!(fields.first(), Some(&"Z" | &"X")) && field(20)? <= 1,
            parent: id(4)?,
            group: id(5).unwrap_or(0),
            session: id(6).unwrap_or(0),
            foreground_group: id(8),
            ticks: (14..=17).filter_map(field).sum(),
            threads: field(20)?,
        })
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
    pub fn unlinked_files(&self, fields: StatxFlags) -> Vec<Statx> {
        let Some(dir) = self.open("fd") else { return Vec::new() };
        let files = numbers_in(&dir).into_iter().flatten();
        let files = files.filter_map(|fd| fs::statx(&dir, fd.to_string(), fs::AtFlags::empty(), fields).ok());
        files.filter(|file| file.stx_nlink == 0).collect()
    }

    /// What it calls itself.
    pub fn name(&self) -> Option<String> {
        Some(self.read("comm")?.strip_suffix('\n')?.to_owned())
    }

    /// The inode of the UDP socket that has `port` in its network namespace.
    pub fn udp_socket_on(&self, port: u16) -> Option<u64> {
        let (tables, end) = (["net/udp", "net/udp6"].map(|table| self.read(table)), format!(":{port:04X}"));
        tables.iter().flatten().flat_map(|table| table.lines()).find_map(|line| {
            let fields: Vec<&str> = line.split_whitespace().collect();
            fields.get(1).filter(|local| local.ends_with(&end)).and(fields.get(9))?.parse().ok()
        })
    }

    pub fn has_socket(&self, inode: u64) -> bool {
        let (Some(dir), wanted) = (self.open("fd"), format!("socket:[{inode}]")) else { return false };
        let mut links = numbers_in(&dir).into_iter().flatten().map(|fd| fs::readlinkat(&dir, fd.to_string(), []));
        links.any(|link| link.is_ok_and(|link| link.as_bytes() == wanted.as_bytes()))
    }

    /// Returns whether it was there to be killed.
    pub fn kill(&self) -> bool {
        self.open(".").is_some_and(|dir| rustix::process::pidfd_send_signal(dir, Signal::KILL).is_ok())
    }
}
