//! The server's side of a worker: starts it in a jail, and talks to it.

use std::fs::File;
use std::io;
use std::io::ErrorKind::{ConnectionReset, UnexpectedEof};
use std::path::PathBuf;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::task::JoinSet;

use super::task::{FileOperation, FileTask};
use super::wire::{self, FrameKind, Header};
use crate::serve::call::{ApiCall, ServerState};
use crate::serve::failure::{ApiResult, Code, Failure};
use crate::serve::launch::Launched;
use crate::serve::path_filter::PathFilter;
use crate::serve::tenant::PathRole;
use crate::{Event, Outcome, Policy, Report};

/// A running worker. Dropping it kills the worker, unless that was told to finish.
pub(in crate::serve) struct WorkerClient {
    socket: UnixStream,
    jail: Launched,
    /// Ends the worker at the deadline, even if a client that has stopped reading holds us up.
    timer: JoinSet<()>,
}

impl WorkerClient {
    pub async fn open(call: &ApiCall, role: PathRole, path: PathBuf, operation: FileOperation) -> ApiResult<Self> {
        let (policy, settings) = (call.jail()?, call.settings());
        let mut filters = call.tenant.filters(call.endpoint, role);
        let mut client = Self::start(&call.state, policy.clone(), call.event_logger()).await?;
        // The rules follow the workspace: a repository made since the start has its hooks protected.
        let allow = settings.allow.clone();
        let current = move || PathFilter::new(policy.rules()?, policy.workspace(), allow.as_deref());
        filters.0.splice(..1, [call.state.threads.run(current).await??]);

        let remote = client.jail.remote.clone();
        if let Some(deadline) = call.deadline {
            client.timer.spawn(async move {
                tokio::time::sleep_until(deadline).await;
                remote.kill();
            });
        }
        let (workspace, follow_links) = (call.tenant.workspace().to_owned(), settings.follow_links);
        let task = FileTask { workspace, path, filters, follow_links, max_output: settings.max_output, operation };
        client.send_task(&task).await?;
        Ok(client)
    }

    /// Shows that a worker starts under `policy`.
    pub async fn ping(state: &ServerState, policy: Arc<Policy>) -> ApiResult<()> {
        let (workspace, path, filters) = Default::default();
        let task = FileTask {
            workspace,
            path,
            filters,
            follow_links: false,
            max_output: None,
            operation: FileOperation::Ping,
        };
        let mut client = Self::start(state, policy, |_| {}).await?;
        client.send_task(&task).await?;
        client.reply().await
    }

    async fn start(
        state: &ServerState,
        policy: Arc<Policy>,
        on_event: impl Fn(&Event) + Send + Sync + 'static,
    ) -> ApiResult<Self> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let streams = [theirs.try_clone()?.into(), theirs.into(), File::create("/dev/null")?.into()];
        let worker = &state.server.worker;
        let words = [worker.program.clone().into()].into_iter().chain(worker.arguments.iter().cloned()).collect();
        let jail = state.threads.launch(policy, words, streams, on_event).await;
        let jail =
            jail.map_err(|why| Code::Internal.because(format_args!("cannot start a worker: {}", why.message)))?;
        Ok(Self { socket: UnixStream::from_std(ours)?, jail, timer: JoinSet::new() })
    }

    async fn send_task(&mut self, task: &FileTask) -> ApiResult<()> {
        self.send(FrameKind::Json, &serde_json::to_vec(task).map_err(io::Error::from)?).await
    }

    pub async fn write(&mut self, bytes: &[u8]) -> ApiResult<()> {
        self.send(FrameKind::Data, bytes).await
    }

    /// Says that one file of an upload is whole, and another follows.
    pub async fn next_file(&mut self) -> ApiResult<()> {
        self.send(FrameKind::End, &[]).await
    }

    /// Says that the last file is whole. From here on nothing stops the worker from putting all in place.
    pub async fn commit<T: DeserializeOwned>(mut self) -> ApiResult<T> {
        self.timer.abort_all();
        self.jail.detach();
        self.send(FrameKind::End, &[]).await?;
        self.reply().await
    }

    pub async fn reply<T: DeserializeOwned>(&mut self) -> ApiResult<T> {
        Ok(serde_json::from_slice(&self.read().await?.unwrap_or_default()).map_err(io::Error::from)?)
    }

    /// The next frame's bytes, or `None` at the proper end.
    pub async fn read(&mut self) -> ApiResult<Option<Vec<u8>>> {
        match self.frame().await {
            Ok((FrameKind::Json | FrameKind::Data, bytes)) => Ok(Some(bytes)),
            Ok((FrameKind::End, _)) => Ok(None),
            Ok((FrameKind::Failure, bytes)) => Err(serde_json::from_slice(&bytes).map_err(io::Error::from)?),
            Err(error) if matches!(error.kind(), UnexpectedEof | ConnectionReset) => {
                Err(early_exit(&self.jail.ended().await?))
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn frame(&mut self) -> io::Result<(FrameKind, Vec<u8>)> {
        let mut header = Header::default();
        self.socket.read_exact(&mut header).await?;
        let (kind, length) = wire::parse(header)?;
        let mut bytes = vec![0; length];
        self.socket.read_exact(&mut bytes).await.map(|_| (kind, bytes))
    }

    async fn send(&mut self, kind: FrameKind, bytes: &[u8]) -> ApiResult<()> {
        let header = wire::header(kind, bytes.len());
        match self.socket.write_all(&header).await.and(self.socket.write_all(bytes).await) {
            Ok(()) => Ok(()),
            // A worker that has stopped listening has said why.
            Err(error) => self.read().await.and(Err(error.into())),
        }
    }
}

/// Why a worker ended without a reply.
fn early_exit(report: &Report) -> Failure {
    match (report.outcome, report.signal) {
        (Outcome::Timeout, _) => Code::Timeout.because("the call took longer than the token's profile allows"),
        (Outcome::Disk, _) | (_, Some(libc::SIGXFSZ)) => {
            Code::NoSpace.because("the call wrote more than the token's profile allows")
        }
        (Outcome::Memory, _) => Code::Internal.because("the worker needs more memory than the token's profile allows"),
        _ => Code::Internal.because(format_args!("the worker ended early, with status {}", report.exit_status())),
    }
}
