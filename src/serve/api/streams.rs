//! The file endpoints that answer with a stream. One that fails half way breaks its connection, so
//! that no client takes a part for the whole.

use axum::body::Body;
use axum::http::header::CONTENT_LENGTH;
use axum::response::Response;
use schemars::{JsonSchema, SchemaGenerator};
use serde::Deserialize;
use serde_json::{Value, json};

use super::files::{At, ask, workspace};
use crate::serve::call::Call;
use crate::serve::endpoint::Endpoint;
use crate::serve::failure::{Answer, Code};
use crate::serve::http::route::{OCTETS, Query, Reply, binary, succeeds_with, typed};
use crate::serve::worker::{Event, Operation, Session};

const TAR: &str = "application/x-tar";
const LINES: &str = "application/x-ndjson";

/// What a worker sends, on its way to the client.
struct Flow {
    call: Call,
    session: Session,
    sent: u64,
}

impl Flow {
    fn body(call: Call, session: Session) -> Body {
        Body::from_stream(futures_util::stream::try_unfold(Self { call, session, sent: 0 }, |mut flow| async {
            match flow.next().await {
                Ok(bytes) => Ok(bytes.map(|bytes| (bytes, flow))),
                Err(failure) => {
                    flow.call.record.fail(&failure);
                    Err(failure.message)
                }
            }
        }))
    }

    async fn next(&mut self) -> Answer<Option<Vec<u8>>> {
        let endless = self.call.endpoint == Endpoint::Watch;
        let read = tokio::select! {
            read = self.call.in_time(self.session.read()) => read,
            () = self.call.shared.stopped(), if endless => Ok(None),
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

impl Reply for Content {
    fn into_response(self) -> Response {
        let mut response = typed(OCTETS, self.0);
        response.headers_mut().insert(CONTENT_LENGTH, self.1.into());
        response
    }

    fn describe(_: &mut SchemaGenerator, operation: &mut Value) {
        succeeds_with(operation, binary(OCTETS));
    }
}

pub(super) async fn download(call: Call, Query(At { path }): Query<At>) -> Answer<Content> {
    let (session, size) = ask(&call, &path, Operation::Download).await?;
    call.limit_output(size)?;
    Ok(Content(Flow::body(call, session), size))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Tree {
    #[serde(default = "workspace")]
    path: String,
}

pub(super) struct Tar(Body);

impl Reply for Tar {
    fn into_response(self) -> Response {
        typed(TAR, self.0)
    }

    fn describe(_: &mut SchemaGenerator, operation: &mut Value) {
        succeeds_with(operation, binary(TAR));
    }
}

pub(super) async fn archive(call: Call, Query(Tree { path }): Query<Tree>) -> Answer<Tar> {
    let (session, ()) = ask(&call, &path, Operation::Archive).await?;
    Ok(Tar(Flow::body(call, session)))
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

impl Reply for Events {
    fn into_response(self) -> Response {
        typed(LINES, self.0)
    }

    fn describe(schemas: &mut SchemaGenerator, operation: &mut Value) {
        succeeds_with(operation, json!({ LINES: { "x-itemSchema": schemas.subschema_for::<Event>() } }));
    }
}

pub(super) async fn watch(mut call: Call, Query(Watch { path, timeout }): Query<Watch>) -> Answer<Events> {
    let (session, ()) = ask(&call, &path, Operation::Watch).await?;
    call.hasten(timeout)?;
    Ok(Events(Flow::body(call, session)))
}
