//! Offers the supervisor's MCP server over HTTP, on the loopback of the engine's jail.
//!
//! Codex starts a server of its own only where it may also run commands, and that must not be there.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::{Value, json};

use super::http::{self, Request, Response};
use super::ipc::{self, Service};

/// Not 127.0.0.1, where the policy may have ports of the host.
pub(super) const ADDRESS: &str = "127.0.74.1:7400";
/// Tells the engine's clients apart, which all count their requests from the same number.
const CLIENT: &str = "mcp-session-id";
const ACCEPTED: Response = Response::Empty("202 Accepted");

/// A client, and its id for a request.
type Call = (String, Value);

#[derive(Default)]
struct Bridge {
    clients: AtomicU64,
    /// The pipe to the session of each request that has no answer yet.
    waiting: Mutex<HashMap<Call, File>>,
}

pub(super) fn open() -> io::Result<()> {
    let bridge = Arc::new(Bridge::default());
    http::serve(TcpListener::bind(ADDRESS)?, move |request| bridge.answer(&request))
}

impl Bridge {
    fn answer(&self, request: &Request) -> io::Result<Response> {
        if !request.head.starts_with("POST /mcp ") {
            let is_ours = request.head.contains(" /mcp ");
            return Ok(Response::Empty(if is_ours { "405 Method Not Allowed" } else { "404 Not Found" }));
        }
        let message: Value = serde_json::from_str(&request.body)?;
        let call = |id: &Value| (request.header(CLIENT).unwrap_or_default().to_owned(), id.clone());
        match (message["method"].as_str(), message.get("id")) {
            (Some("initialize"), Some(id)) => {
                let client = self.clients.fetch_add(1, Ordering::Relaxed).to_string();
                let reply = self.ask((client.clone(), id.clone()), &message)?;
                Ok(Response::With(format!("{CLIENT}: {client}"), reply.into()))
            }
            (Some(_), Some(id)) => self.ask(call(id), &message),
            (Some("notifications/cancelled"), None) => {
                // Closing the pipe then ends the session, which sends no answer to a cancelled call.
                let input = self.waiting().remove(&call(&message["params"]["requestId"]));
                input.map_or(Ok(()), |mut input| writeln!(input, "{message}")).map(|()| ACCEPTED)
            }
            _ => Ok(ACCEPTED),
        }
    }

    /// The server keeps no state, so each request gets a session of its own.
    fn ask(&self, call: Call, message: &Value) -> io::Result<Response> {
        let (mut input, output) = ipc::connect(Service::Mcp)?;
        let mut replies = BufReader::new(output).lines();
        if message["method"] != "initialize" {
            let client = json!({ "name": "jail", "version": env!("CARGO_PKG_VERSION") });
            let params = json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client });
            let hello = json!({ "jsonrpc": "2.0", "id": "bridge", "method": "initialize", "params": params });
            writeln!(input, "{hello}")?;
            replies.next().transpose()?;
            writeln!(input, "{}", json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }))?;
        }
        writeln!(input, "{message}")?;
        self.waiting().insert(call.clone(), input);
        let reply = replies.next();
        self.waiting().remove(&call);
        Ok(Response::Content("application/json", reply.ok_or(io::ErrorKind::UnexpectedEof)??))
    }

    fn waiting(&self) -> MutexGuard<'_, HashMap<Call, File>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
