//! The file endpoints that answer with JSON.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::serve::call::Call;
use crate::serve::failure::{Answer, Code};
use crate::serve::http::route::{Incoming, Json, Query};
use crate::serve::tenant::Role;
use crate::serve::worker::{Entry, Listing, Matches, Operation, Session};

pub(super) fn workspace() -> String {
    ".".into()
}

fn yes() -> bool {
    true
}

/// Starts a worker on the call's `path`, and waits for its first reply.
pub(super) async fn ask<T: DeserializeOwned>(call: &Call, path: &str, operation: Operation) -> Answer<(Session, T)> {
    let path = call.path(Role::Source, path)?;
    call.in_time(async {
        let mut session = Session::open(call, Role::Source, path, operation).await?;
        let reply = session.reply().await?;
        Ok((session, reply))
    })
    .await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Upload {
    /// Missing directories are made.
    path: String,
    #[serde(default = "yes")]
    overwrite: bool,
}

pub(super) async fn upload(call: Call, (Query(query), mut body): (Query<Upload>, Incoming)) -> Answer<Json<Entry>> {
    let paths = vec![call.path(Role::Source, in_full(&query.path)?)?];
    let (mut session, ()) = ask(&call, &query.path, Operation::Upload { paths, overwrite: query.overwrite }).await?;
    call.in_time(async {
        while let Some(bytes) = body.next(&call).await? {
            session.write(&bytes).await?;
        }
        Ok(())
    })
    .await?;
    let [entry] = session.commit().await?;
    Ok(Json(entry))
}

/// Refuses a new path that was meant as the directory to put something in.
pub(super) fn in_full(path: &str) -> Answer<&str> {
    if path.ends_with('/') {
        Err(Code::BadRequest.because("give the new path in full, with no `/` at its end"))
    } else {
        Ok(path)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct List {
    #[serde(default = "workspace")]
    path: String,
    /// The `next` of the page before.
    after: Option<String>,
    /// The most entries. By default, as many as fit in `maxOutput`.
    limit: Option<NonZeroU32>,
}

pub(super) async fn list(call: Call, Query(List { path, after, limit }): Query<List>) -> Answer<Json<Listing>> {
    let limit = limit.map_or(usize::MAX, |limit| limit.get() as usize);
    Ok(Json(ask(&call, &path, Operation::List { after, limit }).await?.1))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct At {
    pub path: String,
}

pub(super) async fn stat(call: Call, Query(At { path }): Query<At>) -> Answer<Json<Entry>> {
    Ok(Json(ask(&call, &path, Operation::Stat).await?.1))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Search {
    #[serde(default = "workspace")]
    path: String,
    /// Matched against the path from `path` down or, if it has no slash, against the name.
    glob: Option<String>,
    /// Literal text within one line.
    text: Option<String>,
    /// The most matches; 1,000 by default.
    limit: Option<NonZeroU32>,
}

pub(super) async fn search(
    call: Call,
    Query(Search { path, glob, text, limit }): Query<Search>,
) -> Answer<Json<Matches>> {
    if text.as_ref().is_some_and(|text| text.is_empty() || text.contains('\n')) {
        return Err(Code::BadRequest.because("`text` is one line, and not empty"));
    }
    if glob.as_ref().is_some_and(|glob| glob.len() > 1024 || glob.matches(['*', '{']).count() > 64) {
        return Err(Code::BadRequest.because("`glob` is limited to 1,024 bytes and 64 wildcards"));
    }
    let limit = limit.map_or(1000, |limit| limit.get() as usize);
    Ok(Json(ask(&call, &path, Operation::Search { glob, text, limit }).await?.1))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Move {
    path: String,
    /// The new path in full. Missing directories are made.
    to: String,
    #[serde(default)]
    overwrite: bool,
}

pub(super) async fn rename(call: Call, Json(Move { path, to, overwrite }): Json<Move>) -> Answer<Json<Entry>> {
    call.record.note("path", &path);
    let (to, gates) = (call.path(Role::Target, in_full(&to)?)?, call.tenant.gates(call.endpoint, Role::Target));
    Ok(Json(ask(&call, &path, Operation::Move { to, gates, overwrite }).await?.1))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Delete {
    path: String,
    #[serde(default)]
    recursive: bool,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Deleted {
    /// How many files, links and directories went.
    deleted: u64,
}

pub(super) async fn delete(call: Call, Query(Delete { path, recursive }): Query<Delete>) -> Answer<Json<Deleted>> {
    Ok(Json(Deleted { deleted: ask(&call, &path, Operation::Delete { recursive }).await?.1 }))
}
