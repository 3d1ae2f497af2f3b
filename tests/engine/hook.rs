//! `jail hook`

use std::fs::File;

use serde_json::{Value, json};

use crate::support::*;

fn feed(host: &Machine, flags: &[&str], input: &str) -> Finished {
    let input = File::open(host.file("call", input).path("call")).unwrap();
    host.cli(&["hook"]).args(flags).stdin(input).ran()
}

fn answer(host: &Machine, flags: &[&str], tool: &str, input: Value) -> Value {
    let call = json!({ "tool_name": tool, "tool_input": input, "cwd": host.at("work") });
    feed(host, flags, &call.to_string()).ends(0, &[]).json()["hookSpecificOutput"].take()
}

fn decision(host: &Machine, flags: &[&str], tool: &str, input: Value) -> String {
    answer(host, flags, tool, input)["permissionDecision"].as_str().unwrap_or("none").into()
}

#[test]
fn a_path_is_decided_after_it_is_resolved() {
    let host = Machine::new();
    host.file("home/.ssh/key", "").file("shelf/book", "").file("work/file", "").file("work/a/b/file", "");
    host.link("work/key", "home/.ssh/key").link("work/dangling", "shelf/new").link("work/out", "shelf");
    host.link("work/deep", "work/a/b").repository("work");
    let flags = ["--read", "../shelf", "--deny", "*.env"];
    for (tool, path, expected) in [
        ("Read", "file", "allow"),
        ("Write", "new/file", "allow"),
        ("Read", "out/book", "allow"),
        ("Edit", "out/book", "deny"),
        ("Write", "dangling", "deny"),
        ("Read", "key", "deny"),
        ("Read", "~/.ssh/key", "deny"),
        ("Read", " ~/.ssh/key ", "deny"),
        ("Read", "deep/../../home/.ssh/key", "deny"),
        ("Write", "late.env", "deny"),
        ("Write", ".git/hooks/pre-commit", "deny"),
        ("Write", ".claude/settings.json", "deny"),
        ("Read", "/proc/self/environ", "deny"),
        ("Read", "/etc/passwd", "deny"),
        ("Write", "/tmp/file", "deny"),
    ] {
        assert_eq!(decision(&host, &flags, tool, json!({ "file_path": path })), expected, "{tool} {path}");
    }
    let through_link = answer(&host, &flags, "Read", json!({ "file_path": "out/book", "limit": 1 }));
    assert_eq!(through_link["updatedInput"], json!({ "file_path": host.at("shelf/book"), "limit": 1 }));
    assert_eq!(decision(&host, &[], "NotebookEdit", json!({ "notebook_path": "../shelf/book" })), "deny");
    assert_eq!(decision(&host, &[], "Bash", json!({ "command": "true" })), "none");
}

#[test]
fn the_profile_can_ask_about_unlisted_paths_and_never_about_denied_ones() {
    let host = Machine::new();
    host.file("ask.toml", "engine.unlisted = 'ask'").file("home/.ssh/key", "").link("other/key", "home/.ssh/key");
    let asking = ["--profile", "../ask.toml"];
    assert_eq!(decision(&host, &[], "Read", json!({ "file_path": "../other/file" })), "deny");
    assert_eq!(decision(&host, &asking, "Read", json!({ "file_path": "../other/file" })), "ask");
    assert_eq!(decision(&host, &asking, "Read", json!({ "file_path": "../other/key" })), "deny");
    assert_eq!(decision(&host, &asking, "Grep", json!({ "pattern": "x", "path": "../other" })), "ask");
    assert_eq!(decision(&host, &asking, "Grep", json!({ "pattern": "x", "path": "~" })), "deny");
}

#[test]
fn searches_leave_out_what_is_denied() {
    let host = Machine::new();
    host.file("work/conf/a b.env", "").file("work/src/main.rs", "").file("work/private/key.rs", "");
    let flags = ["--deny", "*.env", "--deny", "private"];
    let grep = answer(&host, &flags, "Grep", json!({ "pattern": "x", "glob": "*.env" }));
    let globs: Vec<&str> = grep["updatedInput"]["glob"].as_str().unwrap().split(' ').collect();
    assert!(globs[0] == "*.env" && ["!**/a?b.env", "!/private", "!/work/private"].iter().all(|g| globs.contains(g)));
    assert_eq!(decision(&host, &flags, "Grep", json!({ "pattern": "x", "path": "private" })), "deny");
    for (pattern, expected) in [
        ("src/**/*.rs", "allow"),
        ("conf/*.toml", "allow"),
        ("conf/*", "deny"),
        ("**/*.rs", "deny"),
        ("*/key.rs", "deny"),
        ("src/*/../../../home/*", "deny"),
        ("~/.ssh/*", "deny"),
        ("/*", "deny"),
    ] {
        assert_eq!(decision(&host, &flags, "Glob", json!({ "pattern": pattern })), expected, "{pattern}");
    }
    assert_eq!(decision(&host, &[], "Glob", json!({ "pattern": "**/*" })), "allow");
}

/// The hook connects to nothing, and these addresses need no look-up.
#[test]
fn the_web_is_the_listed_public_hosts_and_search_is_off() {
    let host = Machine::new();
    let flags = ["--allow-host", "198.18.5.1", "--allow-host", "localhost:8443", "--allow-host", "10.9.8.7:443"];
    for (url, expected) in [
        ("https://198.18.5.1/page", "allow"),
        ("https://198.18.5.1:8443/", "deny"),
        ("https://198.18.5.1@unlisted.invalid/", "deny"),
        ("https://localhost:8443/", "deny"),
        ("https://0x7f.1:8443/", "deny"),
        ("https://10.9.8.7/", "deny"),
        ("file:///etc/passwd", "deny"),
    ] {
        assert_eq!(decision(&host, &flags, "WebFetch", json!({ "url": url })), expected, "{url}");
    }
    host.file("search.toml", "engine.webSearch = true");
    assert_eq!(decision(&host, &[], "WebSearch", json!({ "query": "x" })), "deny");
    assert_eq!(decision(&host, &["--profile", "../search.toml"], "WebSearch", json!({ "query": "x" })), "allow");
}

#[test]
fn every_failure_blocks_the_tool() {
    let host = Machine::new();
    let read = r#"{"tool_name":"Read","tool_input":{"file_path":"file"}}"#;
    feed(&host, &[], read).ends(0, &[]);
    feed(&host, &["--profile", "missing"], read).ends(2, &["unknown profile"]);
    feed(&host, &["--no-such-flag"], read).ends(2, &["--no-such-flag"]);
    feed(&host, &[], "").ends(2, &["not a tool call"]);
    feed(&host, &[], r#"{"tool_name":"Read","tool_input":{}}"#).ends(2, &["no `file_path`"]);
    feed(&host, &[], r#"{"tool_name":"Read","tool_input":{"file_path":7}}"#).ends(2, &["not text"]);
}
