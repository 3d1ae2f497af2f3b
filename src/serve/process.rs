//! A command in a jail: its output, its input and its end; and the table of a token's commands.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::watch;

use super::call::Call;
use super::failure::{Answer, Code};
use super::launch::Launched;
use super::ring::{Ring, Stream};
use crate::{Outcome, Remote};

/// How long a command has between SIGTERM and SIGKILL when the server shuts down.
const GRACE: Duration = Duration::from_secs(2);
/// How many of a token's ended processes can still be read.
const MAX_ENDED: usize = 128;

/// How a command ended.
#[derive(Debug, Clone, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Exit {
    /// `exited`, `signaled`, or the limit that ended it: `timeout`, `memory` or `disk`.
    #[schemars(with = "String")]
    outcome: Outcome,
    exit_code: Option<i32>,
    signal: Option<i32>,
    wall_seconds: f64,
    cpu_seconds: f64,
    peak_memory_bytes: u64,
}

pub(super) struct Progress {
    pub ring: Ring,
    /// Set once all output is in the ring.
    pub exit: Option<Answer<Exit>>,
}

pub(super) struct Process {
    pub remote: Remote,
    /// `None` once closed.
    pub input: tokio::sync::Mutex<Option<pipe::Sender>>,
    pub progress: watch::Sender<Progress>,
}

impl Process {
    /// Starts `command`. The future serves it until it ends, and kills it if dropped.
    pub async fn start(call: Call, command: Vec<String>) -> Answer<(Arc<Self>, impl Future<Output = ()>)> {
        let ((for_input, input), (stdout, for_stdout), (stderr, for_stderr)) =
            (std::io::pipe()?, std::io::pipe()?, std::io::pipe()?);
        let input = pipe::Sender::from_owned_fd(input.into())?;
        let stdout = pipe::Receiver::from_owned_fd(stdout.into())?;
        let stderr = pipe::Receiver::from_owned_fd(stderr.into())?;
        let jail = launch(&call, command, [for_input.into(), for_stdout.into(), for_stderr.into()]).await?;
        let ring = Ring::new(call.settings().max_output.map_or(usize::MAX, |most| most as usize));
        let progress = watch::Sender::new(Progress { ring, exit: None });
        let process = Arc::new(Self { remote: jail.remote(), input: Some(input).into(), progress });
        let own = process.clone();
        let serve = async move {
            let (exit, (), ()) = tokio::join!(
                supervise(&call, jail),
                own.collect(Stream::Stdout, stdout),
                own.collect(Stream::Stderr, stderr)
            );
            // Whoever hears of the end must find its slot free.
            drop(call);
            own.progress.send_modify(|progress| progress.exit = Some(exit));
            own.input.lock().await.take();
        };
        Ok((process, serve))
    }

    async fn collect(&self, stream: Stream, mut pipe: pipe::Receiver) {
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

/// Starts a caller's command, if the policy allows it. Only the program is logged: an argument may
/// hold a secret.
pub(super) async fn launch(call: &Call, command: Vec<String>, streams: [OwnedFd; 3]) -> Answer<Launched> {
    call.record.note("program", command.first());
    call.tenant.admit_command(call.endpoint, &command)?;
    call.shared
        .threads
        .launch(call.jail()?, command.into_iter().map(Into::into).collect(), streams, call.listener())
        .await
}

/// Waits for a command, and ends it at the call's deadline or with the server.
pub(super) async fn supervise(call: &Call, mut jail: Launched) -> Answer<Exit> {
    let remote = jail.remote();
    let shut_down = async {
        call.shared.stopped().await;
        remote.signal(libc::SIGTERM);
        tokio::time::sleep(GRACE).await;
    };
    let (ended, overdue) = tokio::select! {
        biased;
        report = jail.ended() => (Some(report), false),
        () = call.overdue() => (None, true),
        () = shut_down => (None, false),
    };
    let report = match ended {
        Some(report) => report?,
        None => {
            remote.kill();
            jail.ended().await?
        }
    };
    let exit = Exit {
        outcome: if overdue && report.signal.is_some() { Outcome::Timeout } else { report.outcome },
        exit_code: report.exit_code,
        signal: report.signal,
        wall_seconds: report.wall_seconds,
        cpu_seconds: report.cpu_seconds,
        peak_memory_bytes: report.peak_memory_bytes,
    };
    call.record.note("exit", &exit);
    Ok(exit)
}

/// The processes that one token has started, by id.
#[derive(Default)]
pub(super) struct Processes(Mutex<Table>);

#[derive(Default)]
struct Table {
    running: Vec<(String, Arc<Process>)>,
    /// Oldest first.
    ended: VecDeque<(String, Arc<Process>)>,
}

impl Processes {
    pub fn add(&self, id: &str, process: Arc<Process>) {
        self.table().running.push((id.to_owned(), process));
    }

    /// Notes that a process has ended, and forgets the one that ended longest ago.
    pub fn retire(&self, id: &str) {
        let Table { running, ended } = &mut *self.table();
        ended.extend(running.extract_if(.., |(other, _)| other == id));
        ended.drain(..ended.len().saturating_sub(MAX_ENDED));
    }

    pub fn find(&self, id: &str) -> Answer<Arc<Process>> {
        let table = self.table();
        let found = table.running.iter().chain(&table.ended).find(|(other, _)| other == id);
        found.map(|(_, process)| process.clone()).ok_or_else(|| {
            Code::NotFound.because(format_args!("this token has no such process; the last {MAX_ENDED} to end are kept"))
        })
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
