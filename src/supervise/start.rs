//! The supervisor's half of a start. It works while the child does, so the order here is for speed.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::audit::Audit;
use super::command::Command;
use super::front::FORWARDED;
use super::guard_link::GuardLink;
use super::jail::Jail;
use super::keeper::Keeper;
use super::monitor::{Disk, Memory, Monitor};
use super::registry::{Listing, Registration};
use super::report::Enforced;
use super::service::{Activation, Notifier};
use super::streams::Streams;
use super::unguarded::Missing;
use super::{diagnose, ids};
use crate::enter::{Channel, Entry, Failure, Message};
use crate::error::{Context, Error, Result};
use crate::gateway::{Gateway, ResolvedAllowlist};
use crate::plan::{Host, Job, Plan};
use crate::policy::{GuardMode, Policy, too_little_memory};
use crate::sandbox::cgroup::{Cgroup, Mechanism};
use crate::sys::descriptors::becomes_readable;
use crate::sys::signal::Signals;
use crate::util::seqpacket::SeqPacket;

pub(super) fn start(mut command: Command) -> Result<Jail> {
    let audit = Arc::new(Audit::new(command.audit.take(), command.listener.take(), command.name.as_deref())?);
    launch(command, &audit).inspect_err(|error| audit.failed(error))
}

fn launch(command: Command, audit: &Arc<Audit>) -> Result<Jail> {
    let Command { policy, words, streams, passed, in_front, reach, watching, .. } = command;
    let mut rules = policy.rules()?;
    let reach = reach.unwrap_or_else(|| ResolvedAllowlist::at_start(policy));
    let mut variables = variables(policy, reach.configure_tools(policy, &mut rules));
    let rules = Arc::new(rules);
    let Activation { mut sockets, manager } = Activation::take(&mut variables, in_front)?;
    sockets.extend(passed);
    let job = Job { words: &words, variables, hosts: &reach.hosts, watching, notifies: manager.is_some() };
    let plan = Plan::new(policy, &rules, &Host::probe(), &job)?;
    let explain = |failure| diagnose::failure(failure, &plan, policy, &rules, &words);

    let mut gateway = Gateway::prepare(policy, reach, plan.identity, audit)?;
    let streams = Streams::arrange(streams, &plan, &rules)?;
    let trees = ids::copy_trees(&plan.view.trees)?;
    let (channel, childs_end) = Channel::pair().cannot("make a socket pair")?;
    let (line, guards_end) =
        plan.guard.is_some().then(SeqPacket::pair).transpose().cannot("make a socket pair")?.unzip();
    let mut guard = GuardLink::new(line, policy.provenance_dir());
    // From here on a signal must not end us before we have cleaned up.
    let signals = in_front.then(|| Signals::catch(&FORWARDED)).transpose().cannot("catch signals")?;
    let mut cgroup = Cgroup::prepare(&audit.id, policy, plan.own_tasks)?;

    let entry = Entry {
        plan: &plan,
        channel: &childs_end,
        reports: guards_end,
        trees: &trees,
        streams: streams.inside(),
        terminal: streams.terminal_settings(),
        sockets: &sockets,
        cgroup_mounts: &cgroup.inner_mounts(),
    };
    let init = entry.begin(cgroup.birthplace()).map_err(diagnose::clone)?;
    drop(childs_end);

    // If it cannot be told, the child must not wait for it. One that has failed has said why.
    let tell = |message, fds: &[_]| channel.send(message, fds).unwrap_or_else(|_| channel.stop_sending());
    let mut prepare = || {
        ids::map(init.pid, &plan.identity)?;
        ids::restrict_trees(&trees, &plan.view.trees)?;
        tell(Message::Mapped, &[]);
        cgroup.complete(&audit.id, policy.limits())?;
        let disk = streams.writable_files().and_then(|files| Disk::new(&plan.disk, files));
        let disk = disk.cannot("open the writable paths for the disk limit")?;
        let (registration, revision) =
            (Registration::new(Listing::new(&audit.name, policy, &words))?, policy.revision());
        audit.started(policy, &words, &revision).map(|()| (disk, registration, revision))
    };
    let (disk, registration, revision) = prepare().map_err(|error| earlier_failure(&channel).map_or(error, explain))?;
    tell(Message::Limited(cgroup.mechanism()), &cgroup.task_lists());
    let started = Instant::now();
    let keeper = Keeper::new(policy.limits().timeout, &plan.disk);
    let is_unguarded = guard_mode(&plan) == GuardMode::Off && !policy.switches().nesting;
    let missing = if is_unguarded { Missing::new(&rules) } else { Missing::default() };
    let memory = (cgroup.mechanism() == Mechanism::Rlimit).then(|| Memory::new(policy.limits().memory.value.0));
    let monitor = Monitor::new(disk, memory);
    cgroup.sweep();

    let handed = hear_until_started(&channel, &mut gateway).map_err(|failure| {
        guard.finish(audit);
        match failure {
            _ if cgroup.counters().oom_kills > 0 => too_little_memory(policy.limits().memory.value),
            Some(failure) => explain(failure),
            None => Error::new("the jail's init was killed while it built the jail"),
        }
    })?;
    let (relays, terminal) = streams.connect(handed.terminal)?;
    Ok(Jail {
        enforced: enforced(&plan, &cgroup),
        notifier: handed.notifier.zip(manager).map(|(inside, manager)| Notifier { inside, manager }),
        channel: Arc::new(channel),
        audit: audit.clone(),
        on_this_thread: std::marker::PhantomData,
        init,
        cgroup,
        signals,
        registration,
        relays,
        terminal,
        gateway,
        guard,
        missing,
        keeper,
        monitor,
        started,
        revision,
    })
}

/// What the policy sets goes before what the package indexes suggest.
fn variables(policy: &Policy, suggested: BTreeMap<String, String>) -> BTreeMap<OsString, OsString> {
    suggested.into_iter().map(|(name, value)| (name.into(), value.into())).chain(policy.environment()).collect()
}

/// What the init hands over.
#[derive(Default)]
struct Handed {
    /// The master and the slave side.
    terminal: Option<(OwnedFd, OwnedFd)>,
    notifier: Option<OwnedFd>,
}

/// The error has no failure if the init died without a word.
fn hear_until_started(channel: &Channel, gateway: &mut Gateway) -> Result<Handed, Option<Failure>> {
    let mut handed = Handed::default();
    loop {
        match channel.receive().ok().flatten().ok_or(None)? {
            (Message::Terminal, [Some(master), Some(slave), ..]) => handed.terminal = Some((master, slave)),
            (Message::Notifier, [socket, ..]) => handed.notifier = socket,
            (Message::Door, [Some(door), ..]) => gateway.add_door(door),
            (Message::Started, _) => return Ok(handed),
            (Message::Failed(failure), _) => return Err(Some(failure)),
            _ => return Err(None),
        }
    }
}

/// What the child has reported already, without waiting. It is the cause of whatever failed next.
fn earlier_failure(channel: &Channel) -> Option<Failure> {
    let waiting =
        std::iter::from_fn(|| becomes_readable(channel, Duration::ZERO).then(|| channel.receive().ok())??);
    waiting.filter_map(|(message, _)| if let Message::Failed(failure) = message { Some(failure) } else { None }).next()
}

fn guard_mode(plan: &Plan) -> GuardMode {
    plan.guard.as_ref().map_or(GuardMode::Off, |guard| guard.mode)
}

fn enforced(plan: &Plan, cgroup: &Cgroup) -> Enforced {
    let for_sockets = plan.guard.as_ref().is_some_and(|guard| guard.holds_sockets);
    Enforced {
        namespaces: plan.namespace_names(),
        landlock_abi: plan.landlock.as_ref().map(|landlock| landlock.abi),
        seccomp: true,
        guard: guard_mode(plan).max(if for_sockets { GuardMode::Names } else { GuardMode::Off }),
        limits: Some(cgroup.mechanism()),
        sampled: if cgroup.mechanism() == Mechanism::Rlimit { vec!["memory", "disk"] } else { vec!["disk"] },
        not_held: if cgroup.holds_cpu() { Vec::new() } else { vec!["cpu"] },
    }
}
