//! What the supervisor and the interceptor say to each other.

use std::io;
use std::os::fd::OwnedFd;

use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::authority::Authority;
use crate::gateway::protocol::ForwardProxy;
use crate::rules::{Host, HostRule, RequestRule};
use crate::sandbox::SecretUse;
use crate::sandbox::spec::Ids;
use crate::util::memory_file;

pub(in crate::gateway) const MAX_SECRET_LEN: usize = 16 << 10;

/// Its memory is cleared when it is dropped.
pub(crate) type SecretText = Zeroizing<String>;

/// The first message. The `Vault` comes with it.
#[derive(Serialize, Deserialize)]
pub(in crate::gateway) struct InterceptorSetup {
    pub rules: Vec<RequestRule>,
    pub credentials: Vec<CredentialSpec>,
    /// What an upstream server's certificate must come from, as PEM.
    pub roots: String,
    pub user: Option<Ids>,
    pub supervisor: i32,
}

/// A secret or the login of a package index, without its value.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::gateway) struct CredentialSpec {
    pub name: String,
    pub hosts: Vec<HostRule>,
    pub placeholder: String,
    pub renewal: Renewal,
    /// For a login. Its value is a whole `Authorization` header, which downloads from that index get.
    pub index_path: Option<String>,
}

impl CredentialSpec {
    pub fn is_secret(&self) -> bool {
        self.index_path.is_none()
    }
}

/// Where a newer value comes from.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::gateway) enum Renewal {
    Never,
    File,
    Command,
}

/// All that must stay secret.
#[derive(Serialize, Deserialize)]
pub(in crate::gateway) struct Vault {
    pub authority: Authority,
    /// One for each credential.
    pub values: Vec<SecretText>,
}

impl Vault {
    pub fn store(&self) -> io::Result<OwnedFd> {
        // With room for every character to be escaped, it never grows and leaves no copy.
        let room = 4096 + self.values.iter().map(|value| 2 * value.len() + 3).sum::<usize>();
        let mut bytes = Zeroizing::new(Vec::with_capacity(room));
        serde_json::to_writer(&mut *bytes, self)?;
        memory_file::create(&bytes)
    }

    pub fn load(file: &OwnedFd) -> io::Result<Self> {
        let mut bytes = Zeroizing::new(vec![0; rustix::fs::fstat(file)?.st_size as usize]);
        Ok(serde_json::from_slice(memory_file::read(file, &mut bytes)?)?)
    }
}

#[derive(Serialize, Deserialize)]
pub(in crate::gateway) enum ToInterceptor {
    /// With a connection that the jail has made.
    Serve {
        host: Host,
        port: u16,
    },
    Answer {
        id: u64,
        answer: Answer,
    },
}

#[derive(Serialize, Deserialize)]
pub(in crate::gateway) enum Answer {
    /// With the connection.
    Dialed(Route),
    /// With a file that holds the value.
    Renewed,
    Failed(String),
}

#[derive(Serialize, Deserialize)]
pub(in crate::gateway) struct Route {
    pub proxy: Option<ForwardProxy>,
    /// It leads straight to an address that the policy names.
    pub is_to_named_address: bool,
}

#[derive(Serialize, Deserialize)]
pub(in crate::gateway) enum FromInterceptor {
    Dial {
        id: u64,
        host: Host,
        port: u16,
    },
    /// Read the source of the credential with this index again.
    Renew {
        id: u64,
        credential: usize,
    },
    /// It comes before the request is sent.
    Used(SecretUse),
    Refused {
        host: Host,
        port: u16,
        why: String,
    },
    Unreachable {
        host: Host,
        port: u16,
        why: String,
    },
    Notice(String),
}
