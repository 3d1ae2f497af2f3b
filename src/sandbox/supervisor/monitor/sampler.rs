//! Takes the samples on a thread of its own, so that they never hold up a stream or a signal. That
//! starts when the first sample is due, which a short command does not live to see.

use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::io::{Errno, Result};
use rustix::pipe::{PipeFlags, pipe_with};

use super::disk::Disk;
use super::interval::MAX_INTERVAL;
use super::memory::Memory;
use super::processes::Processes;
use crate::sandbox::counters::IoCounters;
use crate::sandbox::spec::DiskLimit;
use crate::sys::descriptors::becomes_readable;
use crate::sys::process::{self, Child};

/// What the monitor has done to the jail.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Kills {
    /// It ended the jail, or would have.
    pub for_disk: bool,
    /// How many processes it killed.
    pub for_memory: u64,
}

/// One byte in the log for each kill.
const FOR_DISK: u8 = b'd';
const FOR_MEMORY: u8 = b'm';

/// Either this or the thread owns the sampler, so there is no lock that a fork could find taken.
pub(crate) struct Monitor {
    sampler: Option<Sampler>,
    /// Dropping the sender ends the thread.
    thread: Option<(mpsc::Sender<Sampler>, JoinHandle<Option<Sampler>>)>,
    log: File,
    kills: Kills,
}

struct Sampler {
    disk: Disk,
    memory: Option<Memory>,
    init: OwnedFd,
    processes: Processes,
    /// A pipe, since the process that samples for a stopped supervisor shares no memory with that.
    log: OwnedFd,
}

impl Monitor {
    /// `files` are the streams that the jail writes to.
    pub fn new(
        disk: &DiskLimit,
        files: Vec<OwnedFd>,
        memory: Option<u64>,
        init: &Child,
        processes: Processes,
    ) -> Result<Self> {
        let (reader, log) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        let init = rustix::io::fcntl_dupfd_cloexec(&init.pidfd, 3)?;
        let sampler = Sampler { disk: Disk::new(disk, files)?, memory: memory.map(Memory::new), init, processes, log };
        Ok(Self { sampler: Some(sampler), thread: None, log: reader.into(), kills: Kills::default() })
    }

    /// When `tick` has work to do. Never, while the thread runs.
    pub fn due(&self) -> Option<Instant> {
        self.sampler.as_ref().map(Sampler::due)
    }

    /// Starts the thread once it is due. If there can be none, it takes the samples itself.
    pub fn tick(&mut self) {
        let Some(mut sampler) = self.sampler.take_if(|sampler| sampler.due() <= Instant::now()) else { return };
        let (sender, receiver) = mpsc::channel::<Sampler>();
        let work = move || {
            let mut sampler = receiver.recv().ok()?;
            while let Err(RecvTimeoutError::Timeout) = receiver.recv_timeout(sampler.sample()) {}
            Some(sampler)
        };
        if let Ok(thread) = std::thread::Builder::new().spawn(work) {
            let _ = sender.send(sampler);
            self.thread = Some((sender, thread));
        } else {
            sampler.sample();
            self.sampler = Some(sampler);
        }
    }

    /// Ends the thread. The next `tick` starts another.
    fn pause(&mut self) -> Option<&mut Sampler> {
        if let Some((sender, thread)) = self.thread.take() {
            drop(sender);
            self.sampler = thread.join().ok().flatten();
        }
        self.sampler.as_mut()
    }

    pub fn add_place(&mut self, place: OwnedFd) -> Result<()> {
        self.pause().ok_or(Errno::SRCH)?.disk.add_place(place)
    }

    /// A process that takes the samples while this one is stopped.
    pub fn fork_substitute(&mut self) -> Result<Child> {
        let sampler = self.pause().ok_or(Errno::SRCH)?;
        process::fork(|_| {
            loop {
                let pause = sampler.sample();
                if becomes_readable(&sampler.init, pause) {
                    return 0;
                }
            }
        })
    }

    pub fn kills(&mut self) -> Kills {
        let mut log = Vec::new();
        // It ends with EAGAIN, and keeps what it has read.
        let _ = self.log.read_to_end(&mut log);
        self.kills.for_disk |= log.contains(&FOR_DISK);
        self.kills.for_memory += log.iter().filter(|kill| **kill == FOR_MEMORY).count() as u64;
        self.kills
    }

    /// With the jail gone. `total` is what all of its processes wrote.
    pub fn finish(&mut self, total: IoCounters) -> Kills {
        self.pause();
        let mut kills = self.kills();
        kills.for_disk =
            kills.for_disk || self.sampler.as_mut().is_some_and(|sampler| sampler.disk.was_reached_by(total));
        kills
    }
}

impl Sampler {
    fn due(&self) -> Instant {
        self.memory.iter().map(Memory::due).fold(self.disk.due(), Instant::min)
    }

    /// Takes the samples that are due, and acts on them. Returns how long to pause.
    fn sample(&mut self) -> Duration {
        if self.disk.is_reached(&mut self.processes) {
            let _ = rustix::io::write(&self.log, &[FOR_DISK]);
            self.processes.end(&self.init);
            return MAX_INTERVAL;
        }
        if self.memory.as_mut().is_some_and(|memory| memory.enforce(&mut self.processes)) {
            let _ = rustix::io::write(&self.log, &[FOR_MEMORY]);
        }
        self.due().saturating_duration_since(Instant::now())
    }
}
