//! Starts a jail for a policy.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::access_request::Approver;
use super::advice::Advisor;
use super::approvals::{Approvals, ApprovalsMessage, Forwarder};
use super::audit::{Audit, EventListener};
use super::caches::{self, CacheLock};
use super::execs::Execs;
use super::jail::{Jail, JailRole};
use super::output::null_streams;
use super::registry::{Greeting, Listing, Registry};
use super::report::Enforced;
use super::service::{Activation, Notifier};
use super::spec::{self, Workload};
use super::unguarded::Missing;
use super::{diagnose, hostname};
use crate::error::{Context, Error, Result};
use crate::gateway::{self, Gateway, Interception};
use crate::indexes::{self, ResolvedAllowlist};
use crate::policy::{Policy, Trust, too_little_memory};
use crate::rules::{GuardMode, Rules};
use crate::sandbox::InitFds;
use crate::sandbox::protocol::FromInit;
use crate::sandbox::spec::{CommandSpec, Spec, Watching};
use crate::sandbox::stdio::{StreamRules, Streams, catch_signals_if};
use crate::sandbox::supervisor::{StartError, Supervisor};
use crate::util::mailbox::Mailbox;
use crate::util::seqpacket::SeqPacket;

/// What a caller can choose beyond the policy.
#[derive(Default)]
pub(super) struct StartOptions {
    /// The main command. With none, the jail stays and takes commands.
    pub words: Option<Vec<OsString>>,
    pub name: Option<String>,
    /// `None` is the caller's own.
    pub streams: [Option<OwnedFd>; 3],
    /// The descriptors from 3 up.
    pub passed: Vec<OwnedFd>,
    pub audit: Option<File>,
    pub listener: Option<EventListener>,
    /// In place of the policy's.
    pub allowlist: Option<ResolvedAllowlist>,
    pub watching: Watching,
    /// This process passes its signals on to the main command, or stops a jail that has none.
    pub in_front: bool,
    pub idle: Option<Duration>,
    /// From the `Sandbox` that owns the jail.
    pub owner: Option<SeqPacket>,
    pub approver: Option<Approver>,
    /// For an inner jail, whose questions the enclosing jail's supervisor asks.
    pub forwarder: Option<Forwarder>,
    /// For that enclosing jail: where those arrive.
    pub mailbox: Option<Mailbox<ApprovalsMessage>>,
}

/// What a jail with this policy would consist of if it started now.
pub fn spec(policy: &Policy) -> Result<Spec> {
    let mut options = StartOptions { words: Some(vec!["true".into()]), ..StartOptions::default() };
    prepare(policy, &mut options, None).map(|prepared| prepared.spec)
}

/// The hosts that a policy allows, in full. It asks a package index if no answer is cached.
pub fn resolve_allowlist(policy: &Policy) -> ResolvedAllowlist {
    let mut allowlist = ResolvedAllowlist::at_start(policy);
    allowlist.complete(run_probe);
    allowlist
}

/// Runs the script with which a tool shows its hosts. Returns the exit status.
fn run_probe(policy: &Policy, script: &str, allowlist: ResolvedAllowlist) -> Option<u8> {
    let options = StartOptions {
        words: Some(["/bin/sh", "-c", script].map(OsString::from).into()),
        streams: null_streams().ok()?,
        allowlist: Some(allowlist),
        ..StartOptions::default()
    };
    Some(start(policy, options).ok()?.wait().ok()?.exit_status())
}

pub(super) fn start(policy: &Policy, mut options: StartOptions) -> Result<Jail> {
    let audit = Arc::new(Audit::new(options.audit.take(), options.listener.take(), options.name.as_deref())?);
    launch(policy, options, &audit).inspect_err(|error| audit.failed(error))
}

struct Prepared {
    spec: Spec,
    rules: Arc<Rules>,
    allowlist: ResolvedAllowlist,
    interception: Option<Arc<Interception>>,
    activation: Activation,
    caches: Option<CacheLock>,
}

/// With no `audit`, no jail is to start, and nothing is made on the host.
fn prepare(policy: &Policy, options: &mut StartOptions, audit: Option<&Audit>) -> Result<Prepared> {
    let mut rules = policy.rules()?;
    let mut allowlist = options.allowlist.take().unwrap_or_else(|| ResolvedAllowlist::at_start(policy));
    // What the policy sets goes before what the package indexes suggest.
    let suggested = indexes::add_tool_configs(policy, &allowlist.configs, &mut rules).into_iter();
    let mut variables: BTreeMap<OsString, OsString> =
        suggested.map(|(name, value)| (name.into(), value.into())).chain(policy.environment()).collect();
    let (mut caches, mut interception, mut trust) = (None, None, policy.network().trust.clone());
    if let Some(audit) = audit {
        interception = allowlist.take_interception(policy)?;
        variables.insert("JAIL_NAME".into(), audit.name.as_str().into());
        match caches::open(policy, &mut rules) {
            Ok(lock) => caches = lock,
            Err(error) => audit
                .notice(format_args!("{}; this jail starts with empty ones, and `jail clean` may help", error.cause())),
        }
    } else if gateway::intercepted(policy, &allowlist.logins).is_some() {
        trust = Some(Trust {
            authority: String::new(),
            files: gateway::certificate_files(policy, &allowlist.certificates),
        });
    }
    if let Some(interception) = &interception {
        interception.set_variables(&mut variables)?;
        trust = Some(interception.trust.clone());
    }
    if let Some(trust) = &trust {
        gateway::add_trust(trust, &mut rules, &mut variables);
    }
    let hostname = hostname::choose(policy, options.name.as_deref(), &mut rules);
    let activation = Activation::take(&mut variables, options.in_front && options.words.is_some())?;
    let command =
        options.words.clone().map(|words| CommandSpec::new(words, vec![policy.directory().into()])).transpose()?;
    let (rules, notifies) = (Arc::new(rules), activation.manager.is_some());
    let work = Workload { command, variables, hosts: &allowlist.hosts, watching: options.watching, notifies, hostname };
    let mut spec = spec::compile(policy, &rules, work)?;
    spec.options.erases_environment = interception.is_some();
    Ok(Prepared { spec, rules, allowlist, interception, activation, caches })
}

fn launch(policy: &Policy, mut options: StartOptions, audit: &Arc<Audit>) -> Result<Jail> {
    let (as_given, stays) = (policy, options.words.is_none());
    let policy = &*if stays { Cow::Owned(policy.clone().taking_grants(true, true)) } else { Cow::Borrowed(policy) };
    let Prepared { spec, rules, allowlist, interception, activation, caches } =
        prepare(policy, &mut options, Some(audit))?;
    tracing::debug!(name = audit.name, "starting a jail:\n{spec}");
    audit.set_advisor(Advisor::new(policy, &rules));
    let mut gateway = Gateway::prepare(policy, allowlist.for_gateway(run_probe), spec.ids, audit.clone())?;
    gateway.interception.clone_from(&interception);
    let mut approvals = None;
    if spec.options.takes_grants {
        approvals = Some(Box::new(prepare_approvals(policy, &rules, audit, &mut gateway, &mut options)?));
    }
    let greeting = Greeting {
        user: (policy.account().uid, policy.account().gid),
        disk_limit: spec.limits.disk.as_ref().map_or(u64::MAX, |disk| disk.limit),
    };
    let mut streams = Streams::default();
    if options.words.is_some() {
        let files = spec.landlock.as_ref().map(|landlock| (landlock, &*rules));
        streams = Streams::arrange(
            options.streams,
            &StreamRules { user: greeting.user, disk_limit: greeting.disk_limit, files },
        )?;
    }
    let passed: Vec<OwnedFd> = activation.sockets.into_iter().chain(options.passed).collect();
    // From here on a signal must not end us before we have cleaned up.
    let signals = catch_signals_if(options.in_front)?;

    let fds = InitFds { streams: Some(&streams), passed: &passed, ..InitFds::default() };
    let mut supervisor = Supervisor::create(spec, &audit.id, fds)?;
    if interception.is_some() {
        // This process has the caller's variables. It comes after the clone, since the jail would inherit it.
        std::fs::write("/proc/self/coredump_filter", "0").cannot("keep the secrets out of a core dump")?;
    }
    let explain = |supervisor: &Supervisor, error| match error {
        StartError::Step(failure) => {
            diagnose::explain(failure, &supervisor.spec, supervisor.spec.command.as_ref(), policy)
        }
        StartError::Other(error) => error,
    };
    let listing = Listing::new(&audit.name, policy, options.words.as_deref());
    let registry = Registry::new(listing, greeting, options.owner)?;
    audit.started(as_given, options.words.as_deref())?;
    let files = streams.writable_files().cannot("open the writable paths for the disk limit")?;
    gateway.add_listeners(supervisor.start(files).map_err(|error| explain(&supervisor, error))?);

    let (started, revision, enforced) = (Instant::now(), as_given.revision(), Enforced::of(&supervisor));
    let is_unguarded = supervisor.spec.guard.as_ref().is_none_or(|guard| guard.mode == GuardMode::Off);
    let missing = if is_unguarded && !policy.switches().nesting { Missing::new(&rules) } else { Missing::default() };
    let (terminal, notify_socket) = wait_until_started(&mut supervisor).map_err(|error| {
        supervisor.guard.finish(&**audit);
        if supervisor.oom_kills() > 0 {
            too_little_memory(policy.limits().memory.value)
        } else {
            explain(&supervisor, error)
        }
    })?;
    tracing::debug!("started");
    let role = match options.words {
        Some(_) => JailRole::Runs(Box::new(streams.connect(terminal, signals)?)),
        None => JailRole::Stays(
            Box::new(Execs::new(policy, audit.clone(), interception, revision.clone(), enforced.clone(), options.idle)),
            signals,
        ),
    };
    let notifier = notify_socket.zip(activation.manager).map(|(inside, manager)| Notifier { inside, manager });
    Ok(Jail {
        supervisor,
        role,
        registry,
        gateway,
        approvals,
        notifier,
        missing,
        _caches: caches,
        audit: audit.clone(),
        started,
        revision,
        enforced,
    })
}

fn prepare_approvals(
    policy: &Policy,
    rules: &Arc<Rules>,
    audit: &Arc<Audit>,
    gateway: &mut Gateway,
    options: &mut StartOptions,
) -> Result<Approvals> {
    let mailbox = options.mailbox.take().map_or_else(Mailbox::new, Ok).cannot("make an eventfd")?;
    if policy.switches().ask.hosts {
        let sender = mailbox.sender();
        gateway.ask_for_look_ups(Box::new(move |host, from| sender.send(ApprovalsMessage::LookUp(host, from))));
    }
    let mut approvals = Approvals::new(policy, rules.clone(), audit.clone(), mailbox);
    (approvals.approver, approvals.forwarder) = (options.approver.take(), options.forwarder.take());
    Ok(approvals)
}

/// Returns the sides of the command's terminal, and the socket on which it notifies.
fn wait_until_started(supervisor: &mut Supervisor) -> Result<(Vec<OwnedFd>, Option<OwnedFd>), StartError> {
    let mut notify_socket = None;
    loop {
        match supervisor.receive() {
            Some((FromInit::NotifySocket, mut fds)) => notify_socket = fds.pop(),
            Some((FromInit::MountNamespace, mut fds)) => supervisor.namespaces.mount = fds.pop(),
            Some((FromInit::Started(_), terminal)) => return Ok((terminal, notify_socket)),
            Some((FromInit::Failed(_, failure), _)) => return Err(StartError::Step(failure)),
            _ => return Err(Error::new("the jail's init was killed while it built the jail").into()),
        }
    }
}
