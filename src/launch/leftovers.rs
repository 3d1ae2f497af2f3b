//! What the commands of a jail that stays leave in the background.

use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::event::PollFlags;
use rustix::io::Errno;

use super::registry::ClientRequest;
use crate::sandbox::protocol::CommandId;
use crate::sandbox::supervisor::Supervisor;
use crate::util::poller::Poller;
use crate::util::seqpacket::SeqPacket;

/// Beyond this many, the oldest output is closed.
const MAX_OUTPUTS: usize = 256;

#[derive(Default)]
pub(super) struct Leftovers {
    /// By command: a client that has yet to leave, and the session to kill if it dies first.
    clients: BTreeMap<CommandId, (Arc<SeqPacket>, i32)>,
    /// A server must not fail at its first log line, so we read what it writes.
    outputs: BTreeMap<u64, OwnedFd>,
    last_output: u64,
}

#[derive(Clone, Copy)]
pub(super) enum LeftoverToken {
    Client(CommandId),
    Output(u64),
}

impl Leftovers {
    /// The death of a client ends its command's input, so the command may end before that death shows here.
    pub fn add(&mut self, id: CommandId, client: Arc<SeqPacket>, session: i32) {
        self.clients.insert(id, (client, session));
    }

    pub fn watch<'a, T>(&'a self, poller: &mut Poller<'a, T>, token: impl Fn(LeftoverToken) -> T) {
        for (id, (client, _)) in &self.clients {
            poller.add(token(LeftoverToken::Client(*id)), client, PollFlags::IN);
        }
        for (id, output) in &self.outputs {
            poller.add(token(LeftoverToken::Output(*id)), output, PollFlags::IN);
        }
    }

    pub fn handle(&mut self, token: LeftoverToken, supervisor: &Supervisor) {
        match token {
            LeftoverToken::Client(id) => {
                let Some((client, session)) = self.clients.get(&id) else { return };
                match client.receive_all() {
                    Some((ClientRequest::Leave, outputs)) => outputs.into_iter().for_each(|output| self.keep(output)),
                    Some(_) => return,
                    None => supervisor.kill_session(*session),
                }
                self.clients.remove(&id);
            }
            LeftoverToken::Output(id) => {
                let Some(output) = self.outputs.get(&id) else { return };
                let mut discarded = [MaybeUninit::<u8>::uninit(); 64 << 10];
                match rustix::io::read(output, &mut discarded) {
                    Ok(([_, ..], _)) | Err(Errno::AGAIN | Errno::INTR) => {}
                    _ => drop(self.outputs.remove(&id)),
                }
            }
        }
    }

    fn keep(&mut self, output: OwnedFd) {
        self.last_output += 1;
        self.outputs.insert(self.last_output, output);
        if self.outputs.len() > MAX_OUTPUTS {
            self.outputs.pop_first();
        }
    }
}
