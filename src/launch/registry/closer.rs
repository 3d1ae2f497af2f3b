//! Closes the connections of strangers on a thread. One can hold a socket that lingers, whose closing takes
//! as long as its sender likes.

use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};

use crate::util::seqpacket::SeqPacket;

const MAX_WAITING: usize = 64;

/// A connection, what came with it, and its place in the count.
type Refused = (SeqPacket, Vec<OwnedFd>, Arc<()>);

#[derive(Default)]
pub(super) struct Closer {
    queue: Option<mpsc::Sender<Refused>>,
    /// Each that waits holds a clone.
    waiting: Arc<()>,
}

impl Closer {
    pub fn is_full(&self) -> bool {
        Arc::strong_count(&self.waiting) > MAX_WAITING
    }

    /// If there can be no thread, it closes them here.
    pub fn close(&mut self, client: SeqPacket, fds: Vec<OwnedFd>) {
        tracing::debug!("refused a client");
        if self.queue.is_none() {
            let (queue, waiting) = mpsc::channel();
            self.queue = std::thread::Builder::new().spawn(|| waiting.into_iter().for_each(drop)).ok().map(|_| queue);
        }
        if let Some(queue) = &self.queue {
            let _ = queue.send((client, fds, self.waiting.clone()));
        }
    }
}
