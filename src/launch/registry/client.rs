//! The client's side: `jail ps`, `stop` and `kill`, and the connection that `exec` uses.

use super::address::address;
use std::collections::BTreeSet;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::sys::socket::sockopt::PeerCredentials;
use nix::sys::socket::{self as nix_socket, ControlMessageOwned, MsgFlags, getsockopt};
use rustix::io::Errno;
use rustix::net;

use super::address::{PREFIX, check_name, open_namespaces, socket, take_same_namespaces};
use super::protocol::{ClientRequest, Greeting, Listing, Reply};
use crate::error::{Context, Error, Result};
use crate::sys::descriptors::becomes_readable;
use crate::sys::result::from_nix;
use crate::util::seqpacket::SeqPacket;

/// How long a supervisor has to answer `ps`. One that is stopped does not.
const LIST_TIMEOUT: Duration = Duration::from_millis(500);
/// How long it has for anything else. Stopping takes two grace periods at most.
const TIMEOUT: Duration = Duration::from_secs(30);

/// A connection to a supervisor that was started where we are.
pub(crate) struct SupervisorConnection {
    pub socket: SeqPacket,
    pub(super) name: String,
    pub(super) uid: u32,
    pid: i32,
    /// Ours, which prove to the supervisor that we are in its.
    namespaces: Vec<OwnedFd>,
}

impl SupervisorConnection {
    /// Our own jail of that name. For root also another user's, if only one has it.
    pub fn find(name: &str) -> Result<Self> {
        let me = rustix::process::geteuid();
        let own = Self::open(check_name(name)?, me.as_raw());
        let others = if me.is_root() && matches!(own, Ok(None)) { names()? } else { BTreeSet::new() };
        let mut found = Vec::from_iter(own?);
        for (_, uid) in others.iter().filter(|(other, _)| other == name) {
            found.extend(Self::open(name, *uid).ok().flatten());
        }
        match found.pop() {
            Some(connection) if found.is_empty() => Ok(connection),
            Some(_) => Err(Error::new(format_args!("several users have a jail named `{name}`"))
                .with_fix("run this as the one that you mean")),
            None => Err(Error::new(format_args!("no jail named `{name}` is running"))
                .with_fix("`jail ps` lists those that are")),
        }
    }

    /// To the jail of a `Sandbox`, which holds the other end of `owner`.
    pub fn through(owner: &SeqPacket, name: &str) -> Result<Self> {
        let (socket, theirs) = SeqPacket::pair().cannot("make a socket pair")?;
        net::sockopt::set_socket_passcred(&socket, true).cannot("make a socket pair")?;
        owner.send(&(), [theirs.as_fd()]).map_err(|_| Error::new(format_args!("the jail `{name}` has ended")))?;
        let (uid, pid) = (rustix::process::geteuid().as_raw(), rustix::process::getpid().as_raw_pid());
        Ok(Self { socket, name: name.to_owned(), uid, pid, namespaces: own_namespaces()? })
    }

    /// Anyone can bind any name, so the kernel must confirm whose it is.
    pub(super) fn open(name: &str, uid: u32) -> Result<Option<Self>> {
        let connect = || {
            let socket = socket()?;
            net::sockopt::set_socket_passcred(&socket, true)?;
            net::connect(&socket, &address(uid, name)?)?;
            rustix::io::ioctl_fionbio(&socket, false)?;
            Ok((getsockopt(&socket, PeerCredentials).map_err(from_nix)?, socket))
        };
        let (peer, socket) = match connect() {
            Err(Errno::CONNREFUSED | Errno::PERM) => return Ok(None),
            connected => connected.cannot(format_args!("reach the jail `{name}`"))?,
        };
        let namespaces = own_namespaces()?;
        if peer.uid() != uid
            || !open_namespaces(peer.pid()).is_ok_and(|mut theirs| take_same_namespaces(&mut theirs, &namespaces))
        {
            return Err(Error::new(format_args!("the name `{name}` belongs to a jail that was started elsewhere"))
                .with_fix("run this where it was started: on the host, or in the same enclosing jail"));
        }
        Ok(Some(Self { socket: socket.into(), name: name.to_owned(), uid, pid: peer.pid(), namespaces }))
    }

    pub fn greeting(&self) -> Result<Greeting> {
        self.greeting_within(TIMEOUT)
    }

    /// The pid that `open` has checked is that of whoever once listened, and may be another process's by now.
    /// So the greeting must come from that pid too.
    fn greeting_within(&self, timeout: Duration) -> Result<Greeting> {
        if !becomes_readable(&self.socket, timeout) {
            return Err(Error::new(format_args!("the supervisor of `{}` does not answer", self.name))
                .with_fix("continue or kill its pid, which `jail ps` shows"));
        }
        let is_from_peer = self.sender_of_next_message() == Some(self.pid)
            && net::sockopt::set_socket_passcred(&self.socket, false).is_ok();
        self.socket.receive().filter(|_| is_from_peer).map(|(greeting, _)| greeting).ok_or_else(|| self.has_ended())
    }

    fn sender_of_next_message(&self) -> Option<i32> {
        let mut space = nix::cmsg_space!(libc::ucred);
        let message =
            nix_socket::recvmsg::<()>(self.socket.as_fd().as_raw_fd(), &mut [], Some(&mut space), MsgFlags::MSG_PEEK)
                .ok()?;
        match message.cmsgs().ok()?.next()? {
            ControlMessageOwned::ScmCredentials(sender) => Some(sender.pid()),
            _ => None,
        }
    }

    /// The first one, which must follow the greeting.
    pub fn request(&self, request: &ClientRequest, fds: &[OwnedFd]) -> Result<()> {
        match self.socket.send(request, self.namespaces.iter().chain(fds).map(AsFd::as_fd)) {
            Err(Errno::PIPE | Errno::CONNRESET) => Err(self.has_ended()),
            sent => sent.cannot(format_args!("reach the jail `{}`", self.name)),
        }
    }

    pub fn has_ended(&self) -> Error {
        Error::new(format_args!("the jail `{}` has ended", self.name))
    }

    /// Returns when the jail has gone.
    pub fn stop(self, at_once: bool) -> Result<()> {
        if !becomes_readable(&self.socket, LIST_TIMEOUT) {
            let _ = crate::sys::signal::send(self.pid, libc::SIGCONT);
        }
        match self.greeting().and_then(|_| self.request(&ClientRequest::Stop { at_once }, &[])) {
            Err(error) if error == self.has_ended() => Ok(()),
            Ok(()) if !becomes_readable(&self.socket, TIMEOUT) => {
                Err(Error::new(format_args!("`{}` is killed, but a process of it is stuck in the kernel", self.name)))
            }
            result => result,
        }
    }

    /// Sends `request`, and waits for its one reply.
    pub fn call(&self, request: &ClientRequest) -> Result<Reply> {
        self.greeting().and_then(|_| self.request(request, &[]))?;
        match self.socket.receive().ok_or_else(|| self.has_ended())? {
            (Reply::Failed(error), _) => Err(error),
            (reply, _) => Ok(reply),
        }
    }

    /// None from a supervisor that does not answer in time, and an error from one whose jail has ended meanwhile.
    fn query(&self, request: &ClientRequest, deadline: Instant) -> Result<Option<Reply>> {
        if becomes_readable(&self.socket, deadline.saturating_duration_since(Instant::now())) {
            self.greeting().and_then(|_| self.request(request, &[]))?;
            if becomes_readable(&self.socket, 10 * LIST_TIMEOUT) {
                return Ok(Some(self.socket.receive().ok_or_else(|| self.has_ended())?.0));
            }
        }
        Ok(None)
    }
}

/// Sends `request` to each supervisor that we may ask, and passes `read` its reply, if one comes in time.
pub(super) fn query_all(
    request: &ClientRequest,
    mut read: impl FnMut(&SupervisorConnection, Option<Reply>),
) -> Result<()> {
    // Each connection takes three descriptors.
    for names in Vec::from_iter(names()?).chunks(100) {
        let connections =
            Vec::from_iter(names.iter().filter_map(|(name, uid)| SupervisorConnection::open(name, *uid).ok()?));
        let deadline = Instant::now() + LIST_TIMEOUT;
        for connection in &connections {
            if let Ok(reply) = connection.query(request, deadline) {
                read(connection, reply);
            }
        }
    }
    Ok(())
}

fn own_namespaces() -> Result<Vec<OwnedFd>> {
    open_namespaces("self").cannot("open our namespaces in /proc")
}

/// The names that are bound in this network namespace, each with its uid: ours, or for root everyone's.
pub(super) fn names() -> Result<BTreeSet<(String, u32)>> {
    let (table, me) = (std::fs::read("/proc/net/unix").cannot("list the sockets")?, rustix::process::geteuid());
    let table = String::from_utf8_lossy(&table);
    let names = table.lines().filter_map(|line| line.split_once(&format!(" @{PREFIX}"))?.1.split_once('/'));
    let names = names.filter_map(|(uid, name)| Some((check_name(name).ok()?.to_owned(), uid.parse().ok()?)));
    Ok(names.filter(|(_, uid)| me.is_root() || *uid == me.as_raw()).collect())
}

/// A jail that some process supervises.
#[derive(Debug)]
pub struct Running {
    pub listing: Listing,
}

impl Running {
    /// Kills every process of the jail, and returns when they have gone.
    pub fn kill(self) -> Result<()> {
        let connection = SupervisorConnection::open(&self.listing.name, self.listing.uid)?;
        connection
            .filter(|connection| connection.pid == self.listing.pid)
            .map_or(Ok(()), |connection| connection.stop(true))
    }
}

/// The jails of this user, or for root of all users, that were started where we are.
pub fn running() -> Result<Vec<Running>> {
    let mut running = Vec::new();
    query_all(&ClientRequest::List, |SupervisorConnection { name, pid, uid, .. }, reply| {
        let listing = if let Some(Reply::Listing(listing)) = reply { listing } else { Listing::default() };
        running.push(Running { listing: Listing { name: name.clone(), pid: *pid, uid: *uid, ..listing } });
    })?;
    Ok(running)
}

/// Sends SIGTERM to every process of the jail `name`, and SIGKILL five seconds later. Returns when they have gone.
pub fn stop(name: &str) -> Result<()> {
    SupervisorConnection::find(name)?.stop(false)
}

/// Kills every process of the jail `name`, and returns when they have gone.
pub fn kill(name: &str) -> Result<()> {
    SupervisorConnection::find(name)?.stop(true)
}
