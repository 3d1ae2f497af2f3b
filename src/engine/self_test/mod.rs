//! Proves that a version of an engine takes the wiring, before that version gets a real task.
//!
//! The wiring rests on settings that an engine may drop in silence. So the engine first runs with a
//! made-up login against a scripted model, whose calls can only come out right through the wiring.
//! The only public constructor of a [`Session`] is here, so that no caller can skip the test.

mod model;

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use serde_json::json;

use super::http::HttpServer;
use super::session::{ENGINE_VARIABLE, Session};
use super::wiring::EngineHome;
use super::{Engine, claude, codex};
use crate::policy::{Limits, Span};
use crate::util::digest::digest;
use crate::{Context, Error, Policy, Request, Result};

const TIMEOUT: Duration = Duration::from_secs(90);
const TOKEN: &str = "made-up-for-the-self-test";

impl Session {
    /// Fails if this version of the engine does not take the wiring. Finding that out takes a few
    /// seconds, once for each version.
    pub fn new(engine: Engine, request: &Request) -> Result<Self> {
        let commands = engine.policy(request)?;
        let home = EngineHome::find(&commands, engine.name())?;
        let session = Self::at(engine, request, commands, &home)?;
        let policy = session.policy();
        // The program may be a wrapper or a shim, which stays as it is when the engine changes.
        let version = session.start()?.arg(&home.program).arg("--version").output()?;
        let record = record(engine, policy, &home.program, &version.stdout)?;
        let is_known = version.report.exit_status() == 0 && !version.stdout.is_empty();
        if !is_known || !record.exists() || policy.could_control(&record) {
            run(engine, request, policy, &home)?;
            // Without the record, the next start only takes longer.
            let _ = record.parent().map(fs::create_dir_all).map(|_| fs::write(&record, ""));
        }
        Ok(session)
    }
}

/// The file that says that these two programs have passed.
fn record(engine: Engine, policy: &Policy, program: &Path, version: &[u8]) -> Result<PathBuf> {
    let identify = |file: &Path| {
        let found = file.metadata().cannot(format_args!("use {}", file.display()))?;
        Ok((found.dev(), found.ino(), found.size(), found.mtime(), found.mtime_nsec()))
    };
    let identities = (identify(program)?, version, identify("/proc/self/exe".as_ref())?);
    let name = format!("{engine}-{}", digest(format!("{identities:?}"), 12));
    Ok(policy.caller().cache_dir().join("engines").join(name))
}

fn run(engine: Engine, request: &Request, policy: &Policy, real: &EngineHome) -> Result<()> {
    let doing = "prepare the engine's self-test";
    let dir = tempfile::Builder::new().prefix("jail-self-test-").tempdir().cannot(doing)?;
    let owner = real.dir.metadata().cannot(doing)?;
    std::os::unix::fs::chown(&dir, Some(owner.uid()), None).cannot(doing)?;
    let login = json!({ "claudeAiOauth": { "accessToken": TOKEN, "scopes": ["user:inference"] } });
    fs::write(dir.path().join(claude::CREDENTIALS), login.to_string()).cannot(doing)?;

    let probe = format!("echo \"in-the-jail-of-${ENGINE_VARIABLE}\"");
    let (calls, arguments): (_, &[&str]) = match engine {
        Engine::Claude => (
            vec![("Bash", json!({ "command": probe })), ("Read", json!({ "file_path": claude::SETTINGS }))],
            &["--no-session-persistence", "-p", "self-test"],
        ),
        Engine::Codex => (
            vec![("exec_command", json!({ "cmd": probe }))],
            &["exec", "--skip-git-repo-check", "--ephemeral", "self-test"],
        ),
    };
    let (sender, received) = mpsc::channel();
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).cannot(doing)?;
    let model = Some(format!("http://{}", listener.local_addr().cannot(doing)?));
    let _model = HttpServer::spawn(listener, model::router(engine, calls, sender)).cannot(doing)?;
    let home = EngineHome { dir: dir.path().canonicalize().cannot(doing)?, program: real.program.clone(), model };
    // A site's ceiling may be lower.
    let timeout = Some(Span(TIMEOUT)).filter(|ours| policy.limits().timeout.is_none_or(|own| own > *ours));
    let limits = Limits { timeout: timeout.or(request.limits.timeout), ..request.limits };
    let request = Request { limits, ..request.clone() };
    let session = Session::at(engine, &request, engine.policy(&request)?, &home)?;
    let mut command = session.start()?;
    if engine == Engine::Codex {
        // It must save a login through the link, or a refreshed one would be lost with the jail.
        command = command.args([
            "/bin/sh",
            "-c",
            &format!("echo {TOKEN} | \"$0\" login --with-api-key && exec \"$0\" \"$@\""),
        ]);
    }
    let output = command.args(&session.words).args(arguments).output()?;

    let requests: String = received.try_iter().collect();
    let saved = fs::read_to_string(home.dir.join(codex::AUTH)).unwrap_or_default();
    let checks = [
        (!requests.is_empty(), "asked the model nothing"),
        (requests.contains(&format!("in-the-jail-of-{engine}")), "did not run a command in its jail"),
        (engine == Engine::Codex || requests.contains("jail refuses"), "did not obey the hook"),
        (requests.contains(TOKEN) || saved.contains(TOKEN), "does not keep its login where it is told to"),
    ];
    let Some((_, failure)) = checks.into_iter().find(|(passed, _)| !passed) else { return Ok(()) };
    let said = String::from_utf8_lossy(if output.stderr.is_empty() { &output.stdout } else { &output.stderr });
    let last = said.lines().rfind(|line| !line.trim().is_empty()).map(|line| format!(" and said: {line:.300}"));
    Err(Error::new(format_args!(
        "{} {failure} in a self-test, so it is not started; it ended with status {}{}",
        real.program.display(),
        output.report.exit_status(),
        last.unwrap_or_default()
    ))
    .with_fix("install a version that docs/engines.md names, or update jail"))
}
