//! What a client can learn of the server. None of it touches a file.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use crate::serve::call::{ApiCall, ServerState};
use crate::serve::endpoint::Endpoint;
use crate::serve::failure::ApiResult;
use crate::serve::http::route::{Json, NoParameters, Query};
use crate::serve::path_filter;
use crate::serve::tenant::{Question, Tenant, Verdict};

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Capabilities")]
pub(super) struct TokenCapabilities {
    /// Changes with the server's policy.
    revision: String,
    /// The token's name.
    token: String,
    workspace: String,
    /// Those that this token can call.
    endpoints: Vec<Capability>,
}

/// One endpoint's settings. The token's profile applies on top.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Capability {
    id: Endpoint,
    /// Empty for an endpoint that takes no path.
    allow: Vec<String>,
    deny: Vec<String>,
    read_only: bool,
    follow_links: bool,
    /// Null is any.
    commands: Option<Vec<String>>,
    max_request: u64,
    max_output: Option<u64>,
    /// In seconds.
    max_duration: Option<f64>,
    max_concurrent: u32,
    calls_per_second: Option<f64>,
}

impl Capability {
    fn new(tenant: &Tenant, id: Endpoint) -> Self {
        let settings = &tenant.endpoint(id).settings;
        let allowed = tenant.filter(id).filter(|_| id.takes_paths()).map_or(&[][..], |filter| filter.allowed());
        Self {
            id,
            allow: allowed.iter().map(|path| path_filter::relative(tenant.workspace(), path)).collect(),
            deny: settings.deny.iter().cloned().collect(),
            read_only: settings.read_only,
            follow_links: settings.follow_links,
            commands: settings.commands.clone().filter(|_| id.takes_command()),
            max_request: settings.max_request,
            max_output: settings.max_output,
            max_duration: settings.max_duration.map(|max| max.as_secs_f64()),
            max_concurrent: settings.max_concurrent,
            calls_per_second: settings.rate.map(|rate| f64::from(rate.calls) / rate.period.as_secs_f64()),
        }
    }
}

pub(super) async fn capabilities(call: ApiCall, _: Query<NoParameters>) -> ApiResult<Json<TokenCapabilities>> {
    let tenant = &call.tenant;
    Ok(Json(TokenCapabilities {
        revision: call.state.server.revision().to_owned(),
        token: tenant.name.clone(),
        workspace: tenant.workspace().to_string_lossy().into_owned(),
        endpoints: tenant.offered().map(|endpoint| Capability::new(tenant, endpoint)).collect(),
    }))
}

pub(super) async fn check(call: ApiCall, Json(question): Json<Question>) -> ApiResult<Json<Verdict>> {
    call.record.note("about", question.endpoint);
    call.tenant.decide(&question).map(Json)
}

pub(super) async fn openapi(call: ApiCall, _: Query<NoParameters>) -> ApiResult<Json<Value>> {
    Ok(Json(call.state.openapi.clone()))
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Health")]
pub(super) struct HealthStatus {
    /// Always `ok`.
    status: &'static str,
}

pub(super) fn health(state: &ServerState) -> ApiResult<Json<HealthStatus>> {
    state.audit.check().map(|()| Json(HealthStatus { status: "ok" }))
}
