//! What a supervisor and its clients say to each other.

use std::ffi::OsString;
use std::time::{Duration, SystemTime};

use rustix::event::PollFlags;
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::launch::access_request::{AccessRequest, Answer};
use crate::launch::report::Report;
use crate::policy::Policy;
use crate::sandbox::Event;
use crate::sandbox::protocol::SignalTarget;
use crate::sandbox::spec::{CommandSpec, Ids};
use crate::sandbox::stdio::TerminalSpec;
use crate::sys::descriptors::is_ready;
use crate::util::seqpacket::SeqPacket;
use crate::util::text::escaped;

const MAX_WORDS: usize = 32;

/// The supervisor's first message, to anyone with the right uid. It is what arranging streams takes.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Greeting {
    pub user: Ids,
    pub disk_limit: u64,
}

/// The first of a connection comes with the client's user and pid namespaces.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ClientRequest {
    List,
    /// The connection closes when the jail has gone.
    Stop {
        at_once: bool,
    },
    /// Also with the streams that are not on the terminal.
    Exec(Box<ExecRequest>),
    /// After `Exec`.
    Signal(i32, SignalTarget),
    /// After `Ended`: what the command left in the background may stay. With the outputs that it still has open.
    Leave,
    /// For those that wait.
    Requests,
    /// The same, and then each new one. With `answers`, the client is a program that they wait for.
    Follow {
        answers: bool,
    },
    Answer(String, Answer),
    Grant(GrantRequest),
}

/// Its paths are absolute.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct GrantRequest {
    pub hosts: Vec<String>,
    pub read: Vec<OsString>,
    pub write: Vec<OsString>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ExecRequest {
    /// Its directory, if it has one, may be relative.
    pub command: CommandSpec,
    pub callers_directory: Option<OsString>,
    pub terminal: Option<TerminalSpec>,
    pub timeout: Option<Duration>,
    pub is_detached: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Reply {
    Listing(Listing),
    Failed(Error),
    /// With the sides of the command's terminal, if it has one.
    Started,
    Event(Event),
    Stopped,
    Ended(Box<Report>),
    Requests(Vec<AccessRequest>),
    Done,
}

/// For what a client can do without. It leaves room for the message that says how its command has ended.
pub(crate) fn send_if_room(client: &SeqPacket, reply: &Reply) {
    if is_ready(client, PollFlags::OUT, Duration::ZERO) {
        let _ = client.try_send(reply, &[]);
    }
}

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
    pub age_seconds: u64,
    pub memory_bytes: u64,
    pub workspace: String,
    /// The main command. A jail that stays has none.
    pub command: Vec<String>,
    /// All that are running.
    pub commands: Vec<Vec<String>>,
}

impl Listing {
    pub(crate) fn new(name: &str, policy: &Policy, words: Option<&[OsString]>) -> Self {
        let (workspace, command) = (escaped(policy.workspace().as_os_str()), listed_words(words.unwrap_or_default()));
        Self { name: name.to_owned(), responding: true, workspace, command, ..Self::default() }
    }

    pub(crate) fn now(&self, age: Duration, memory_bytes: u64, commands: Option<Vec<Vec<String>>>) -> Self {
        Self {
            started: humantime::format_rfc3339_seconds(SystemTime::now() - age).to_string(),
            age_seconds: age.as_secs(),
            memory_bytes,
            commands: commands.unwrap_or_else(|| vec![self.command.clone()]),
            ..self.clone()
        }
    }
}

pub(crate) fn listed_words(words: &[OsString]) -> Vec<String> {
    words.iter().take(MAX_WORDS).map(|word| escaped(word)).collect()
}
