//! Finds the token in a request's headers.

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;

use crate::serve::config::Secret;
use crate::serve::failure::{ApiResult, Code};

pub(super) const TOKEN_HEADER: &str = "x-access-token";

/// The token may come more than once. Two that differ are refused, since a proxy may have judged
/// the request by the other.
pub(super) fn offered(headers: &HeaderMap) -> ApiResult<Secret> {
    let bearers = headers.get_all(AUTHORIZATION).iter().map(|value| {
        let (scheme, token) = value.as_bytes().split_at_checked("bearer ".len())?;
        scheme.eq_ignore_ascii_case(b"bearer ").then(|| Secret::of(token.trim_ascii()))
    });
    let mut all = bearers.chain(headers.get_all(TOKEN_HEADER).iter().map(|value| Some(Secret::of(value.as_bytes()))));
    let first = all.next().flatten();
    if all.any(|other| other != first) {
        return Err(Code::ConflictingCredentials.because("the request has two different credentials"));
    }
    first.ok_or_else(|| Code::Unauthorized.because("send a token in `Authorization: Bearer` or `X-Access-Token`"))
}
