//! Serves one connection of the jail's, in the protocol that the upstream server speaks too.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio_rustls::LazyConfigAcceptor;

use super::exchange::Session;
use super::protocol::FromInterceptor;
use super::state::State;
use super::upstream::{Protocol, Target, Upstream, adopt, buffered};
use crate::rules::Host;

const TLS_HANDSHAKE: u8 = 0x16;
/// How HTTP/2 starts where no TLS has agreed on it.
const HTTP2_PREFACE: &[u8; 4] = b"PRI ";

/// It has its `place` among the connections until it has closed.
pub(super) async fn serve(
    state: Arc<State>,
    host: Host,
    port: u16,
    socket: OwnedFd,
    place: OwnedSemaphorePermit,
) -> io::Result<()> {
    let (stream, mut start) = (adopt(socket)?, [0; 4]);
    if stream.peek(&mut start).await? == 0 {
        return Ok(());
    }
    let target = Target { host, port, tls_name: None };
    if start[0] == TLS_HANDSHAKE {
        return serve_tls(state, target, stream, place).await;
    }
    let protocol = if start == *HTTP2_PREFACE { Protocol::Http2 } else { Protocol::Http1 };
    let upstream = Upstream::new(state.clone(), target, protocol);
    serve_http(stream, Session { state, upstream, _place: place }).await
}

async fn serve_tls(
    state: Arc<State>,
    mut target: Target,
    stream: TcpStream,
    place: OwnedSemaphorePermit,
) -> io::Result<()> {
    let handshake = LazyConfigAcceptor::new(rustls::server::Acceptor::default(), buffered(stream)).await?;
    let hello = handshake.client_hello();
    let name = match (hello.server_name(), &target.host) {
        (Some(name), host) if Host::parse(name).is_some_and(|named| named.is_same(host)) => {
            ServerName::try_from(name.trim_end_matches('.').to_owned()).map_err(io::Error::other)?
        }
        (None, Host::Address(address)) => (*address).into(),
        (name, _) => {
            let why = format!("its TLS ClientHello names {}", name.unwrap_or("no server"));
            state.supervisor.tell(&FromInterceptor::Refused { host: target.host, port: target.port, why });
            return Ok(());
        }
    };
    let offered: Vec<Protocol> = hello.alpn().into_iter().flatten().filter_map(Protocol::from_alpn).collect();
    let mut config = state.server_config(&name)?;
    target.tls_name = Some(name);
    let upstream = Upstream::negotiate(state.clone(), target, &offered).await;
    if offered.contains(&upstream.protocol) {
        config.alpn_protocols = vec![upstream.protocol.alpn().into()];
    }
    serve_http(handshake.into_stream(Arc::new(config)).await?, Session { state, upstream, _place: place }).await
}

async fn serve_http(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, session: Session) -> io::Result<()> {
    let (stream, protocol, session) = (TokioIo::new(stream), session.upstream.protocol, Arc::new(session));
    let service = service_fn(move |request| session.clone().answer(request));
    let served = match protocol {
        Protocol::Http1 => {
            let mut server = http1::Builder::new();
            server.preserve_header_case(true).auto_date_header(false);
            server.serve_connection(stream, service).with_upgrades().await
        }
        Protocol::Http2 => {
            let mut server = http2::Builder::new(TokioExecutor::new());
            server.auto_date_header(false).max_header_list_size(256 << 10);
            server.serve_connection(stream, service).await
        }
    };
    served.map_err(io::Error::other)
}
