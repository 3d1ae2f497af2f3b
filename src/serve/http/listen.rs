//! Accepts connections until a signal says to stop, and then leaves no jail behind.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use serde_json::json;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

use super::framing::{self, MAX_HEAD_LEN};
use super::openapi::openapi;
use super::router::{self, ConnectionInfo};
use crate::error::{Context, Error, Result};
use crate::serve::audit::CallLog;
use crate::serve::call::{AuditRecord, ServerState};
use crate::serve::endpoint::Endpoint;
use crate::serve::failure::{Code, Failure};
use crate::serve::server::Server;
use crate::serve::worker::WorkerClient;

/// How long a client has to send a request's head, and so how long a connection may idle.
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
/// How long calls have to finish when the server shuts down.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

impl Server {
    /// Serves until SIGTERM or SIGINT, and returns when no jail is left.
    ///
    /// It calls `ready` once each token's jail is known to start and the address is bound.
    pub fn run(self, address: SocketAddr, ready: impl FnOnce(SocketAddr)) -> Result<()> {
        let audit = CallLog::open(self.audit.as_deref())?;
        let (threads, stopping, calls) = Default::default();
        let state = Arc::new(ServerState { server: self, openapi: openapi(), audit, threads, stopping, calls });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().cannot("start the server")?;
        let served = runtime.block_on(accept(&state, address, ready));
        // Dropping the tasks kills their jails.
        drop(runtime);
        state.threads.join();
        served.and_then(|()| state.audit.record("stop", json!({})).map_err(fatal))
    }
}

fn fatal(failure: Failure) -> Error {
    Error::new(failure.message)
}

async fn accept(state: &Arc<ServerState>, address: SocketAddr, ready: impl FnOnce(SocketAddr)) -> Result<()> {
    let catch = |kind| signal(kind).cannot("catch signals");
    let (mut terminate, mut interrupt) = (catch(SignalKind::terminate())?, catch(SignalKind::interrupt())?);
    for tenant in &state.server.tenants {
        if let Some((policy, _)) = &tenant.endpoint(Endpoint::Stat).jail {
            let tried = WorkerClient::ping(state, policy.clone()).await;
            tried.map_err(|failure| fatal(failure).at(format_args!("token `{}`", tenant.name)))?;
        }
    }
    let listener = bind(address).cannot(format_args!("listen on {address}"))?;
    let address = listener.local_addr().cannot("find the port")?;
    let fields = json!({ "address": address, "revision": state.server.revision() });
    state.audit.record("listen", fields).map_err(fatal)?;
    ready(address);

    let (router, mut connections) = (router::build(), JoinSet::new());
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((stream, peer)) => drop(connections.spawn(serve_connection(state.clone(), router.clone(), stream, peer))),
                // Most likely we are out of descriptors, until some connection ends.
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            },
            Some(_) = connections.join_next() => {}
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }
    drop(listener);
    state.stopping.send_replace(true);
    // Every connection, process and terminal listens for the stop for as long as it lives.
    let _ = tokio::time::timeout(DRAIN_TIMEOUT, state.stopping.closed()).await;
    Ok(())
}

fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // Connections inherit both. The second ends the calls of a client that has vanished.
    socket.set_nodelay(true)?;
    socket.set_keepalive(true)?;
    rustix::net::sockopt::set_tcp_keepidle(&socket, Duration::from_secs(60))?;
    socket.bind(address)?;
    socket.listen(1024)
}

async fn serve_connection(state: Arc<ServerState>, router: Router, stream: TcpStream, peer: SocketAddr) {
    let _alive = state.stopping.subscribe();
    let (stream, ambiguity) = framing::scan(stream);
    let router = TowerToHyperService::new(router);
    let context = ConnectionInfo { state: state.clone(), peer, ambiguity };
    let service = service_fn(move |mut request: hyper::Request<_>| {
        request.extensions_mut().insert(context.clone());
        router.call(request)
    });
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(MAX_HEAD_LEN);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service).with_upgrades());
    let ended = tokio::select! {
        ended = &mut connection => ended,
        () = state.stopped() => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    // The HTTP library has answered it, and it never became a call.
    if ended.is_err_and(|error| error.is_parse()) {
        AuditRecord::new(&state, peer).note("code", Code::BadFraming);
    }
}
