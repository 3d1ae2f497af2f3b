//! The interceptor's connection to the supervisor.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::net::{self, RecvFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::oneshot;

use super::protocol::{Answer, FromInterceptor, ToInterceptor};
use crate::rules::Host;
use crate::sys::descriptors::watch_in_runtime;
use crate::util::seqpacket::SeqPacket;
use crate::util::sync::lock;

type AnswerWithFd = (Answer, Option<OwnedFd>);

pub(super) struct SupervisorLink {
    channel: SeqPacket,
    /// The same socket.
    watched: AsyncFd<OwnedFd>,
    last_id: AtomicU64,
    waiting: Mutex<BTreeMap<u64, oneshot::Sender<AnswerWithFd>>>,
}

impl SupervisorLink {
    pub fn new(channel: SeqPacket) -> io::Result<Self> {
        let watched = watch_in_runtime(channel.as_fd().try_clone_to_owned()?)?;
        Ok(Self { channel, watched, last_id: AtomicU64::new(0), waiting: Mutex::default() })
    }

    /// Returns whether it was sent. The supervisor has a thread that only reads, so this never waits for long.
    pub fn tell(&self, message: &FromInterceptor) -> bool {
        self.channel.send(message, None).is_ok()
    }

    /// Sends what `message` makes of a new id.
    pub async fn ask(&self, message: impl FnOnce(u64) -> FromInterceptor) -> Option<AnswerWithFd> {
        let (id, (sender, receiver)) = (self.last_id.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        if !self.tell(&message(id)) {
            return None;
        }
        lock(&self.waiting).insert(id, sender);
        receiver.await.ok()
    }

    /// Delivers answers until the jail makes a connection. `None` once the supervisor has gone.
    pub async fn next_connection(&self) -> Option<(Host, u16, OwnedFd)> {
        loop {
            let peek = |channel: &OwnedFd| Ok(net::recv(channel, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT)?);
            self.watched.async_io(Interest::READABLE, peek).await.ok()?;
            match self.channel.receive()? {
                (ToInterceptor::Serve { host, port }, Some(socket)) => return Some((host, port, socket)),
                // We have run out of descriptors.
                (ToInterceptor::Serve { .. }, None) => {}
                (ToInterceptor::Answer { id, answer }, fd) => {
                    if let Some(sender) = lock(&self.waiting).remove(&id) {
                        let _ = sender.send((answer, fd));
                    }
                }
            }
        }
    }
}
