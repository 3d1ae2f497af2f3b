//! The connection to the real server that goes with one of the jail's.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio_rustls::TlsConnector;

use super::body::RequestBody;
use super::protocol::{Answer, FromInterceptor, Route};
use super::state::State;
use crate::rules::Host;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_HEADERS: usize = 500;
/// By itself, rustls reads 4 KiB at a time.
const READ_BUFFER: usize = 128 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Protocol {
    Http1,
    Http2,
}

impl Protocol {
    pub fn alpn(self) -> &'static [u8] {
        match self {
            Self::Http1 => b"http/1.1",
            Self::Http2 => b"h2",
        }
    }

    pub fn from_alpn(name: &[u8]) -> Option<Self> {
        [Self::Http1, Self::Http2].into_iter().find(|protocol| protocol.alpn() == name)
    }
}

/// What the jail has connected to.
pub(super) struct Target {
    pub host: Host,
    pub port: u16,
    /// `None` for plain HTTP.
    pub tls_name: Option<ServerName<'static>>,
}

pub(super) struct Upstream {
    state: Arc<State>,
    pub target: Target,
    pub protocol: Protocol,
    /// The connection that the next request takes, or why the first could not be made.
    idle: Mutex<Option<Result<Channel, String>>>,
}

/// A connection that can take a request.
pub(super) struct Channel {
    sender: Sender,
    pub route: Arc<Route>,
}

enum Sender {
    Http1(http1::SendRequest<RequestBody>),
    Http2(http2::SendRequest<RequestBody>),
}

/// `socket` must not block.
pub(super) fn adopt(socket: OwnedFd) -> io::Result<TcpStream> {
    let stream = TcpStream::from_std(socket.into())?;
    stream.set_nodelay(true).map(|()| stream)
}

pub(super) fn buffered(stream: TcpStream) -> BufReader<TcpStream> {
    BufReader::with_capacity(READ_BUFFER, stream)
}

impl Upstream {
    /// It connects at the first request.
    pub fn new(state: Arc<State>, target: Target, protocol: Protocol) -> Self {
        Self { state, target, protocol, idle: Mutex::default() }
    }

    /// Connects now, and lets the server choose among the `offered` protocols.
    pub async fn negotiate(state: Arc<State>, target: Target, offered: &[Protocol]) -> Self {
        let mut upstream = Self::new(state, target, offered.first().copied().unwrap_or(Protocol::Http1));
        let channel = upstream.connect(offered).await;
        if let Ok(channel) = &channel {
            upstream.protocol = channel.protocol();
        }
        *upstream.idle.get_mut() = Some(channel);
        upstream
    }

    /// The error is for the jail to read.
    pub async fn channel(&self) -> Result<Channel, String> {
        let mut idle = self.idle.lock().await;
        let mut last = idle.take().transpose()?;
        if let Some(channel) = &mut last
            && !channel.becomes_ready().await
        {
            last = None;
        }
        let channel = match last {
            Some(channel) => channel,
            None => self.connect(&[self.protocol]).await?,
        };
        if channel.protocol() != self.protocol {
            return Err("it has changed its version of HTTP".into());
        }
        if let Sender::Http2(sender) = &channel.sender {
            *idle = Some(Ok(Channel { sender: Sender::Http2(sender.clone()), route: channel.route.clone() }));
        }
        Ok(channel)
    }

    pub async fn send(&self, channel: Channel, request: Request<RequestBody>) -> hyper::Result<Response<Incoming>> {
        match channel.sender {
            Sender::Http2(mut sender) => sender.send_request(request).await,
            Sender::Http1(mut sender) => {
                let response = sender.send_request(request).await?;
                *self.idle.lock().await = Some(Ok(Channel { sender: Sender::Http1(sender), route: channel.route }));
                Ok(response)
            }
        }
    }

    async fn connect(&self, offered: &[Protocol]) -> Result<Channel, String> {
        let (host, port, supervisor) = (&self.target.host, self.target.port, &self.state.supervisor);
        let (route, socket) = match supervisor.ask(|id| FromInterceptor::Dial { id, host: host.clone(), port }).await {
            Some((Answer::Dialed(route), Some(socket))) => (route, socket),
            Some((Answer::Failed(why), _)) => return Err(why),
            _ => return Err("the gateway has no connection to spare".into()),
        };
        let opened = tokio::time::timeout(HANDSHAKE_TIMEOUT, self.open(socket, offered)).await;
        match opened.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(sender) => Ok(Channel { sender, route: Arc::new(route) }),
            Err(error) => {
                supervisor.tell(&FromInterceptor::Unreachable { host: host.clone(), port, why: error.to_string() });
                Err(error.to_string())
            }
        }
    }

    /// Verifies the server's certificate, if there is TLS.
    async fn open(&self, socket: OwnedFd, offered: &[Protocol]) -> io::Result<Sender> {
        let stream = adopt(socket)?;
        let Some(name) = &self.target.tls_name else { return handshake(stream, self.protocol).await };
        let mut config = self.state.client.clone();
        config.alpn_protocols = offered.iter().map(|protocol| protocol.alpn().into()).collect();
        let stream = TlsConnector::from(Arc::new(config)).connect(name.clone(), buffered(stream)).await?;
        let chosen = stream.get_ref().1.alpn_protocol().and_then(Protocol::from_alpn);
        handshake(stream, chosen.unwrap_or(Protocol::Http1)).await
    }
}

async fn handshake(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, to: Protocol) -> io::Result<Sender> {
    let stream = TokioIo::new(stream);
    if to == Protocol::Http2 {
        let mut client = http2::Builder::new(TokioExecutor::new());
        let (sender, connection) =
            client.max_header_list_size(256 << 10).handshake(stream).await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        return Ok(Sender::Http2(sender));
    }
    let mut client = http1::Builder::new();
    client.preserve_header_case(true).title_case_headers(true).max_headers(MAX_HEADERS);
    client.allow_obsolete_multiline_headers_in_responses(true).allow_spaces_after_header_name_in_responses(true);
    let (sender, connection) = client.handshake(stream).await.map_err(io::Error::other)?;
    tokio::spawn(connection.with_upgrades());
    Ok(Sender::Http1(sender))
}

impl Channel {
    fn protocol(&self) -> Protocol {
        match self.sender {
            Sender::Http1(_) => Protocol::Http1,
            Sender::Http2(_) => Protocol::Http2,
        }
    }

    /// False if the server has closed it.
    async fn becomes_ready(&mut self) -> bool {
        match &mut self.sender {
            Sender::Http1(sender) => sender.ready().await.is_ok(),
            Sender::Http2(sender) => sender.ready().await.is_ok(),
        }
    }
}
