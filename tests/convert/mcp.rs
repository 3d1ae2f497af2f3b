//! `convert_document`, as an MCP client sees it.

use std::io::{BufRead, BufReader, Write};

use serde_json::{Value, json};

use crate::office::{Office, TEXT, assert_has};
use crate::support::{Background, Machine, Run, eventually, processes_with};

#[test]
fn the_official_client_lists_and_calls_the_tool() {
    let host = Machine::new();
    host.make(&["report", "a.docx"]).file("work/b.csv", encoding_rs::GBK.encode("张三,007\n").0).file("c.txt", "decoy");
    let calls = [
        json!({ "input": "a.docx", "to": "pdf" }),
        json!({ "input": "b.csv", "to": "txt", "output": "named.txt", "encoding": "gbk" }),
        json!({ "input": "b.csv", "to": "pdf" }),
        json!({ "input": "../c.txt", "to": "pdf" }),
        json!({ "input": "a.docx", "to": "mp3" }),
        json!({ "input": "a.docx", "format": "pdf" }),
    ];
    let answers =
        host.python("client.py").arg(host.path("bin/jail")).args(calls.map(|call| call.to_string())).ran().json();

    let [tool] = &answers["tools"].as_array().unwrap()[..] else { panic!("{answers}") };
    assert_eq!(tool["name"], "convert_document");
    assert_eq!(tool["inputSchema"]["required"], json!(["input", "to"]));
    assert_eq!(tool["inputSchema"]["properties"]["to"]["enum"][0], "pdf");
    assert_eq!(tool["outputSchema"]["required"], json!(["outputs"]));

    let results = answers["results"].as_array().unwrap();
    assert_eq!(results[0]["structuredContent"], json!({ "outputs": [host.at("work/a.pdf")] }));
    assert_has(&host.text("a.pdf"), &[TEXT]);
    assert_eq!(host.text("named.txt"), "张三\t007\n");
    for (result, code) in results[2..].iter().zip(["encoding", "denied", "unsupported", "invalid"]) {
        let error: Value = serde_json::from_str(result["content"][0]["text"].as_str().unwrap()).unwrap();
        assert_eq!((&result["isError"], &error["code"]), (&json!(true), &json!(code)));
        assert!(error["message"].is_string() && error["fix"].is_string());
    }
}

#[test]
fn the_library_serves_over_pipes_and_a_call_can_be_cancelled() {
    let host = Machine::new();
    host.make(&["slow_workbook", "called.xlsx"]).file("work/a.txt", "text");
    let ((input, mut requests), (answers, output)) = (std::io::pipe().unwrap(), std::io::pipe().unwrap());
    let policy = host.policy().into();
    let server = std::thread::spawn(move || jail::office::serve_mcp(policy, input, output));
    let mut answers =
        BufReader::new(answers).lines().map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let mut send = move |mut message: Value| {
        message["jsonrpc"] = "2.0".into();
        writeln!(requests, "{message}").unwrap();
    };
    let call = |id: u32, input: &str| {
        let params = json!({ "name": "convert_document", "arguments": { "input": input, "to": "pdf" } });
        json!({ "id": id, "method": "tools/call", "params": params })
    };
    let converting = || !processes_with("/tmp/in/called.xlsx").is_empty();

    let client = json!({ "name": "test", "version": "1" });
    let hello = json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client });
    send(json!({ "id": 1, "method": "initialize", "params": hello }));
    assert_eq!(answers.next().unwrap()["result"]["serverInfo"]["name"], "jail");
    send(json!({ "method": "notifications/initialized" }));
    send(call(2, "called.xlsx"));
    eventually("LibreOffice starts", converting);
    send(json!({ "method": "notifications/cancelled", "params": { "requestId": 2 } }));
    eventually("LibreOffice ends", || !converting());

    send(call(3, "a.txt"));
    assert_eq!(answers.find(|answer| answer["id"] == 3).unwrap()["result"]["isError"], false);

    // A client that goes away leaves nothing running.
    send(call(4, "called.xlsx"));
    eventually("LibreOffice starts", converting);
    drop(send);
    eventually("the server ends", || server.is_finished());
    server.join().unwrap().unwrap();
    assert!(!converting());
    assert_eq!(host.listing(), ["a.pdf", "a.txt", "called.xlsx"]);
}

/// Stands in for Codex, with two MCP sessions. It makes a call that takes hours, cancels it from the
/// other session and from its own, and then leaves during a second call.
const CANCELLING: &str = r#"#!/bin/sh
[ "$1" != --version ] || exit 1
post() {
    curl -si --noproxy '*' -H 'content-type: application/json' -H 'accept: application/json, text/event-stream' \
        -H "mcp-session-id:$1" -d "{\"jsonrpc\":\"2.0\",$2}" http://127.0.74.1:7400/mcp
}
connect() {
    hello='{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"test","version":"1"}}'
    id=$(post '' '"id":1,"method":"initialize","params":'$hello | tr -d '\r' | sed -n 's/^mcp-session-id: //p')
    post "$id" '"method":"notifications/initialized"' >/dev/null && echo "$id"
}
convert() {
    arguments='{"input":"served.xlsx","to":"pdf"}'
    post "$own" '"id":'$1',"method":"tools/call","params":{"name":"convert_document","arguments":'$arguments'}'
}
cancel() { post "$1" '"method":"notifications/cancelled","params":{"requestId":7}' | grep -q '^HTTP/1.1 202'; }
await() { until [ -e "$1" ]; do sleep 0.05; done; }
own=$(connect) other=$(connect)
convert 7 &
await cancel-other; cancel "$other" && touch sent
await cancel-own; cancel "$own"
wait
await again; convert 8 &
await leave
"#;

#[test]
fn an_engine_cancels_its_own_call_over_http_and_leaves_nothing_running() {
    let host = Machine::new();
    host.make(&["slow_workbook", "served.xlsx"]).file("bin/codex", CANCELLING).mode("bin/codex", 0o755);
    let mut engine = Background::start(&mut host.cli(&["engine", "codex"]));
    let converting = || !processes_with("/tmp/in/served.xlsx").is_empty();
    eventually("LibreOffice starts", converting);
    host.file("work/cancel-other", "");
    eventually("another client cancels", || host.has("work/sent"));
    std::thread::sleep(std::time::Duration::from_millis(300));
    assert!(converting());
    host.file("work/cancel-own", "");
    eventually("LibreOffice ends", || !converting());

    host.file("work/again", "");
    eventually("LibreOffice starts again", converting);
    host.file("work/leave", "");
    engine.finish().ends(125, &["self-test", "status 0"]);
    eventually("LibreOffice ends with the engine", || !converting());
}
