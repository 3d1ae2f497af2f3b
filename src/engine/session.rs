//! Builds the policies of an engine and of its commands, and runs the engine.

use std::ffi::OsString;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::hook::Hook;
use super::policies::{self, ENGINE};
use super::wiring::{self, BIN, EngineHome, HOME, JAIL, POLICY, Wiring, inside, shell_quote};
use super::{Engine, ipc, trust};
use crate::gateway::Interception;
use crate::launch::resolve_allowlist;
use crate::policy::{Access, PolicyBuilder, PolicySnapshot, RuleKind};
use crate::rules::OriginKind;
use crate::util::mailbox::Mailbox;
use crate::{Command, Context, Error, Policy, Request, ResolvedAllowlist, Result};

const START: &str = inside!("/start");

/// A variable that only commands have. Its value is the engine's name.
pub(super) const ENGINE_VARIABLE: &str = "JAIL_ENGINE";

/// An engine that is ready to start.
///
/// ```no_run
/// use jail::engine::{Engine, Session};
///
/// let session = Session::new(Engine::Claude, &jail::Request::default())?;
/// let report = session.command(&["-p".into(), "fix the tests".into()])?.run()?;
/// # Ok::<(), jail::Error>(())
/// ```
pub struct Session {
    engine: Engine,
    /// The engine's own.
    policy: Policy,
    hook: Arc<Hook>,
    /// What is wrong with the commands' package indexes.
    problems: Vec<String>,
    /// The commands' secrets and rules, which the gateway of the engine's jail applies.
    interception: Option<Arc<Interception>>,
    /// The program, and the arguments that go before the user's.
    pub(super) words: Vec<OsString>,
}

impl Session {
    pub(super) fn at(engine: Engine, request: &Request, commands: Policy, home: &EngineHome) -> Result<Self> {
        let wiring = engine.wiring(&commands, home)?;
        let mut commands = PolicyBuilder::new(commands, ENGINE);
        if !commands.policy().workspace().starts_with(&home.dir) {
            commands.add(&home.dir, Access::Deny, RuleKind::Implicit);
        }
        if commands.policy().takes_paths() {
            // The engine runs what is there beside its login, so no grant may make it writable.
            for path in Vec::from_iter(commands.policy().safe_search_path().chain([home.program.clone()])) {
                commands.add(path, Access::Protect, RuleKind::PROTECT_ONLY);
            }
        }
        let commands = commands.build();
        let mut allowlist = resolve_allowlist(&commands);
        let interception = allowlist.take_interception(&commands)?;
        let policy = Policy::load(&Request {
            profiles: vec![engine.name().into()],
            sites: request.sites.clone(),
            workspace: Some(commands.workspace().to_owned()),
            user: request.user.clone(),
            allow_hosts: wiring.urls.iter().map(|url| host_entry(url)).collect::<Result<_>>()?,
            ..Request::default()
        })?;
        let rules = policy.rules()?;
        // The login directory is writable, and a mount can close only a name that exists.
        for (path, rule) in rules.beneath(&home.dir) {
            if rule.access == Access::Protect && rule.origin.kind == OriginKind::Login && !rule.exists() {
                wiring::make_blank(path)?;
            }
        }

        let mut inner = policies::for_commands(&commands, &policy, &rules, &home.program);
        inner.network().hosts.allow.clone_from(&allowlist.hosts.allow);
        inner.network().tool_configs = allowlist.configs;
        if let Some(interception) = &interception {
            let mut variables = commands.environment();
            interception.set_variables(&mut variables)?;
            inner.replace_variables(variables);
            inner.network().trust = Some(interception.trust.clone());
        }
        inner.remove_variables(|name| is_own(&wiring, name));
        inner.set_variable(ENGINE_VARIABLE, engine.name());
        let snapshot = serde_json::to_vec(&PolicySnapshot::new(inner.build()))
            .map_err(|error| Error::new(format_args!("cannot pass the policy to the commands: {error}")))?;

        let mut outer = policies::for_engine(policy, &commands, &allowlist.hosts, &home.dir);
        outer.add_file(POLICY, snapshot);
        add_wiring(&mut outer, &commands, &wiring, home)?;
        let words = [home.program.clone().into()].into_iter().chain(wiring.arguments).collect();
        Ok(Self {
            engine,
            policy: outer.build(),
            hook: Arc::new(Hook::of_engine(Arc::new(commands), allowlist.hosts, wiring.notes)),
            problems: allowlist.problems,
            interception,
            words,
        })
    }

    /// The policy of the engine's own jail.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// The engine with these arguments. Its tool calls are served until its jail has ended.
    pub fn command(&self, arguments: &[OsString]) -> Result<Command<'_>> {
        self.engine.check(arguments)?;
        let wrapper = if self.engine == Engine::Codex { trust::wrapper(arguments) } else { Vec::new() };
        Ok(self.start()?.args(wrapper).args(&self.words).args(arguments))
    }

    /// A command that wires the jail up, and then becomes the program that its arguments name.
    pub(super) fn start(&self) -> Result<Command<'_>> {
        let mut allowlist = ResolvedAllowlist::at_start(&self.policy);
        allowlist.problems.clone_from(&self.problems);
        allowlist.interception.clone_from(&self.interception);
        let questions = Mailbox::new().cannot("make an eventfd")?;
        let socket = ipc::open(self.hook.clone(), questions.sender())?;
        Ok(Command::new(&self.policy, "/bin/sh")
            .arg(START)
            .allowing(allowlist)
            .passing(socket)
            .taking_questions(questions))
    }
}

fn is_own(wiring: &Wiring, name: &str) -> bool {
    wiring.own_variables.iter().any(|beginning| name.starts_with(beginning))
}

/// The entry of `network.allow` that opens `address`.
fn host_entry(address: &str) -> Result<String> {
    let url = url::Url::parse(address).ok();
    let entry = url.and_then(|url| Some(format!("{}:{}", url.host_str()?, url.port_or_known_default()?)));
    // The address may hold a password.
    entry.ok_or_else(|| Error::new("the address of the engine's API is not a URL").with_fix("start it with https://"))
}

fn add_wiring(builder: &mut PolicyBuilder, commands: &Policy, wiring: &Wiring, home: &EngineHome) -> Result<()> {
    wiring.kept.iter().try_for_each(|dir| wiring::make_dir(dir))?;
    policies::open_emptied(builder, &home.dir, |name| wiring.login.iter().any(|part| name.contains(part)));
    for dir in &wiring.kept {
        builder.add(dir, Access::Write, RuleKind::Implicit);
    }
    for path in wiring.hidden.iter().filter(|path| path.exists()) {
        builder.add(path, if path.is_dir() { Access::Private } else { Access::Deny }, RuleKind::Implicit);
    }

    // A repository's settings can name programs, which git would run for the engine.
    let common = [("git", format!("exec {JAIL} engine-side run git \"$@\""))];
    for (name, script) in wiring.scripts.iter().chain(&common) {
        builder.add_file(Path::new(BIN).join(name), format!("#!/bin/sh\n{script}\n"));
    }
    for (path, content) in &wiring.files {
        builder.add_file(path, content.as_str());
    }
    builder.add(inside!("/tmp"), Access::Private, RuleKind::Implicit);
    builder.add(ipc::CALLS, Access::Private, RuleKind::Implicit);
    builder.add_file(START, start_script(wiring)?);

    // What the user gave in the policy by the engine's own names is meant for the engine.
    for (name, value) in commands.environment() {
        if is_own(wiring, &name.to_string_lossy()) {
            builder.set_variable(name, value);
        }
    }
    let path = [PathBuf::from(BIN)].into_iter().chain(commands.safe_search_path());
    builder.set_variable("PATH", std::env::join_paths(path).unwrap_or_default());
    builder.set_variable("HOME", HOME);
    builder.set_variable("TMPDIR", inside!("/tmp"));
    for (name, value) in &wiring.variables {
        builder.set_variable(name, value);
    }
    Ok(())
}

fn start_script(wiring: &Wiring) -> Result<String> {
    let fifo = ipc::REQUEST_FIFO;
    let mut script = format!("set -e\nchmod +x {BIN}/*\nmkfifo {fifo}\n");
    for (link, target) in &wiring.links {
        let dir = shell_quote(link.parent().unwrap_or(link))?;
        let _ = writeln!(script, "mkdir -p {dir}\nln -s {} {}", shell_quote(target)?, shell_quote(link)?);
    }
    // Opening the request FIFO waits for the broker.
    let _ = writeln!(script, "{{ {JAIL} engine-side broker || kill $$; }} <&3 >/dev/null 3<&- &\n: >{fifo}");
    script.push_str("exec \"$@\" 3<&-\n");
    Ok(script)
}
