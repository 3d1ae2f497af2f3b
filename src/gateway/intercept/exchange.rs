//! Takes one request to the server, and its response back.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Either, Full};
use hyper::body::{Body, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode};
use tokio::sync::OwnedSemaphorePermit;

use super::admission::{Admitted, admit};
use super::body::{Framing, Redacted, RequestBody, ResponseBody};
use super::credentials::{self, Applied, Credential};
use super::protocol::{FromInterceptor, Renewal};
use super::redact::Redactor;
use super::state::State;
use super::upstream::Upstream;
use super::websocket;
use crate::gateway::protocol::ForwardProxy;
use crate::sandbox::SecretUse;
use crate::util::text::escaped;

/// A request with a body up to this long is sent again with a secret's new value.
const MAX_KEPT_LEN: u64 = 1 << 20;

/// One connection of the jail's.
pub(super) struct Session {
    pub state: Arc<State>,
    pub upstream: Upstream,
    pub _place: OwnedSemaphorePermit,
}

enum Failure {
    /// The jail gets this status, and is told why.
    Answer(StatusCode, String),
    /// A connection has broken, and the jail's does too. Its client knows whether to try again.
    Broken(hyper::Error),
}

impl From<hyper::Error> for Failure {
    fn from(error: hyper::Error) -> Self {
        Self::Broken(error)
    }
}

impl Session {
    pub async fn answer(self: Arc<Self>, request: Request<Incoming>) -> hyper::Result<Response<ResponseBody>> {
        match self.exchange(request).await {
            Ok(response) => Ok(response.map(Either::Left)),
            Err(Failure::Broken(error)) => Err(error),
            Err(Failure::Answer(status, text)) => {
                let mut response = Response::new(Either::Right(Full::from(format!("jail: {text}\n"))));
                *response.status_mut() = status;
                // git shows only a body of this type.
                response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain"));
                Ok(response)
            }
        }
    }

    async fn exchange(self: &Arc<Self>, mut request: Request<Incoming>) -> Result<Response<Redacted>, Failure> {
        let target = &self.upstream.target;
        let upgrade = request.extensions_mut().remove::<OnUpgrade>();
        let (mut head, body) = request.into_parts();
        let admitted =
            admit(&mut head, !body.is_end_stream(), target, &self.state.rules).map_err(|why| self.refuse(why))?;
        let credentials: Vec<&Credential> =
            self.state.credentials.iter().filter(|each| each.is_for(&target.host, target.port)).collect();
        if !credentials.is_empty() {
            // Compression would hide an echo.
            head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            head.headers.remove("grpc-accept-encoding");
            head.headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
        }
        let (mut response, applied) = self.send_renewing(&head, body, &admitted, &credentials).await?;

        let of_host = credentials.iter().flat_map(|credential| credential.needles());
        let redactor = Redactor::new(applied.needles.into_iter().chain(of_host).collect());
        redactor.redact_headers(response.headers_mut());
        response.extensions_mut().remove::<ReasonPhrase>();
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let upgrade = upgrade.filter(|_| admitted.is_websocket);
            let upgrade = upgrade.ok_or_else(|| self.unreachable("it has switched protocols unasked"))?;
            tokio::spawn(self.clone().carry_websocket(upgrade, hyper::upgrade::on(&mut response), redactor.clone()));
        }
        let framing = Framing::of(&response);
        Ok(response.map(|body| Redacted::new(body, redactor, framing)))
    }

    /// After a 401, has the secrets read again, and tries once more with those that have changed.
    async fn send_renewing<'a>(
        &self,
        head: &Parts,
        body: Incoming,
        admitted: &Admitted,
        credentials: &[&'a Credential],
    ) -> Result<(Response<Incoming>, Applied<'a>), Failure> {
        let can_renew = credentials.iter().any(|credential| credential.spec.renewal != Renewal::Never);
        let mut kept: Option<Bytes> = None;
        let length = body.size_hint().exact().filter(|length| can_renew && *length <= MAX_KEPT_LEN);
        let room = length.and_then(|length| self.state.room_for_bodies.try_acquire_many(length as u32).ok());
        let body = if room.is_some() {
            Either::Right(Full::new(kept.insert(body.collect().await?.to_bytes()).clone()))
        } else {
            Either::Left(body)
        };
        let (response, applied) = self.send(head.clone(), body, admitted, credentials).await?;
        let mut is_renewed = false;
        if response.status() == StatusCode::UNAUTHORIZED {
            for (credential, value) in &applied.used {
                is_renewed |= credential.renew(value, &self.state.supervisor).await;
            }
        }
        match kept {
            Some(kept) if is_renewed => {
                drop(response);
                self.send(head.clone(), Either::Right(Full::new(kept)), admitted, credentials).await
            }
            _ => Ok((response, applied)),
        }
    }

    async fn send<'a>(
        &self,
        mut head: Parts,
        body: RequestBody,
        admitted: &Admitted,
        credentials: &[&'a Credential],
    ) -> Result<(Response<Incoming>, Applied<'a>), Failure> {
        let target = &self.upstream.target;
        let channel = self.upstream.channel().await.map_err(|why| self.unreachable(&why))?;
        let only_reads =
            [Method::GET, Method::HEAD].contains(&head.method) && !admitted.has_body && !admitted.is_websocket;
        let mut headers = head.headers.clone();
        let mut applied = credentials::apply(credentials, &mut headers, admitted.path.as_ref().filter(|_| only_reads));
        let names: Vec<String> = applied.used.iter().map(|(credential, _)| credential.spec.name.clone()).collect();
        let is_withheld = !names.is_empty() && target.tls_name.is_none() && !channel.route.is_to_named_address;
        if is_withheld {
            applied = Applied::default();
        } else if !names.is_empty() {
            head.headers = headers;
            self.report_use(names.clone(), &head)?;
        }
        if let Some(proxy) = &channel.route.proxy {
            self.address_to_proxy(&mut head, proxy)
                .ok_or_else(|| self.unreachable("the proxy takes no such request"))?;
        }
        let response = match self.upstream.send(channel, Request::from_parts(head, body)).await {
            Err(error) if error.is_parse() => Err(self.unreachable(&format!("its response is malformed: {error}")))?,
            response => response?,
        };
        if is_withheld && response.status().is_client_error() {
            let (names, host, port) = (names.join(", "), &target.host, target.port);
            let fix = "use HTTPS, or allow the host's address too";
            let notice = format!("{names} is not sent to {host}:{port} over plain HTTP; {fix}");
            self.state.supervisor.tell(&FromInterceptor::Notice(notice));
        }
        Ok((response, applied))
    }

    /// A use that cannot be logged does not happen.
    fn report_use(&self, secrets: Vec<String>, head: &Parts) -> Result<(), Failure> {
        let target = &self.upstream.target;
        let (method, path) = (escaped(head.method.as_str().as_ref()), escaped(head.uri.path().as_ref()));
        let usage = SecretUse { secrets, method, host: target.host.to_string(), port: target.port, path };
        if self.state.supervisor.tell(&FromInterceptor::Used(usage)) {
            return Ok(());
        }
        Err(self.unreachable("the supervisor has gone"))
    }

    fn address_to_proxy(&self, head: &mut Parts, proxy: &ForwardProxy) -> Option<()> {
        head.uri = format!("http://{}{}", self.upstream.target.host, head.uri.path_and_query()?).parse().ok()?;
        if let Some(authorization) = &proxy.authorization {
            head.headers.insert(header::PROXY_AUTHORIZATION, authorization.parse().ok()?);
        }
        Some(())
    }

    /// It keeps the connection's place until then.
    async fn carry_websocket(self: Arc<Self>, jail: OnUpgrade, server: OnUpgrade, redactor: Redactor) {
        if let Ok((jail, server)) = tokio::try_join!(jail, server) {
            let _ = websocket::carry(jail, server, redactor).await;
        }
    }

    fn refuse(&self, why: String) -> Failure {
        let (host, port) = (self.upstream.target.host.clone(), self.upstream.target.port);
        let text = format!("refused {host}:{port}: {why}");
        self.state.supervisor.tell(&FromInterceptor::Refused { host, port, why });
        Failure::Answer(StatusCode::FORBIDDEN, text)
    }

    fn unreachable(&self, why: &str) -> Failure {
        let target = &self.upstream.target;
        Failure::Answer(StatusCode::BAD_GATEWAY, format!("cannot reach {}:{}: {why}", target.host, target.port))
    }
}
