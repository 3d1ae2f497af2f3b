//! Wires Codex up: its command server, through which it also reads and patches files, runs in a jail.

use std::ffi::OsString;
use std::path::Path;

use toml::{Table, Value};

use super::wiring::{EngineHome, JAIL, Wiring, inside, read_settings};
use super::{mcp, trust};
use crate::policy::{Access, PolicyBuilder, RuleKind};
use crate::{Command, Error, Policy, Result};

/// The flags that skip the command server's settings, load a workspace's own, or move the session
/// out of the jail. Search is for the profile to turn on.
pub(super) const REFUSED: [&str; 6] =
    ["--ignore-user-config", "--trust", "--dangerously-bypass-hook-trust", "--remote", "--cloud", "--search"];

/// Where the engine keeps its settings. It is private; the login in it is a link.
const CODEX_HOME: &str = inside!("/home/.codex");
const SERVERS_HOME: &str = "/run/codex";
pub(super) const AUTH: &str = "auth.json";

/// The user's settings that choose a model and how it answers.
const PASSTHROUGH_SETTINGS: [&str; 14] = [
    "model",
    "model_provider",
    "model_providers",
    "model_context_window",
    "model_reasoning_effort",
    "model_reasoning_summary",
    "model_verbosity",
    "openai_base_url",
    "chatgpt_base_url",
    "service_tier",
    "personality",
    "approval_policy",
    "notice",
    "tui",
];

/// What would load the user's extensions, or work outside the command server.
const FEATURES_OFF: [&str; 7] =
    ["apps", "plugins", "hooks", "browser_use", "computer_use", "daemon_auto_start", "shell_snapshot"];

pub(super) fn wiring(policy: &Policy, home: &EngineHome) -> Result<Wiring> {
    let state = home.state(policy);
    let sessions = ["sessions", "archived_sessions"];
    let linked = sessions.iter().chain(&["history.jsonl", "session_index.jsonl"]).map(|name| (*name, state.join(name)));
    let linked = linked.chain([(AUTH, home.dir.join(AUTH))]);
    let mut wiring = Wiring {
        own_variables: ["OPENAI_", "CODEX_", "AZURE_OPENAI_"].map(Into::into).into(),
        links: linked.map(|(name, target)| (Path::new(CODEX_HOME).join(name), target)).collect(),
        login: &["auth."],
        kept: sessions.iter().map(|name| state.join(name)).chain([state.clone()]).collect(),
        hidden: vec!["/etc/codex".into()],
        ..Wiring::default()
    };
    let mut settings = users_settings(home)?;
    choose_api(&mut wiring, &mut settings, policy, home);
    let own = own_settings(policy);
    // Flags beat the settings of a project, should the user trust one on its screen.
    wiring.arguments = overrides("", &own);
    settings.extend(own);
    settings.insert("projects".into(), trust::untrusted_projects(policy.directory()).into());
    // In a project that it does not trust, it would ask before each command.
    settings.entry("approval_policy").or_insert("never".into());
    wiring.files.push((inside!("/home/.codex/config.toml"), settings.to_string()));
    wiring.files.push((inside!("/home/.codex/environments.toml"), environments(&home.program).to_string()));
    wiring.files.push((inside!("/home/.codex/AGENTS.md"), instructions(policy, home)?));
    wiring.set("CODEX_HOME", CODEX_HOME);
    wiring.set("CODEX_SQLITE_HOME", state);
    // If it does not read the environments, it has nowhere to run a command.
    wiring.set("CODEX_EXEC_SERVER_URL", "none");
    Ok(wiring)
}

/// The command server puts its helpers in a home, which must not lie in `/tmp`.
pub(super) fn prepare_server(builder: &mut PolicyBuilder) {
    builder.add(SERVERS_HOME, Access::Private, RuleKind::Implicit);
    builder.set_variable("CODEX_HOME", SERVERS_HOME);
    // It runs commands with the user's shell, and models write for bash.
    if let Some(users) = std::fs::read_to_string("/etc/passwd").ok().filter(|_| Path::new("/bin/bash").exists()) {
        builder.add_file("/etc/passwd", users.replace(":/bin/sh\n", ":/bin/bash\n"));
    }
}

/// The user's and the workspace's. Codex reads none from a project that it does not trust.
fn instructions(policy: &Policy, home: &EngineHome) -> Result<String> {
    let mut text = read_settings(&home.dir.join("AGENTS.md"))?;
    let dirs = policy.directory().ancestors().take_while(|dir| dir.starts_with(policy.workspace()));
    let files: Vec<_> = dirs.map(|dir| dir.join("AGENTS.md")).filter(|file| file.is_file()).collect();
    if !files.is_empty() {
        // In a command's jail, since any of them may be a link.
        let read = Command::new(policy, "head").args(["-qc", "32768"]).args(files.iter().rev()).output()?;
        text.extend(["\n", &String::from_utf8_lossy(&read.stdout)]);
    }
    Ok(text)
}

fn users_settings(home: &EngineHome) -> Result<Table> {
    let file = home.dir.join("config.toml");
    let parsed = read_settings(&file)?.parse::<Table>();
    let mut settings = parsed.map_err(|error| Error::new(format_args!("{}: {}", file.display(), error.message())))?;
    if settings.get("cli_auth_credentials_store").and_then(Value::as_str) == Some("keyring") {
        return Err(Error::new("Codex keeps its login in the keyring, which no jail can reach").with_fix(
            format_args!("set `cli_auth_credentials_store = \"file\"` in {}, and log in again", file.display()),
        ));
    }
    settings.retain(|key, _| PASSTHROUGH_SETTINGS.contains(&key));
    Ok(settings)
}

fn choose_api(wiring: &mut Wiring, settings: &mut Table, policy: &Policy, home: &EngineHome) {
    if let Some(model) = home.model.clone() {
        settings.extend(toml::toml! {
            model = "self_test"
            model_provider = "self_test"
            [model_providers.self_test]
            name = "self_test"
            base_url = model
        });
    } else if !home.dir.join(AUTH).exists() {
        // With no login, a key switches nobody's billing.
        wiring.pass("CODEX_API_KEY", policy);
        wiring.pass("OPENAI_API_KEY", policy);
    }
    let provider = settings.get("model_provider").and_then(Value::as_str);
    let provider = provider.and_then(|name| settings.get("model_providers")?.get(name));
    let of_provider = |key| provider.and_then(|provider| provider.get(key));
    let urls = [settings.get("openai_base_url"), settings.get("chatgpt_base_url"), of_provider("base_url")];
    wiring.urls.extend(urls.into_iter().flatten().filter_map(Value::as_str).map(Into::into));
    let headers = of_provider("env_http_headers").and_then(Value::as_table).into_iter().flat_map(Table::values);
    for name in headers.chain(of_provider("env_key")).filter_map(Value::as_str) {
        wiring.pass(name, policy);
    }
}

fn own_settings(policy: &Policy) -> Table {
    let search = if policy.switches().engine.web_search { "live" } else { "disabled" };
    let server = format!("http://{}/mcp", mcp::ADDRESS);
    let features: Table = FEATURES_OFF.iter().map(|name| (name.to_string(), false.into())).collect();
    toml::toml! {
        // Its own sandbox cannot start in a command's jail, and has nothing to add to that.
        sandbox_mode = "danger-full-access"
        web_search = search
        check_for_update_on_startup = false
        features = features
        [analytics]
        enabled = false
        [mcp_servers.jail]
        url = server
        required = true
        tool_timeout_sec = 600
        default_tools_approval_mode = "approve"
    }
}

/// A `-c` flag for each value in `settings`, whose keys start with `prefix`.
fn overrides(prefix: &str, settings: &Table) -> Vec<OsString> {
    let flags = |(key, value): (&String, &Value)| match value {
        Value::Table(inner) => overrides(&format!("{prefix}{key}."), inner),
        value => vec!["-c".into(), format!("{prefix}{key}={value}").into()],
    };
    settings.iter().flat_map(flags).collect()
}

fn environments(program: &Path) -> Table {
    let program = program.to_string_lossy().into_owned();
    toml::toml! {
        default = "jail"
        include_local = false
        [[environments]]
        id = "jail"
        program = JAIL
        args = ["engine-side", "server", program, "exec-server", "--listen", "stdio"]
    }
}
