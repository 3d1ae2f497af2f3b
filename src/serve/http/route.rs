//! Ties an endpoint to its handler. The handler's types both parse a request and describe it, so
//! the OpenAPI document cannot drift from the code.

use std::collections::BTreeSet;
use std::pin::Pin;

use axum::body::{Body, BodyDataStream, Bytes};
use axum::extract::Request;
use axum::http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use axum::http::{HeaderValue, Method, Uri};
use axum::response::Response;
use futures_util::StreamExt;
use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::serve::call::{ApiCall, ServerState};
use crate::serve::endpoint::Endpoint;
use crate::serve::failure::{ApiResult, Code};

pub(in crate::serve) const OCTETS: &str = "application/octet-stream";
const JSON: &str = "application/json";

/// Adds a type's part to an OpenAPI operation.
type Describe = fn(&mut SchemaGenerator, &mut Value);
type Respond = dyn Fn(&ServerState) -> ApiResult<Response> + Send + Sync;
type Responding = Pin<Box<dyn Future<Output = ApiResult<Response>> + Send>>;

pub(super) enum Handler {
    /// It needs no token.
    Public(Box<Respond>),
    Guarded(Box<dyn Fn(ApiCall, Request) -> Responding + Send + Sync>),
}

pub(in crate::serve) struct Route {
    pub(super) endpoint: Endpoint,
    pub(super) method: Method,
    pub(super) path: &'static str,
    pub(super) summary: &'static str,
    pub(super) describe: Vec<Describe>,
    pub(super) handler: Handler,
}

impl Route {
    pub fn new<I: Input, O: Responder, F: Future<Output = ApiResult<O>> + Send + 'static>(
        endpoint: Endpoint,
        (method, path): (Method, &'static str),
        handle: fn(ApiCall, I) -> F,
        summary: &'static str,
    ) -> Self {
        let respond = move |call: ApiCall, request| -> Responding {
            Box::pin(async move {
                let input = call.with_deadline(I::read(&call, request)).await?;
                handle(call, input).await.map(O::into_response)
            })
        };
        let (describe, handler) = (vec![I::describe as Describe, O::describe], Handler::Guarded(Box::new(respond)));
        Self { endpoint, method, path, summary, describe, handler }
    }

    pub fn public<O: Responder + 'static>(
        endpoint: Endpoint,
        (method, path): (Method, &'static str),
        handle: fn(&ServerState) -> ApiResult<O>,
        summary: &'static str,
    ) -> Self {
        let handler = Handler::Public(Box::new(move |state| handle(state).map(O::into_response)));
        Self { endpoint, method, path, summary, describe: vec![O::describe], handler }
    }
}

/// What a handler takes from a request.
pub(in crate::serve) trait Input: Sized + Send + 'static {
    fn read(call: &ApiCall, request: Request) -> impl Future<Output = ApiResult<Self>> + Send;
    fn describe(schemas: &mut SchemaGenerator, operation: &mut Value);
}

/// What a handler gives back.
pub(in crate::serve) trait Responder {
    fn into_response(self) -> Response;
    fn describe(schemas: &mut SchemaGenerator, operation: &mut Value);
}

pub(in crate::serve) trait RequestSchema: DeserializeOwned + JsonSchema + Send + 'static {}

impl<T: DeserializeOwned + JsonSchema + Send + 'static> RequestSchema for T {}

/// Parameters in the URL.
pub(in crate::serve) struct Query<T>(pub T);

#[derive(serde::Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::serve) struct NoParameters {}

impl<T: RequestSchema> Query<T> {
    pub fn parse(uri: &Uri) -> ApiResult<T> {
        let query = uri.query().unwrap_or_default();
        // The parser would put U+FFFD in its place, and so name another file.
        if percent_encoding::percent_decode_str(query).decode_utf8().is_err() {
            return Err(Code::BadRequest.because("the query is not UTF-8"));
        }
        let pairs = || form_urlencoded::parse(query.as_bytes());
        let mut seen = BTreeSet::new();
        if let Some((name, _)) = pairs().find(|(name, _)| !seen.insert(name.clone())) {
            return Err(Code::BadRequest.because(format_args!("the parameter `{name}` is repeated")));
        }
        serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(pairs()))
            .map_err(|error| Code::BadRequest.because(error))
    }
}

impl<T: RequestSchema> Input for Query<T> {
    async fn read(_: &ApiCall, request: Request) -> ApiResult<Self> {
        Self::parse(request.uri()).map(Self)
    }

    fn describe(schemas: &mut SchemaGenerator, operation: &mut Value) {
        let schema = T::json_schema(schemas).to_value();
        let parameter = |(name, property): (&String, &Value)| {
            let required = schema["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
            let mut property = property.clone();
            // A URL has no null: the parameter is left out.
            if let Some(kind) = property["type"].get(0).cloned() {
                property["type"] = kind;
            }
            json!({ "name": name, "in": "query", "required": required, "schema": property })
        };
        operation["parameters"] = schema["properties"].as_object().into_iter().flatten().map(parameter).collect();
    }
}

/// A request's body as it arrives, counted against `maxRequest`.
pub(in crate::serve) struct Incoming {
    stream: BodyDataStream,
    received: u64,
}

impl Incoming {
    fn new(call: &ApiCall, request: Request) -> ApiResult<Self> {
        if request.headers().get_all(CONTENT_ENCODING).iter().any(|coding| coding != "identity") {
            return Err(Code::BadRequest.because("a body is taken as it is; drop `Content-Encoding`"));
        }
        call.limit_request(hyper::body::Body::size_hint(request.body()).lower())?;
        Ok(Self { stream: request.into_body().into_data_stream(), received: 0 })
    }

    pub async fn next(&mut self, call: &ApiCall) -> ApiResult<Option<Bytes>> {
        let broken = |_| Code::BadFraming.because("the body broke off, or is not framed as its headers say");
        let bytes = self.stream.next().await.transpose().map_err(broken)?;
        self.received += bytes.as_ref().map_or(0, |bytes| bytes.len() as u64);
        call.record.note("bytesIn", self.received);
        call.limit_request(self.received).map(|()| bytes)
    }

    pub async fn all(mut self, call: &ApiCall) -> ApiResult<Vec<u8>> {
        let mut all = Vec::new();
        while let Some(bytes) = self.next(call).await? {
            all.extend_from_slice(&bytes);
        }
        Ok(all)
    }
}

impl<T: RequestSchema> Input for (Query<T>, Incoming) {
    async fn read(call: &ApiCall, request: Request) -> ApiResult<Self> {
        Ok((Query(Query::parse(request.uri())?), Incoming::new(call, request)?))
    }

    fn describe(schemas: &mut SchemaGenerator, operation: &mut Value) {
        Query::<T>::describe(schemas, operation);
        operation["requestBody"] = json!({ "content": binary(OCTETS) });
    }
}

pub(in crate::serve) fn binary(media_type: &str) -> Value {
    json!({ media_type: { "schema": { "type": "string", "format": "binary" } } })
}

pub(in crate::serve) struct Json<T>(pub T);

impl<T: RequestSchema> Input for Json<T> {
    async fn read(call: &ApiCall, request: Request) -> ApiResult<Self> {
        Query::<NoParameters>::parse(request.uri())?;
        parse_json(&Incoming::new(call, request)?.all(call).await?).map(Self)
    }

    fn describe(schemas: &mut SchemaGenerator, operation: &mut Value) {
        operation["requestBody"] =
            json!({ "required": true, "content": { JSON: { "schema": schemas.subschema_for::<T>() } } });
    }
}

/// One JSON object and nothing else.
pub(in crate::serve) fn parse_json<T: DeserializeOwned>(text: &[u8]) -> ApiResult<T> {
    let (mut parser, mut track) = (serde_json::Deserializer::from_slice(text), serde_path_to_error::Track::new());
    let parsed = crate::policy::format::shapes::table(serde_path_to_error::Deserializer::new(&mut parser, &mut track));
    parsed
        .and_then(|value| parser.end().map(|()| value))
        .map_err(|error| Code::BadRequest.because(serde_path_to_error::Error::new(track.path(), error)))
}

impl<T: Serialize + JsonSchema> Responder for Json<T> {
    fn into_response(self) -> Response {
        typed(JSON, json!(self.0).to_string().into())
    }

    fn describe(schemas: &mut SchemaGenerator, operation: &mut Value) {
        succeeds_with(operation, json!({ JSON: { "schema": schemas.subschema_for::<T>() } }));
    }
}

pub(in crate::serve) fn typed(media_type: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

pub(in crate::serve) fn succeeds_with(operation: &mut Value, content: Value) {
    operation["responses"]["200"] = json!({ "description": "Done.", "content": content });
}
