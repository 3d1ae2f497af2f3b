//! Decides whether a request may go on, and leaves nothing in it that a server could read another way.

use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::http::uri::{PathAndQuery, Scheme};
use hyper::{Method, Uri, Version};

use super::upstream::Target;
use crate::rules::{Host, RequestMatcher, RequestPath, check_request};
use crate::util::text::escaped;

/// Those for the next hop alone, and those by which a server would take another method, path or host.
const REMOVED_HEADERS: [&str; 17] = [
    "connection",
    "expect",
    "http2-settings",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "trailer",
    "upgrade",
    "forwarded",
    "x-forwarded-host",
    "x-host",
    "x-http-host-override",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

/// A request that may go on.
pub(super) struct Admitted {
    /// `None` if it is ambiguous, on a host with no rules.
    pub path: Option<RequestPath>,
    pub has_body: bool,
    pub is_websocket: bool,
}

/// The error says why it is refused.
pub(super) fn admit(
    head: &mut Parts,
    has_body: bool,
    to: &Target,
    rules: &[RequestMatcher],
) -> Result<Admitted, String> {
    // One would open a tunnel, and the other echoes what the gateway adds.
    if ["CONNECT", "TRACE"].iter().any(|method| head.method.as_str().eq_ignore_ascii_case(method)) {
        return Err(format!("the gateway passes no {} request", head.method));
    }
    check_host(head, to)?;
    let rules: Vec<&RequestMatcher> = rules.iter().filter(|each| each.rule.host.restricts(&to.host, to.port)).collect();
    let mut sent_path = head.uri.path().to_owned();
    let path = if rules.is_empty() {
        RequestPath::parse(&sent_path)
    } else if has_body && [Method::GET, Method::HEAD].contains(&head.method) {
        // A server that ignores such a body would read it as the next request.
        return Err(format!("its {} request has a body", head.method));
    } else {
        let path = check_request(&rules, head.method.as_str(), &sent_path)?;
        sent_path.clone_from(&path.normalized);
        Some(path)
    };
    head.uri = rebuild_uri(head, &sent_path, to).ok_or("its target is no path")?;
    let is_websocket = head.method == Method::GET
        && !has_body
        && head.headers.get(header::UPGRADE).is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"));
    clean_headers(head, has_body, is_websocket)?;
    Ok(Admitted { path, has_body, is_websocket })
}

/// Each name in it must be the one that the jail has connected to.
fn check_host(head: &Parts, to: &Target) -> Result<(), String> {
    let headers = head.headers.get_all(header::HOST);
    let count = headers.iter().count();
    if count > 1 || count == 0 && (head.version != Version::HTTP_2 || head.uri.authority().is_none()) {
        return Err("its request does not have exactly one Host".into());
    }
    let in_headers = headers.iter().map(|value| value.to_str().unwrap_or("?"));
    for name in in_headers.chain(head.uri.authority().map(|authority| authority.as_str())) {
        let agrees =
            |(host, port): (Host, Option<u16>)| host.is_same(&to.host) && port.is_none_or(|own| own == to.port);
        // A server does not know `0x7f.1` for its own name.
        let is_plain = |(host, _): &(Host, _)| {
            [host.to_string(), "localhost".into()].iter().any(|plain| name.to_ascii_lowercase().starts_with(plain))
        };
        if !Host::with_port(name).filter(is_plain).is_some_and(agrees) {
            return Err(format!("its request names another host, {}", escaped(name.as_ref())));
        }
    }
    Ok(())
}

fn rebuild_uri(head: &Parts, path: &str, to: &Target) -> Option<Uri> {
    let target = match head.uri.query() {
        _ if !path.starts_with('/') => return None,
        Some(query) => format!("{path}?{query}"),
        None => path.to_owned(),
    };
    let mut parts = hyper::http::uri::Parts::default();
    parts.path_and_query = Some(PathAndQuery::try_from(target).ok()?);
    if head.version == Version::HTTP_2 {
        parts.scheme = Some(if to.tls_name.is_some() { Scheme::HTTPS } else { Scheme::HTTP });
        parts.authority = head.uri.authority().cloned();
    }
    Uri::from_parts(parts).ok()
}

fn clean_headers(head: &mut Parts, has_body: bool, is_websocket: bool) -> Result<(), String> {
    let headers = &mut head.headers;
    if headers.contains_key(header::TRANSFER_ENCODING) {
        if !is_only(headers, header::TRANSFER_ENCODING, "chunked") {
            return Err("its HTTP framing is ambiguous".into());
        }
        headers.remove(header::CONTENT_LENGTH);
        headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    // Some servers read `_` in a name as `-`.
    let is_removed = |name: &&header::HeaderName| REMOVED_HEADERS.contains(&name.as_str().replace('_', "-").as_str());
    for name in Vec::from_iter(headers.keys().filter(is_removed).cloned()) {
        headers.remove(name);
    }
    // Anything else asks for a compressed response.
    if !is_only(headers, header::TE, "trailers") {
        headers.remove(header::TE);
    }
    if is_websocket {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    } else if has_body
        && head.version != Version::HTTP_2
        && ![Method::POST, Method::PUT, Method::PATCH].contains(&head.method)
    {
        // So that a server which expects no body cannot take it for a request.
        headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    Ok(())
}

fn is_only(headers: &HeaderMap, name: header::HeaderName, value: &str) -> bool {
    matches!(&Vec::from_iter(headers.get_all(name))[..], [only] if only.as_bytes().eq_ignore_ascii_case(value.as_bytes()))
}
