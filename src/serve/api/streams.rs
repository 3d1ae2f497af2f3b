//! The file endpoints that answer with a stream. One that fails half way breaks its connection, so
//! that no client takes a part for the whole.

use axum::body::Body;
use axum::http::header::CONTENT_LENGTH;
use axum::response::Response;
use schemars::{JsonSchema, SchemaGenerator};
use serde::Deserialize;
use serde_json::{Value, json};

use super::files::{PathQuery, start_worker, workspace};
use crate::serve::call::ApiCall;
use crate::serve::endpoint::Endpoint;
use crate::serve::failure::{ApiResult, Code};
use crate::serve::http::route::{OCTETS, Query, Responder, binary, succeeds_with, typed};
use crate::serve::worker::{FileOperation, WatchEvent, WorkerClient};

const TAR: &str = "application/x-tar";
const LINES: &str = "application/x-ndjson";

/// What a worker sends, on its way to the client.
struct WorkerStream {
    call: ApiCall,
    worker: WorkerClient,
    sent: u64,
}

impl WorkerStream {
    fn body(call: ApiCall, worker: WorkerClient) -> Body {
        Body::from_stream(futures_util::stream::try_unfold(Self { call, worker, sent: 0 }, |mut stream| async {
            match stream.next().await {
                Ok(bytes) => Ok(bytes.map(|bytes| (bytes, stream))),
                Err(failure) => {
                    stream.call.record.fail(&failure);
                    Err(failure.message)
                }
            }
        }))
    }

    async fn next(&mut self) -> ApiResult<Option<Vec<u8>>> {
        let endless = self.call.endpoint == Endpoint::Watch;
        let read = tokio::select! {
            read = self.call.with_deadline(self.worker.read()) => read,
            () = self.call.state.stopped(), if endless => Ok(None),
        };
        let bytes = match read {
            Err(failure) if endless && failure.code == Code::Timeout => None,
            read => read?,
        };
        self.sent += bytes.as_ref().map_or(0, |bytes| bytes.len() as u64);
        self.call.limit_output(self.sent)?;
        self.call.record.note("bytesOut", self.sent);
        Ok(bytes)
    }
}

pub(super) struct Content(Body, u64);

impl Responder for Content {
    fn into_response(self) -> Response {
        let mut response = typed(OCTETS, self.0);
        response.headers_mut().insert(CONTENT_LENGTH, self.1.into());
        response
    }

    fn describe(_: &mut SchemaGenerator, operation: &mut Value) {
        succeeds_with(operation, binary(OCTETS));
    }
}

pub(super) async fn download(call: ApiCall, Query(PathQuery { path }): Query<PathQuery>) -> ApiResult<Content> {
    let (worker, size) = start_worker(&call, &path, FileOperation::Download).await?;
    call.limit_output(size)?;
    Ok(Content(WorkerStream::body(call, worker), size))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Tree {
    #[serde(default = "workspace")]
    path: String,
}

pub(super) struct Tar(Body);

impl Responder for Tar {
    fn into_response(self) -> Response {
        typed(TAR, self.0)
    }

    fn describe(_: &mut SchemaGenerator, operation: &mut Value) {
        succeeds_with(operation, binary(TAR));
    }
}

pub(super) async fn archive(call: ApiCall, Query(Tree { path }): Query<Tree>) -> ApiResult<Tar> {
    let (worker, ()) = start_worker(&call, &path, FileOperation::Archive).await?;
    Ok(Tar(WorkerStream::body(call, worker)))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Watch {
    /// A directory. It is being watched by the time the response's head arrives.
    #[serde(default = "workspace")]
    path: String,
    /// Seconds after which the stream ends.
    #[schemars(range(min = 0, max = 1e9))]
    timeout: Option<f64>,
}

pub(super) struct Events(Body);

impl Responder for Events {
    fn into_response(self) -> Response {
        typed(LINES, self.0)
    }

    fn describe(schemas: &mut SchemaGenerator, operation: &mut Value) {
        succeeds_with(operation, json!({ LINES: { "x-itemSchema": schemas.subschema_for::<WatchEvent>() } }));
    }
}

pub(super) async fn watch(mut call: ApiCall, Query(Watch { path, timeout }): Query<Watch>) -> ApiResult<Events> {
    let (worker, ()) = start_worker(&call, &path, FileOperation::Watch).await?;
    call.shorten_deadline(timeout)?;
    Ok(Events(WorkerStream::body(call, worker)))
}
