//! Wires Claude Code up: a shell prefix for its commands, and a hook for the tools that it runs itself.

use std::path::Path;

use serde_json::{Map, Value, json};

use super::wiring::{EngineHome, JAIL, Wiring, inside, read_settings, shell_quote};
use crate::{Error, Policy, Result, export};

/// The flags that load other settings or plugins, turn hooks off, or move the session out of the jail.
pub(super) const REFUSED: [&str; 10] = [
    "--settings",
    "--setting-sources",
    "--managed-settings",
    "--bare",
    "--safe-mode",
    "--plugin-dir",
    "--plugin-url",
    "--cloud",
    "--environment",
    "--chrome",
];

/// Where the engine keeps its settings and state. It is private; the login lies elsewhere.
pub(super) const CONFIG: &str = inside!("/home/.claude");
pub(super) const CREDENTIALS: &str = ".credentials.json";
pub(super) const SETTINGS: &str = inside!("/settings.json");
const HOOK: &str = inside!("/bin/hook");
const MCP: &str = inside!("/bin/mcp");
const SERVERS: &str = inside!("/mcp.json");
const STATE: &str = inside!("/home/.claude/.claude.json");

/// The user's settings that are mere preferences, and name no program.
const PASSTHROUGH_SETTINGS: [&str; 7] =
    ["model", "effortLevel", "alwaysThinkingEnabled", "language", "theme", "attribution", "includeCoAuthoredBy"];

pub(super) fn wiring(policy: &Policy, home: &EngineHome) -> Result<Wiring> {
    let moved = policy.callers_variable("CLAUDE_CONFIG_DIR").is_some() || home.model.is_some();
    let state = if moved { &home.dir } else { &policy.account().home }.join(".claude.json");
    // Not Claude's own directory for the project, whose name `a_b` shares with `a.b`.
    let transcripts = home.state(policy);
    let notes = transcripts.join("memory");
    let servers = json!({ "mcpServers": { "jail": { "command": MCP, "alwaysLoad": true } } });
    let mut wiring = Wiring {
        arguments: ["--setting-sources=", "--settings", SETTINGS, "--mcp-config", SERVERS, "--strict-mcp-config"]
            .map(Into::into)
            .into(),
        own_variables: ["ANTHROPIC_", "CLAUDE_"].map(Into::into).into(),
        files: vec![
            (SETTINGS, settings(policy, home, &notes)?.to_string()),
            (SERVERS, servers.to_string()),
            (STATE, private_state(&state, policy)?.to_string()),
        ],
        scripts: scripts(&home.program)?,
        links: vec![(Path::new(CONFIG).join("projects"), transcripts.clone())],
        login: &["credentials", ".lock"],
        kept: vec![transcripts],
        notes: Some(notes),
        hidden: vec![state, "/etc/claude-code".into()],
        ..Wiring::default()
    };
    for (name, value) in [
        ("CLAUDE_CONFIG_DIR", CONFIG),
        ("CLAUDE_CODE_SHELL_PREFIX", inside!("/bin/prefix")),
        ("CLAUDE_CODE_TMPDIR", inside!("/tmp")),
        ("SHELL", "/bin/bash"),
        // So that it searches with the `rg` on its PATH, which is ours.
        ("USE_BUILTIN_RIPGREP", "0"),
        // Each of these turns hooks off.
        ("CLAUDE_CODE_SIMPLE", "0"),
        ("CLAUDE_CODE_SAFE_MODE", "0"),
    ] {
        wiring.set(name, value);
    }
    wiring.set("CLAUDE_SECURESTORAGE_CONFIG_DIR", &home.dir);
    choose_api(&mut wiring, policy, home);
    Ok(wiring)
}

fn choose_api(wiring: &mut Wiring, policy: &Policy, home: &EngineHome) {
    let base = "ANTHROPIC_BASE_URL";
    let given = policy.environment().remove(std::ffi::OsStr::new(base));
    let given = given.as_deref().or(policy.callers_variable(base)).map(|url| url.to_string_lossy().into_owned());
    wiring.urls.extend(home.model.clone().or(given));
    if let Some(model) = &home.model {
        wiring.set(base, model);
        for name in ["API_KEY", "AUTH_TOKEN", "CUSTOM_HEADERS"] {
            wiring.set(&format!("ANTHROPIC_{name}"), "");
        }
        for name in ["OAUTH_TOKEN", "USE_BEDROCK", "USE_VERTEX", "USE_FOUNDRY"] {
            wiring.set(&format!("CLAUDE_CODE_{name}"), "");
        }
    } else if !home.dir.join(CREDENTIALS).exists() && policy.callers_variable("CLAUDE_CODE_OAUTH_TOKEN").is_none() {
        // With no login, a key switches nobody's billing.
        wiring.pass("ANTHROPIC_API_KEY", policy);
        wiring.pass("ANTHROPIC_AUTH_TOKEN", policy);
    }
}

fn scripts(program: &Path) -> Result<Vec<(&'static str, String)>> {
    // Hooks and MCP servers come through the prefix too. A command of the model's is never just a path.
    let prefix = format!(
        "case $1 in\n{HOOK} | \"'{HOOK}'\") exec {HOOK} ;;\n{MCP} | \"'{MCP}'\") exec {MCP} ;;\nesac\n\
         exec {JAIL} engine-side shell \"$1\""
    );
    // Claude's program is also ripgrep, when it is called that.
    let program = shell_quote(&program.canonicalize().unwrap_or_else(|_| program.to_owned()))?;
    let search = format!("exec {JAIL} engine-side run bash --norc -c 'exec -a rg \"$0\" \"$@\"' {program} \"$@\"");
    // Of a hook's failures, only this status stops the tool.
    let hook = format!("{JAIL} engine-side hook || exit 2");
    Ok(vec![("prefix", prefix), ("rg", search), ("hook", hook), ("mcp", format!("exec {JAIL} engine-side mcp"))])
}

fn settings(policy: &Policy, home: &EngineHome, notes: &Path) -> Result<Value> {
    let mut settings = read_object(&home.dir.join("settings.json"))?;
    settings.retain(|key, _| PASSTHROUGH_SETTINGS.contains(&key.as_str()));
    // A second layer, which also covers the paths in a prompt. They reach no hook.
    let mut denied = export::claude::denied_reads(&policy.rules()?);
    let secrets = [&home.dir.join(CREDENTIALS), Path::new(STATE), Path::new("/proc")];
    denied.extend(secrets.map(|path| export::claude::permission("Read", path)));
    let mut allowed = vec!["Bash", "mcp__jail__convert_document"];
    match policy.switches().engine.web_search {
        true => allowed.push("WebSearch"),
        false => denied.push("WebSearch".into()),
    }
    let hook = |command: &str| json!([{ "hooks": [{ "type": "command", "command": command }] }]);
    // With no setting sources it reads none of these itself. The hook does, in a command's jail.
    let instructions =
        format!("cd {} && cat CLAUDE.md .claude/CLAUDE.md 2>/dev/null || true", shell_quote(policy.workspace())?);
    settings.extend([
        ("permissions".into(), json!({ "defaultMode": "default", "allow": allowed, "deny": denied })),
        ("hooks".into(), json!({ "PreToolUse": hook(HOOK), "SessionStart": hook(&instructions) })),
        // It writes no note through a link.
        ("autoMemoryDirectory".into(), notes.to_string_lossy().into()),
        ("sandbox".into(), json!({ "enabled": false })),
        // It would tell the vendor each host, and the policy has decided already.
        ("skipWebFetchPreflight".into(), true.into()),
    ]);
    Ok(settings.into())
}

/// A copy of `.claude.json`, with no MCP server and no other project.
fn private_state(file: &Path, policy: &Policy) -> Result<Value> {
    let mut state = read_object(file)?;
    state.retain(|key, _| !["mcpServers", "githubRepoPaths"].contains(&key.as_str()));
    // Trust lets a project's settings load, and none do.
    let trusted = [policy.workspace(), policy.directory()]
        .map(|dir| (dir.to_string_lossy().into_owned(), json!({ "hasTrustDialogAccepted": true })));
    state.insert("projects".into(), Map::from_iter(trusted).into());
    let state = Value::from(state);
    if has_rotating_token(&state) {
        let cause = format!("{} holds a refresh token, and using a copy of it would log you out", file.display());
        return Err(
            Error::new(cause).with_fix(format_args!("log in again with `claude`, which keeps it in {CREDENTIALS}"))
        );
    }
    Ok(state)
}

fn has_rotating_token(value: &Value) -> bool {
    let is_token = |key: &str| key.to_lowercase().replace('_', "").ends_with("refreshtoken");
    match value {
        Value::Object(map) => {
            map.iter().any(|(key, value)| is_token(key) && value.is_string() || has_rotating_token(value))
        }
        Value::Array(items) => items.iter().any(has_rotating_token),
        _ => false,
    }
}

fn read_object(file: &Path) -> Result<Map<String, Value>> {
    match read_settings(file)?.trim() {
        "" => Ok(Map::new()),
        text => serde_json::from_str(text).map_err(|error| Error::new(format_args!("{}: {error}", file.display()))),
    }
}
