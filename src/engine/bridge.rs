//! Offers the supervisor's MCP server over HTTP, on the loopback of the engine's jail.
//!
//! Codex starts a server of its own only where it may also run commands, and that must not be there.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::{Value, json};

use super::desk::{self, Service};
use super::http::{self, Request, Response};

/// Not 127.0.0.1, where the policy may have ports of the host.
pub(super) const ADDRESS: &str = "127.0.74.1:7400";

pub(super) fn open() -> io::Result<()> {
    http::serve(TcpListener::bind(ADDRESS)?, answer)
}

/// The server keeps no state, so each request gets a session of its own.
fn answer(request: Request) -> io::Result<Response> {
    if !request.head.starts_with("POST /mcp ") {
        return Ok(Response::Empty(if request.head.contains(" /mcp ") {
            "405 Method Not Allowed"
        } else {
            "404 Not Found"
        }));
    }
    let message: Value = serde_json::from_str(&request.body)?;
    if message.get("id").is_none() || message.get("method").is_none() {
        return Ok(Response::Empty("202 Accepted"));
    }
    let (mut input, output) = desk::connect(Service::Mcp)?;
    let mut replies = BufReader::new(output).lines();
    if message["method"] != "initialize" {
        let client = json!({ "name": "jail", "version": env!("CARGO_PKG_VERSION") });
        let params = json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client });
        writeln!(input, "{}", json!({ "jsonrpc": "2.0", "id": "bridge", "method": "initialize", "params": params }))?;
        replies.next().transpose()?;
        writeln!(input, "{}", json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }))?;
    }
    writeln!(input, "{message}")?;
    Ok(Response::Content("application/json", replies.next().ok_or(io::ErrorKind::UnexpectedEof)??))
}
