//! A model that makes a fixed list of tool calls, behind as much of each vendor's API as that takes.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::mpsc::Sender;

use serde_json::{Value, json};

use crate::engine::Engine;
use crate::engine::http::{self, Request, Response};

/// A tool's name and its arguments.
type Call = (&'static str, Value);

/// Serves on the loopback until it is dropped.
pub(super) struct Model {
    listener: TcpListener,
    port: u16,
}

impl Model {
    /// Sends each request for a turn to `heard`, with its head.
    pub fn start(engine: Engine, calls: Vec<Call>, heard: Sender<String>) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let model = Self { listener: listener.try_clone()?, port: listener.local_addr()?.port() };
        http::serve(listener, move |request| Ok(answer(request, engine, &calls, &heard)))?;
        Ok(model)
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
    }
}

fn answer(Request { head, body }: Request, engine: Engine, calls: &[Call], heard: &Sender<String>) -> Response {
    if !["POST /v1/messages?", "POST /v1/messages ", "POST /responses "].iter().any(|line| head.starts_with(line)) {
        return Response::Empty("404 Not Found");
    }
    let mut numbered = calls.iter().enumerate().map(|(index, call)| (format!("rehearsed_{index}"), call));
    let next = numbered.find(|(id, _)| !body.contains(id));
    let _ = heard.send(head + &body);
    let events = if engine == Engine::Claude { for_claude(next) } else { for_codex(next) };
    let event = |event: &Value| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap_or_default());
    Response::Content("text/event-stream", events.iter().map(event).collect())
}

fn for_claude(call: Option<(String, &Call)>) -> Vec<Value> {
    let (block, delta, stop) = match &call {
        Some((id, (name, arguments))) => (
            json!({ "type": "tool_use", "id": id, "name": name, "input": {} }),
            json!({ "type": "input_json_delta", "partial_json": arguments.to_string() }),
            "tool_use",
        ),
        None => (json!({ "type": "text", "text": "" }), json!({ "type": "text_delta", "text": "done" }), "end_turn"),
    };
    let (id, usage) = (call.map_or("last".into(), |(id, _)| id), json!({ "input_tokens": 1, "output_tokens": 1 }));
    let message =
        json!({ "id": id, "type": "message", "role": "assistant", "model": "none", "content": [], "usage": usage });
    vec![
        json!({ "type": "message_start", "message": message }),
        json!({ "type": "content_block_start", "index": 0, "content_block": block }),
        json!({ "type": "content_block_delta", "index": 0, "delta": delta }),
        json!({ "type": "content_block_stop", "index": 0 }),
        json!({ "type": "message_delta", "delta": { "stop_reason": stop }, "usage": usage }),
        json!({ "type": "message_stop" }),
    ]
}

fn for_codex(call: Option<(String, &Call)>) -> Vec<Value> {
    let item = match call {
        Some((id, (name, arguments))) => {
            json!({ "type": "function_call", "call_id": id, "name": name, "arguments": arguments.to_string() })
        }
        None => {
            json!({ "type": "message", "role": "assistant", "content": [{ "type": "output_text", "text": "done" }] })
        }
    };
    vec![
        json!({ "type": "response.output_item.done", "item": item }),
        json!({ "type": "response.completed", "response": { "id": "rehearsal" } }),
    ]
}
