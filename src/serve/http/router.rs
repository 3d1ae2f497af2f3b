//! What every request goes through: framing, the token, admission, and the form of an error.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::HttpBody;
use axum::extract::Request;
use axum::http::header::{
    ALLOW, CACHE_CONTROL, CONNECTION, RETRY_AFTER, TRANSFER_ENCODING, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderValue, StatusCode};
use axum::response::Response;
use axum::routing::any;
use axum::{Extension, Router};

use super::credentials;
use super::framing::Ambiguity;
use super::route::{Handler, Json, Responder, Route};
use crate::serve::api;
use crate::serve::call::{ApiCall, AuditRecord, ServerState};
use crate::serve::failure::{ApiResult, Code, Failure};

/// What a request has from its connection.
#[derive(Clone)]
pub(super) struct ConnectionInfo {
    pub state: Arc<ServerState>,
    pub peer: SocketAddr,
    pub ambiguity: Ambiguity,
}

pub(super) fn build() -> Router {
    let add = |router: Router, route: Route| {
        let (path, route) = (route.path, Arc::new(route));
        router.route(path, any(|Extension(connection), request| answer(connection, Some(route), request)))
    };
    let router = api::routes().into_iter().fold(Router::new(), add);
    router.fallback(|Extension(connection), request| answer(connection, None, request))
}

async fn answer(connection: ConnectionInfo, route: Option<Arc<Route>>, request: Request) -> Response {
    let record = AuditRecord::new(&connection.state, connection.peer);
    let chunked = request.headers().contains_key(TRANSFER_ENCODING);
    let has_body = !request.body().is_end_stream();
    let mut response = dispatch(&connection, route.as_deref(), &record, request).await.unwrap_or_else(|failure| {
        record.fail(&failure);
        error_response(failure, route.as_deref())
    });
    record.note("status", response.status().as_u16());
    // A refusal may leave the body unread. The HTTP library then closes the connection, and does not say so.
    let is_last = chunked || has_body && !response.status().is_success();
    let headers = response.headers_mut();
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    if is_last {
        headers.insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

/// The URL is never logged, since a client may have put its token there.
async fn dispatch(
    connection: &ConnectionInfo,
    route: Option<&Route>,
    record: &Arc<AuditRecord>,
    request: Request,
) -> ApiResult<Response> {
    record.note("endpoint", route.map(|route| route.endpoint));
    let codings: Vec<&HeaderValue> = request.headers().get_all(TRANSFER_ENCODING).iter().collect();
    match codings[..] {
        [] => {}
        [coding] if coding.as_bytes().eq_ignore_ascii_case(b"chunked") && !connection.ambiguity.is_seen() => {}
        _ => return Err(Code::BadFraming.because("a body has either `Content-Length` or `Transfer-Encoding: chunked`")),
    }
    let route = route.ok_or_else(|| Code::UnknownEndpoint.because("no endpoint is here; see /v1/openapi.json"))?;
    if request.method() != route.method {
        return Err(Code::MethodNotAllowed.because(format_args!("`{}` takes {}", route.endpoint, route.method)));
    }
    match &route.handler {
        Handler::Public(handle) => handle(&connection.state),
        Handler::Guarded(handle) => {
            let tenant = connection.state.server.authenticate(&credentials::offered(request.headers())?)?;
            record.note("token", &tenant.name);
            handle(ApiCall::admit(record, tenant, route.endpoint)?, request).await
        }
    }
}

fn error_response(failure: Failure, route: Option<&Route>) -> Response {
    let status = StatusCode::from_u16(failure.code.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let header = match status {
        StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
        StatusCode::METHOD_NOT_ALLOWED => route.and_then(|route| Some((ALLOW, route.method.as_str().parse().ok()?))),
        _ => failure.retry_after.map(|seconds| (RETRY_AFTER, (seconds.ceil() as u64).into())),
    };
    let mut response = Json(failure).into_response();
    *response.status_mut() = status;
    response.headers_mut().extend(header);
    response
}
