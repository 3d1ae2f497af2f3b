//! Finds running jails, for `jail ps` and `jail kill`.
//!
//! Each supervisor listens on an abstract socket, which leaves no file behind and keeps its name
//! unique. It tells its own user, or root, what it runs, and hands over a pidfd of its init.

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, SystemTime};

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SendFlags, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::{self, Signal};
use serde::{Deserialize, Serialize};

use super::audit::text;
use crate::enter::END_SIGNAL;
use crate::error::{Context, Error, Result};
use crate::plan::GRACE;
use crate::policy::Policy;
use crate::sys::descriptors::{self, becomes_readable};
use crate::sys::net::peer;

const PREFIX: &str = "agent-jail/";
const MAX_NAME_LEN: usize = 64;
const MAX_WORDS: usize = 32;
/// How long a supervisor has to answer. One that is stopped does not.
const TIMEOUT: Duration = Duration::from_millis(500);

/// What a supervisor says of its jail.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Listing {
    pub name: String,
    /// The supervisor's.
    pub pid: i32,
    pub uid: u32,
    /// False while the supervisor is stopped. The fields below are then empty.
    pub responding: bool,
    pub started: String,
    pub workspace: String,
    pub command: Vec<String>,
}

impl Listing {
    pub(super) fn new(name: &str, policy: &Policy, words: &[OsString]) -> Self {
        Self {
            name: name.to_owned(),
            started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            workspace: text(policy.workspace().as_os_str()),
            command: words.iter().take(MAX_WORDS).map(|word| text(word)).collect(),
            ..Self::default()
        }
    }
}

pub(super) fn check_name(name: &str) -> Result<&str> {
    let valid =
        (1..=MAX_NAME_LEN).contains(&name.len()) && name.chars().all(|c| c.is_alphanumeric() || "._-@".contains(c));
    valid.then_some(name).ok_or_else(|| {
        Error::new(format_args!("`{name}` is not a valid name for a jail"))
            .with_fix("use up to 64 bytes of letters, digits and `._-@`")
    })
}

fn socket() -> rustix::io::Result<OwnedFd> {
    net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)
}

fn address(uid: u32, name: &str) -> rustix::io::Result<SocketAddrUnix> {
    SocketAddrUnix::new_abstract_name(format!("{PREFIX}{uid}/{name}").as_bytes())
}

/// A jail's entry, for as long as it runs.
pub(super) struct Registration {
    socket: OwnedFd,
    listing: Listing,
}

impl Registration {
    /// There is none inside a jail that may make no Unix socket.
    pub fn new(listing: Listing) -> Result<Option<Self>> {
        let listen = || {
            let socket = socket()?;
            net::bind(&socket, &address(process::geteuid().as_raw(), &listing.name)?)?;
            net::listen(&socket, 64).map(|()| socket)
        };
        match listen() {
            Err(Errno::ADDRINUSE) => {
                Err(Error::new(format_args!("a jail named `{}` is running already", listing.name))
                    .with_fix(format_args!("choose another --name, or end it with `jail kill {}`", listing.name)))
            }
            Err(Errno::PERM) => Ok(None),
            socket => Ok(Some(Self { socket: socket.cannot("register the jail")?, listing })),
        }
    }

    pub fn answer(&self, init: &OwnedFd) {
        let Ok(visitor) = net::accept_with(&self.socket, SocketFlags::CLOEXEC) else { return };
        // A visitor with no pid here is in another pid namespace: a jail on the host's network.
        if peer(&visitor).is_ok_and(|peer| peer.pid != 0 && [0, process::geteuid().as_raw()].contains(&peer.uid)) {
            let listing = serde_json::to_vec(&self.listing).unwrap_or_default();
            let _ = descriptors::send(&visitor, &listing, &[init.as_fd()], SendFlags::DONTWAIT);
        }
    }
}

impl AsFd for Registration {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// A jail that some process supervises.
#[derive(Debug)]
pub struct Running {
    pub listing: Listing,
    connection: OwnedFd,
    init: Option<OwnedFd>,
}

/// The jails of this user, or for root of all users, in this network namespace.
pub fn running() -> Result<Vec<Running>> {
    let table = std::fs::read("/proc/net/unix").cannot("list the sockets")?;
    let table = String::from_utf8_lossy(&table);
    let names = table.lines().filter_map(|line| line.split_once(&format!(" @{PREFIX}"))?.1.split_once('/'));
    let names: std::collections::BTreeSet<(&str, u32)> =
        names.filter_map(|(uid, name)| Some((name, uid.parse().ok()?))).collect();
    let me = process::geteuid();
    let visible = names.into_iter().filter(|(_, uid)| me.is_root() || *uid == me.as_raw());
    let asked: Vec<Running> = visible.filter_map(|(name, uid)| Running::ask(name, uid)).collect();
    let until = std::time::Instant::now() + TIMEOUT;
    Ok(asked
        .into_iter()
        .filter_map(|jail| jail.hear(until.saturating_duration_since(std::time::Instant::now())))
        .collect())
}

impl Running {
    /// Anyone can bind any name, so the kernel must confirm whose it is.
    fn ask(name: &str, uid: u32) -> Option<Self> {
        let connection = socket().ok()?;
        net::connect(&connection, &address(uid, check_name(name).ok()?).ok()?).ok()?;
        let peer = peer(&connection).ok().filter(|peer| peer.uid == uid && peer.pid != 0)?;
        let listing = Listing { name: name.to_owned(), pid: peer.pid, uid, ..Listing::default() };
        Some(Self { listing, connection, init: None })
    }

    /// There is nothing to hear from a jail that has ended meanwhile.
    fn hear(mut self, patience: Duration) -> Option<Self> {
        if becomes_readable(&self.connection, patience) {
            let mut answer = vec![0; 256 << 10];
            let (length, [init, ..]) = descriptors::receive(&self.connection, &mut answer).ok()?;
            let Listing { started, workspace, command, .. } = serde_json::from_slice(answer.get(..length)?).ok()?;
            self.listing = Listing { responding: true, started, workspace, command, ..self.listing };
            self.init = init;
        }
        Some(self)
    }

    /// Kills every process of the jail, and returns when they have gone.
    pub fn kill(self) -> Result<()> {
        let name = self.listing.name.clone();
        let woken = match (&self.init, process::Pid::from_raw(self.listing.pid)) {
            (None, Some(supervisor)) => {
                process::kill_process(supervisor, Signal::CONT).ok().and_then(|()| self.hear(10 * TIMEOUT))
            }
            _ => Some(self),
        };
        let Some(Self { init, connection, .. }) = woken else { return Ok(()) };
        let init = init.ok_or_else(|| {
            Error::new(format_args!("the supervisor of `{name}` does not answer"))
                .with_fix("kill its pid, which `jail ps` shows")
        })?;
        drop(connection);
        for signal in [END_SIGNAL, Signal::KILL] {
            match process::pidfd_send_signal(&init, signal) {
                Ok(()) if !becomes_readable(&init, 5 * GRACE) => {}
                Ok(()) | Err(Errno::SRCH) => return Ok(()),
                Err(errno) => return Err(errno).cannot(format_args!("kill `{name}`")),
            }
        }
        Err(Error::new(format_args!("`{name}` is killed, but a process of it is stuck in the kernel")))
    }
}
