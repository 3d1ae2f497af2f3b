//! Serves an axum router from code that has no async runtime.

use std::io;
use std::net::TcpListener;

use axum::Router;
use tokio::sync::oneshot;

/// Runs on a thread of its own. Dropping it closes the listener and cancels every request.
pub(super) struct HttpServer {
    _stop: oneshot::Sender<()>,
}

impl HttpServer {
    pub fn spawn(listener: TcpListener, router: Router) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (stop, stopped) = oneshot::channel();
        let serve = async {
            tokio::select! {
                served = axum::serve(tokio::net::TcpListener::from_std(listener)?, router) => served,
                _ = stopped => Ok(()),
            }
        };
        std::thread::Builder::new().spawn(move || runtime.block_on(serve))?;
        Ok(Self { _stop: stop })
    }
}
