//! Stands between systemd and a wrapped service: passes its sockets in, and its notifications out.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use rustix::net::RecvFlags;

use crate::error::{Context, Result};
use crate::sandbox::spec::NOTIFY_PATH;
use crate::sys::descriptors;

/// What a service may say. Not MAINPID, whose pids mean nothing outside, nor anything with a descriptor.
const NOTIFICATIONS: [&str; 9] = [
    "READY",
    "RELOADING",
    "STOPPING",
    "STATUS",
    "ERRNO",
    "WATCHDOG",
    "WATCHDOG_USEC",
    "EXTEND_TIMEOUT_USEC",
    "MONOTONIC_USEC",
];

/// What systemd gave us for the command.
#[derive(Default)]
pub(super) struct Activation {
    pub sockets: Vec<OwnedFd>,
    pub manager: Option<SocketAddr>,
}

impl Activation {
    /// Takes what the command's `variables` announce, if we stand `in_front` of it, and rewrites them.
    pub fn take(variables: &mut BTreeMap<OsString, OsString>, in_front: bool) -> Result<Self> {
        let mut activation = Self::default();
        let number = |variables: &BTreeMap<OsString, OsString>, name: &str| {
            variables.get(OsStr::new(name))?.to_str()?.parse::<u32>().ok()
        };
        let is_for_us =
            |variables: &BTreeMap<_, _>, name| in_front && number(variables, name) == Some(std::process::id());
        // It names our own process, and the command's has none yet. Without it, a service goes by LISTEN_PID.
        variables.remove(OsStr::new("LISTEN_PIDFDID"));
        if is_for_us(variables, "LISTEN_PID") {
            activation.sockets = descriptors::inherited(number(variables, "LISTEN_FDS").unwrap_or(0))
                .cannot("take the sockets of LISTEN_FDS")?;
        } else {
            variables
                .retain(|name, _| !["LISTEN_PID", "LISTEN_FDS", "LISTEN_FDNAMES"].iter().any(|ours| name == *ours));
        }
        if variables.contains_key(OsStr::new("WATCHDOG_PID")) && !is_for_us(variables, "WATCHDOG_PID") {
            variables.retain(|name, _| name != "WATCHDOG_PID" && name != "WATCHDOG_USEC");
        }
        if let Some(name) = variables.remove(OsStr::new("NOTIFY_SOCKET")).filter(|_| in_front) {
            let abstract_name = name.as_encoded_bytes().strip_prefix(b"@");
            activation.manager = Some(
                abstract_name
                    .map_or_else(|| SocketAddr::from_pathname(&name), SocketAddr::from_abstract_name)
                    .cannot("use NOTIFY_SOCKET")?,
            );
            variables.insert("NOTIFY_SOCKET".into(), NOTIFY_PATH.to_string_lossy().as_ref().into());
        }
        Ok(activation)
    }
}

/// Says again, as the unit's main process, what the service says.
pub(super) struct Notifier {
    pub inside: OwnedFd,
    pub manager: SocketAddr,
}

impl Notifier {
    pub fn pass_on(&self) {
        let mut bytes = [0; 4096];
        while let Ok((length, _)) = rustix::net::recv(&self.inside, &mut bytes[..], RecvFlags::DONTWAIT) {
            let text = String::from_utf8_lossy(&bytes[..length]);
            let said: Vec<&str> = text
                .lines()
                .filter(|line| line.split_once('=').is_some_and(|(key, _)| NOTIFICATIONS.contains(&key)))
                .collect();
            if !said.is_empty() {
                // If this is lost, systemd's own time limits say so.
                let _ = UnixDatagram::unbound()
                    .and_then(|socket| socket.send_to_addr(said.join("\n").as_bytes(), &self.manager));
            }
        }
    }
}
