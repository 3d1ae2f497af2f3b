//! A bounded queue from any thread to a loop that polls.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, mpsc};

use rustix::event::{EventfdFlags, eventfd};

const MAX_WAITING: usize = 256;

/// It is readable while a message may wait.
pub(crate) struct Mailbox<T> {
    messages: mpsc::Receiver<T>,
    sender: MailboxSender<T>,
}

pub(crate) struct MailboxSender<T> {
    messages: mpsc::SyncSender<T>,
    wake: Arc<OwnedFd>,
}

impl<T> Mailbox<T> {
    pub fn new() -> rustix::io::Result<Self> {
        let wake = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let (sender, messages) = mpsc::sync_channel(MAX_WAITING);
        Ok(Self { messages, sender: MailboxSender { messages: sender, wake } })
    }

    pub fn sender(&self) -> MailboxSender<T> {
        self.sender.clone()
    }

    pub fn take_waiting(&self) -> Vec<T> {
        let _ = rustix::io::read(self, &mut [0; 8]);
        self.messages.try_iter().take(MAX_WAITING).collect()
    }
}

impl<T> AsFd for Mailbox<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.sender.wake.as_fd()
    }
}

impl<T> MailboxSender<T> {
    /// Waits for room. If the mailbox has gone, the message is dropped.
    pub fn send(&self, message: T) {
        if self.messages.send(message).is_ok() {
            let _ = rustix::io::write(&self.wake, &1u64.to_ne_bytes());
        }
    }
}

impl<T> Clone for MailboxSender<T> {
    fn clone(&self) -> Self {
        Self { messages: self.messages.clone(), wake: self.wake.clone() }
    }
}
