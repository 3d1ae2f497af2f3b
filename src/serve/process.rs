//! The state of a started command: its output, its input and its end; and a token's table of them.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use schemars::JsonSchema;
use serde::Serialize;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::watch;

use super::failure::{ApiResult, Code};
use super::ring::{Ring, Stream};
use crate::util::sync::lock;
use crate::{Outcome, Remote};

/// How many of a token's ended processes can still be read.
const MAX_ENDED: usize = 128;

/// How a command ended.
#[derive(Debug, Clone, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Exit {
    /// `exited`, `signaled`, or the limit that ended it: `timeout`, `memory` or `disk`.
    #[schemars(with = "String")]
    pub outcome: Outcome,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub wall_seconds: f64,
    pub cpu_seconds: f64,
    pub peak_memory_bytes: u64,
}

pub(super) struct Progress {
    pub ring: Ring,
    /// Set once all output is in the ring.
    pub exit: Option<ApiResult<Exit>>,
}

pub(super) struct StartedCommand {
    pub remote: Remote,
    /// `None` once closed.
    pub input: tokio::sync::Mutex<Option<pipe::Sender>>,
    pub progress: watch::Sender<Progress>,
}

impl StartedCommand {
    pub async fn collect(&self, stream: Stream, mut pipe: pipe::Receiver) {
        let mut buffer = Vec::with_capacity(16 << 10);
        while pipe.read_buf(&mut buffer).await.is_ok_and(|count| count > 0) {
            self.progress.send_modify(|progress| progress.ring.push(stream, &buffer));
            buffer.clear();
        }
    }

    pub fn has_ended(&self) -> bool {
        self.progress.borrow().exit.is_some()
    }
}

/// The processes that one token has started, by id.
#[derive(Default)]
pub(super) struct ProcessTable(Mutex<CommandLists>);

#[derive(Default)]
struct CommandLists {
    running: Vec<(String, Arc<StartedCommand>)>,
    /// Oldest first.
    ended: VecDeque<(String, Arc<StartedCommand>)>,
}

impl ProcessTable {
    pub fn add(&self, id: &str, process: Arc<StartedCommand>) {
        lock(&self.0).running.push((id.to_owned(), process));
    }

    /// Notes that a process has ended, and forgets the one that ended longest ago.
    pub fn retire(&self, id: &str) {
        let CommandLists { running, ended } = &mut *lock(&self.0);
        ended.extend(running.extract_if(.., |(other, _)| other == id));
        ended.drain(..ended.len().saturating_sub(MAX_ENDED));
    }

    pub fn find(&self, id: &str) -> ApiResult<Arc<StartedCommand>> {
        let table = lock(&self.0);
        let found = table.running.iter().chain(&table.ended).find(|(other, _)| other == id);
        found.map(|(_, process)| process.clone()).ok_or_else(|| {
            Code::NotFound.because(format_args!("this token has no such process; the last {MAX_ENDED} to end are kept"))
        })
    }
}
