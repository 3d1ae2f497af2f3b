//! Runs and starts commands, and acts on the started ones.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;

use crate::serve::call::ApiCall;
use crate::serve::command;
use crate::serve::failure::{ApiResult, Code};
use crate::serve::http::route::{Incoming, Json, Query};
use crate::serve::process::{Exit, Progress, StartedCommand};
use crate::serve::ring::Stream;
use crate::util::atomic_file::random_name;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Run {
    /// The program and its arguments. No shell reads them.
    #[schemars(length(min = 1), example = ["true"])]
    command: Vec<String>,
    /// All of the input, in base64.
    #[serde(default)]
    #[schemars(extend("contentEncoding" = "base64", "format" = "byte"))]
    stdin: String,
    /// Seconds after which it is killed, if `maxDuration` has not done so.
    #[schemars(range(min = 0, max = 1e9))]
    timeout: Option<f64>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Ran {
    exit: Exit,
    /// In base64.
    stdout: String,
    /// In base64.
    stderr: String,
    /// How many of the first bytes did not fit in `maxOutput`.
    dropped: u64,
}

/// The command lives in this future, and so ends if the client goes away.
pub(super) async fn run(mut call: ApiCall, Json(run): Json<Run>) -> ApiResult<Json<Ran>> {
    let input = BASE64_STANDARD.decode(run.stdin);
    let input = input.map_err(|error| Code::BadRequest.because(format_args!("`stdin` is not base64: {error}")))?;
    call.shorten_deadline(run.timeout)?;
    let (process, serve) = command::start(call, run.command).await?;
    let feed = async {
        if let Some(mut pipe) = process.input.lock().await.take() {
            // A command need not read its input.
            let _ = pipe.write_all(&input).await;
        }
    };
    tokio::join!(feed, serve);
    let Progress { ring, exit } = &*process.progress.borrow();
    let of = |wanted| {
        let runs = ring.read(0, u64::MAX).filter(|(stream, _)| *stream == wanted);
        BASE64_STANDARD.encode(runs.map(|(_, bytes)| bytes).collect::<Vec<_>>().concat())
    };
    let exit = exit.clone().ok_or_else(|| Code::Internal.because("the command left no result"))??;
    Ok(Json(Ran { exit, stdout: of(Stream::Stdout), stderr: of(Stream::Stderr), dropped: ring.start() }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Start {
    /// The program and its arguments. No shell reads them.
    #[schemars(length(min = 1), example = ["true"])]
    command: Vec<String>,
    /// Seconds after which it is killed, if `maxDuration` has not done so.
    #[schemars(range(min = 0, max = 1e9))]
    timeout: Option<f64>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Started {
    /// Only the token that started it can use this.
    id: String,
}

pub(super) async fn start(mut call: ApiCall, Json(start): Json<Start>) -> ApiResult<Json<Started>> {
    call.shorten_deadline(start.timeout)?;
    let id = random_name("").map_err(std::io::Error::from)?;
    let (tenant, alive) = (call.tenant.clone(), call.state.stopping.subscribe());
    call.record.note("process", &id);
    let (process, serve) = command::start(call, start.command).await?;
    tenant.processes.add(&id, process);
    let started = Started { id: id.clone() };
    tokio::spawn(async move {
        serve.await;
        tenant.processes.retire(&id);
        drop(alive);
    });
    Ok(Json(started))
}

fn find(call: &ApiCall, id: &str) -> ApiResult<Arc<StartedCommand>> {
    call.tenant.processes.find(id).inspect(|_| call.record.note("process", id))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Read {
    id: String,
    /// The `cursor` of the answer before.
    #[serde(default)]
    cursor: u64,
    /// Seconds to wait for output or the end, if there is neither yet.
    #[serde(default)]
    #[schemars(range(min = 0, max = 1e9))]
    wait: f64,
}

#[derive(Serialize, JsonSchema)]
struct Chunk {
    stream: Stream,
    /// In base64.
    data: String,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Output")]
pub(super) struct OutputPage {
    chunks: Vec<Chunk>,
    /// Where to go on.
    cursor: u64,
    /// How many bytes before these chunks have left the ring unread.
    dropped: u64,
    /// Set once the command has ended and no output follows these chunks.
    exit: Option<Exit>,
}

pub(super) async fn output(mut call: ApiCall, Query(query): Query<Read>) -> ApiResult<Json<OutputPage>> {
    let Read { id, cursor, wait } = query;
    call.shorten_deadline(Some(wait))?;
    let mut progress = find(&call, &id)?.progress.subscribe();
    tokio::select! {
        biased;
        _ = progress.wait_for(|progress| progress.ring.end() != cursor || progress.exit.is_some()) => {}
        () = call.deadline_passed() => {}
    }
    let Progress { ring, exit } = &*progress.borrow();
    if cursor > ring.end() {
        return Err(Code::BadRequest.because(format_args!("`cursor` is past the output, which ends at {}", ring.end())));
    }
    let from = cursor.max(ring.start());
    let to = ring.end().min(from.saturating_add(call.settings().max_output.unwrap_or(u64::MAX)));
    let chunks = ring.read(from, to).map(|(stream, bytes)| Chunk { stream, data: BASE64_STANDARD.encode(bytes) });
    let exit = if to == ring.end() { exit.clone().transpose()? } else { None };
    Ok(Json(OutputPage { chunks: chunks.collect(), cursor: to, dropped: from - cursor, exit }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Write {
    id: String,
    /// Ends the input after this body.
    #[serde(default)]
    close: bool,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Written {
    written: usize,
}

/// The body is taken whole first, so that the command gets nothing of one that is refused.
pub(super) async fn stdin(call: ApiCall, (Query(query), body): (Query<Write>, Incoming)) -> ApiResult<Json<Written>> {
    let process = find(&call, &query.id)?;
    let closed = || Code::Conflict.because("the command's input is closed");
    call.with_deadline(async {
        let bytes = body.all(&call).await?;
        let mut input = process.input.lock().await;
        if !bytes.is_empty() {
            input.as_mut().ok_or_else(closed)?.write_all(&bytes).await.map_err(|_| closed())?;
        }
        input.take_if(|_| query.close);
        Ok(Json(Written { written: bytes.len() }))
    })
    .await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Kill {
    id: String,
    /// A signal's number, for the command alone. With none, the whole jail is killed, and has
    /// ended when the call returns.
    #[schemars(range(min = 1, max = 64))]
    signal: Option<i32>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Killed {
    /// False if the command had ended already.
    sent: bool,
}

pub(super) async fn kill(call: ApiCall, Json(Kill { id, signal }): Json<Kill>) -> ApiResult<Json<Killed>> {
    call.record.note("signal", signal);
    let process = find(&call, &id)?;
    let sent = !process.has_ended();
    match signal {
        Some(signal @ 1..=64) => process.remote.signal(signal),
        Some(_) => return Err(Code::BadRequest.because("`signal` is a number from 1 to 64")),
        None => {
            process.remote.kill();
            let mut progress = process.progress.subscribe();
            call.with_deadline(async { Ok(progress.wait_for(|progress| progress.exit.is_some()).await.is_ok()) })
                .await?;
        }
    }
    Ok(Json(Killed { sent }))
}
