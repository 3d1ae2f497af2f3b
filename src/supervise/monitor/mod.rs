//! Holds the limits that the kernel does not, by sampling: disk, and memory where there is no cgroup.
//!
//! The work is on a thread of its own, so that it never holds up a stream or a signal. That starts
//! when the first sample is due, which a short command does not live to see.

mod disk;
mod filesystems;
mod memory;
mod processes;
mod scan;
mod share;
mod writes;

use std::io::Read;
use std::os::fd::OwnedFd;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::pipe::{PipeFlags, pipe_with};

pub(crate) use disk::Disk;
pub(super) use memory::Memory;
pub(crate) use processes::Processes;

use crate::enter::{Channel, END_SIGNAL, IoCounters};
use crate::sys::process::Child;

/// The intervals between samples assume that no jail takes more bytes a second than this.
const MAX_RATE: f64 = (4u64 << 30) as f64;
const MIN_INTERVAL: Duration = Duration::from_millis(8);
const MAX_INTERVAL: Duration = Duration::from_secs(1);

/// How long a jail needs, at least, to take so many bytes.
fn time_to_take(bytes: u64) -> Duration {
    Duration::from_secs_f64(bytes as f64 / MAX_RATE).clamp(MIN_INTERVAL, MAX_INTERVAL)
}

/// What the monitor has done to the jail.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Kills {
    /// It ended the jail, or would have.
    pub for_disk: bool,
    /// How many processes it killed.
    pub for_memory: u64,
}

/// One byte in the log for each kill.
const FOR_DISK: u8 = b'd';
const FOR_MEMORY: u8 = b'm';

pub(super) struct Monitor {
    sampler: Arc<Mutex<Sampler>>,
    /// When `tick` has work to do. Never, once the thread runs.
    due: Option<Instant>,
    /// Dropping the sender ends the thread.
    thread: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
    /// The reading end of the sampler's log.
    log: Option<std::io::PipeReader>,
}

pub(super) struct Sampler {
    disk: Disk,
    memory: Option<Memory>,
    jail: Option<Target>,
}

/// The sampler's hold on the jail.
struct Target {
    init: OwnedFd,
    processes: Processes,
    /// A pipe, since the process that samples for a stopped supervisor shares no memory with that.
    log: OwnedFd,
}

impl Monitor {
    pub fn new(disk: Disk, memory: Option<Memory>) -> Self {
        let sampler = Sampler { disk, memory, jail: None };
        Self { due: Some(sampler.due()), sampler: Arc::new(Mutex::new(sampler)), thread: None, log: None }
    }

    /// How soon `tick` must be called.
    pub fn timeout(&self) -> Option<Duration> {
        self.due.map(|due| due.saturating_duration_since(Instant::now()))
    }

    /// Starts the thread once it is due. If there can be none, it takes the samples itself.
    pub fn tick(&mut self, init: &Child, channel: &Arc<Channel>) -> rustix::io::Result<()> {
        if self.due.is_none_or(|due| due > Instant::now()) {
            return Ok(());
        }
        self.attach(init, channel)?;
        let (sampler, (stop, stopped)) = (self.sampler.clone(), mpsc::channel());
        let spawned = std::thread::Builder::new().spawn(move || {
            loop {
                let pause = lock(&sampler).sample();
                if stopped.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
            }
        });
        match spawned {
            Ok(thread) => (self.thread, self.due) = (Some((stop, thread)), None),
            Err(_) => self.due = Some(Instant::now() + lock(&self.sampler).sample()),
        }
        Ok(())
    }

    /// Gives the sampler what it needs to act on the jail.
    pub fn attach(&mut self, init: &Child, channel: &Arc<Channel>) -> rustix::io::Result<()> {
        if self.log.is_none() {
            let (reader, log) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
            let processes = Processes::of_jail(init.pid, channel);
            let init = rustix::io::fcntl_dupfd_cloexec(&init.pidfd, 3)?;
            lock(&self.sampler).jail = Some(Target { init, processes, log });
            self.log = Some(reader.into());
        }
        Ok(())
    }

    /// The sampler, between two samples. For a `fork`.
    pub fn sampler(&self) -> Arc<Mutex<Sampler>> {
        self.sampler.clone()
    }

    /// With the jail gone. `total` is what all of its processes wrote.
    pub fn finish(&mut self, total: IoCounters) -> Kills {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            let _ = thread.join();
        }
        let mut log = Vec::new();
        if let Some(reader) = &mut self.log {
            // It ends with EAGAIN, and keeps what it has read.
            let _ = reader.read_to_end(&mut log);
        }
        Kills {
            for_disk: log.contains(&FOR_DISK) || lock(&self.sampler).disk.was_reached_by(total),
            for_memory: log.iter().filter(|kill| **kill == FOR_MEMORY).count() as u64,
        }
    }
}

pub(super) fn lock(sampler: &Mutex<Sampler>) -> MutexGuard<'_, Sampler> {
    sampler.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Sampler {
    fn due(&self) -> Instant {
        self.memory.iter().map(Memory::due).fold(self.disk.due(), Instant::min)
    }

    /// Takes the samples that are due, and acts on them. Returns how long to pause.
    pub fn sample(&mut self) -> Duration {
        let Some(Target { init, processes, log }) = &mut self.jail else { return MAX_INTERVAL };
        if self.disk.is_reached(processes) {
            let _ = rustix::io::write(&log, &[FOR_DISK]);
            // It fails only if the init has gone.
            let _ = rustix::process::pidfd_send_signal(init, END_SIGNAL);
            return MAX_INTERVAL;
        }
        if let Some(memory) = &mut self.memory
            && memory.enforce(processes)
        {
            let _ = rustix::io::write(&log, &[FOR_MEMORY]);
        }
        self.due().saturating_duration_since(Instant::now())
    }
}
