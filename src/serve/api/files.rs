//! The file endpoints that answer with JSON.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::serve::call::ApiCall;
use crate::serve::failure::{ApiResult, Code};
use crate::serve::http::route::{Incoming, Json, Query};
use crate::serve::tenant::PathRole;
use crate::serve::worker::{DirectoryPage, FileInfo, FileOperation, Matches, WorkerClient};

pub(super) fn workspace() -> String {
    ".".into()
}

fn yes() -> bool {
    true
}

/// Starts a worker on the call's `path`, and waits for its first reply.
pub(super) async fn start_worker<T: DeserializeOwned>(
    call: &ApiCall,
    path: &str,
    operation: FileOperation,
) -> ApiResult<(WorkerClient, T)> {
    let path = call.path(PathRole::Source, path)?;
    call.with_deadline(async {
        let mut worker = WorkerClient::open(call, PathRole::Source, path, operation).await?;
        let reply = worker.reply().await?;
        Ok((worker, reply))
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

pub(super) async fn upload(call: ApiCall, input: (Query<Upload>, Incoming)) -> ApiResult<Json<FileInfo>> {
    let (Query(Upload { path, overwrite }), mut body) = input;
    let paths = vec![call.path(PathRole::Source, require_file_name(&path)?)?];
    let (mut worker, ()) = start_worker(&call, &path, FileOperation::Upload { paths, overwrite }).await?;
    call.with_deadline(async {
        while let Some(bytes) = body.next(&call).await? {
            worker.write(&bytes).await?;
        }
        Ok(())
    })
    .await?;
    let [entry] = worker.commit().await?;
    Ok(Json(entry))
}

/// Refuses a new path that was meant as the directory to put something in.
pub(super) fn require_file_name(path: &str) -> ApiResult<&str> {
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

pub(super) async fn list(call: ApiCall, Query(query): Query<List>) -> ApiResult<Json<DirectoryPage>> {
    let limit = query.limit.map_or(usize::MAX, |limit| limit.get() as usize);
    Ok(Json(start_worker(&call, &query.path, FileOperation::List { after: query.after, limit }).await?.1))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PathQuery {
    pub path: String,
}

pub(super) async fn stat(call: ApiCall, Query(PathQuery { path }): Query<PathQuery>) -> ApiResult<Json<FileInfo>> {
    Ok(Json(start_worker(&call, &path, FileOperation::Stat).await?.1))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SearchQuery {
    #[serde(default = "workspace")]
    path: String,
    /// Matched against the path from `path` down or, if it has no slash, against the name.
    glob: Option<String>,
    /// Literal text within one line.
    text: Option<String>,
    /// The most matches; 1,000 by default.
    limit: Option<NonZeroU32>,
}

pub(super) async fn search(call: ApiCall, Query(query): Query<SearchQuery>) -> ApiResult<Json<Matches>> {
    let SearchQuery { path, glob, text, limit } = query;
    if text.as_ref().is_some_and(|text| text.is_empty() || text.contains('\n')) {
        return Err(Code::BadRequest.because("`text` is one line, and not empty"));
    }
    if glob.as_ref().is_some_and(|glob| glob.len() > 1024 || glob.matches(['*', '{']).count() > 64) {
        return Err(Code::BadRequest.because("`glob` is limited to 1,024 bytes and 64 wildcards"));
    }
    let limit = limit.map_or(1000, |limit| limit.get() as usize);
    Ok(Json(start_worker(&call, &path, FileOperation::Search { glob, text, limit }).await?.1))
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

pub(super) async fn rename(call: ApiCall, Json(Move { path, to, overwrite }): Json<Move>) -> ApiResult<Json<FileInfo>> {
    call.record.note("path", &path);
    let to = call.path(PathRole::Target, require_file_name(&to)?)?;
    let filters = call.tenant.filters(call.endpoint, PathRole::Target);
    Ok(Json(start_worker(&call, &path, FileOperation::Move { to, filters, overwrite }).await?.1))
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

pub(super) async fn delete(
    call: ApiCall,
    Query(Delete { path, recursive }): Query<Delete>,
) -> ApiResult<Json<Deleted>> {
    Ok(Json(Deleted { deleted: start_worker(&call, &path, FileOperation::Delete { recursive }).await?.1 }))
}
