//! Threads for work that blocks, such as resolving and connecting.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};

use crate::util::sync::lock;

const MAX_THREADS: usize = 64;
const MAX_WAITING: usize = 8192;

type Job = Box<dyn FnOnce() + Send>;

/// A thread starts only when all are busy. Once this is dropped, each ends by itself.
pub(super) struct Workers {
    queue: mpsc::SyncSender<Job>,
    shared: Arc<Shared>,
    threads: usize,
}

struct Shared {
    jobs: Mutex<mpsc::Receiver<Job>>,
    unfinished: AtomicUsize,
}

impl Workers {
    pub fn new() -> Self {
        let (queue, jobs) = mpsc::sync_channel(MAX_WAITING);
        Self { queue, shared: Arc::new(Shared { jobs: Mutex::new(jobs), unfinished: AtomicUsize::new(0) }), threads: 0 }
    }

    /// Returns whether `job` is going to run.
    pub fn run(&mut self, job: impl FnOnce() + Send + 'static) -> bool {
        if self.shared.unfinished.fetch_add(1, Ordering::Relaxed) >= self.threads && self.threads < MAX_THREADS {
            let shared = self.shared.clone();
            self.threads += usize::from(std::thread::Builder::new().spawn(move || shared.work()).is_ok());
        }
        self.threads > 0 && self.queue.try_send(Box::new(job)).is_ok()
    }
}

impl Shared {
    fn work(&self) {
        let next = || lock(&self.jobs).recv().ok();
        while let Some(job) = next() {
            job();
            self.unfinished.fetch_sub(1, Ordering::Relaxed);
        }
    }
}
