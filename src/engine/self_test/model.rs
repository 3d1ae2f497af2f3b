//! A model that makes a fixed list of tool calls, behind as much of each vendor's API as that takes.

use std::sync::mpsc::Sender;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use axum::routing::post;
use serde_json::{Value, json};

use crate::engine::Engine;

const MAX_REQUEST_LEN: usize = 16 << 20;

/// A tool's name and its arguments.
type ScriptedCall = (&'static str, Value);

/// Sends the headers and the body of each request for a turn to `requests`.
pub(super) fn router(engine: Engine, calls: Vec<ScriptedCall>, requests: Sender<String>) -> Router {
    let turn = post(move |headers: HeaderMap, body: String| async move {
        let _ = requests.send(format!("{headers:?}{body}"));
        let mut numbered = calls.iter().enumerate().map(|(index, call)| (format!("self_test_{index}"), call));
        let next = numbered.find(|(id, _)| !body.contains(id));
        let events = if engine == Engine::Claude { for_claude(next) } else { for_codex(next) };
        let event = |event: &Value| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap_or_default());
        ([(CONTENT_TYPE, "text/event-stream")], events.iter().map(event).collect::<String>())
    });
    let turn = turn.layer(DefaultBodyLimit::max(MAX_REQUEST_LEN));
    Router::new().route("/v1/messages", turn.clone()).route("/responses", turn)
}

fn for_claude(call: Option<(String, &ScriptedCall)>) -> Vec<Value> {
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

fn for_codex(call: Option<(String, &ScriptedCall)>) -> Vec<Value> {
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
        json!({ "type": "response.completed", "response": { "id": "self_test" } }),
    ]
}
