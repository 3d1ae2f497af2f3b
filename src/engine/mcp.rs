//! Serves MCP over HTTP, from the supervisor, on the loopback of the engine's jail.
//!
//! Codex starts a server of its own only where it may also run commands, and that must not be there.

use std::sync::Arc;

use axum::Router;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};

use crate::Policy;
use crate::office::McpServer;

/// Not 127.0.0.1, where the policy may have ports of the host.
pub(super) const ADDRESS: &str = "127.0.74.1:7400";

pub(super) fn router(policy: Arc<Policy>) -> Router {
    let mut sessions = LocalSessionManager::default();
    // An engine may be idle for hours. Its sessions end with its jail.
    sessions.session_config.keep_alive = None;
    let config = StreamableHttpServerConfig::default().with_allowed_hosts([ADDRESS]);
    let service = StreamableHttpService::new(move || Ok(McpServer::new(policy.clone())), sessions.into(), config);
    Router::new().route_service("/mcp", service)
}
