//! The supervisor's half of a start. It works while the child does, so the order here is for speed.

use crate::gateway::{Gateway, Reach};
use crate::sys::descriptors::becomes_readable;
use std::sync::Arc;
use std::time::Duration;
use std::time::Instant;

use super::audit::Audit;
use super::command::Command;
use super::jail::{FORWARDED, Jail};
use super::registry::{Listing, Registration};
use super::report::{Enforced, GuardMode};
use super::streams::Streams;
use super::{diagnose, ids};
use crate::cgroup::{Cgroup, Mechanism};
use crate::enter::{Channel, Entry, Message};
use crate::error::{Context, Error, Result};
use crate::plan::{Host, Plan};
use crate::sys::process;
use crate::sys::signal::Signals;

pub(super) fn start(mut command: Command) -> Result<Jail> {
    let audit = Arc::new(Audit::new(command.audit.take(), command.listener.take(), command.name.as_deref())?);
    launch(command, &audit).inspect_err(|error| audit.failed(error))
}

fn launch(command: Command, audit: &Arc<Audit>) -> Result<Jail> {
    let Command { policy, words, streams, in_front, reach, .. } = command;
    let (id, limits) = (audit.id.clone(), policy.limits());
    let rules = policy.rules()?;
    let reach = reach.unwrap_or_else(|| Reach::at_start(policy));
    let plan = Plan::new(policy, &rules, &reach, &Host::probe(), &words)?;
    let mut gateway = Gateway::prepare(policy, reach, plan.identity, audit)?;
    let streams = Streams::arrange(streams, &plan, &rules)?;
    let trees = ids::copy_trees(&plan.view.trees)?;
    let (channel, childs_end) = Channel::pair().cannot("make a socket pair")?;
    // From here on a signal must not end us before we have cleaned up.
    let signals = in_front.then(|| Signals::catch(&FORWARDED)).transpose().cannot("catch signals")?;
    let mut cgroup = Cgroup::prepare(&id, limits)?;

    let entry = Entry::new(&plan, &childs_end, &trees, streams.inside(), streams.terminal_settings());
    let init =
        process::copy_into(plan.namespaces, cgroup.birthplace(), |copy| entry.run(copy)).map_err(diagnose::clone)?;
    drop(childs_end);

    // A child that has failed no longer listens, and has said why.
    let tell = |message, fds: &[_]| channel.send(message, fds).unwrap_or_default();
    let mut prepare = || {
        ids::map(init.pid, &plan.identity)?;
        ids::restrict_trees(&trees, &plan.view.trees)?;
        tell(Message::Mapped, &[]);
        cgroup.complete(&id, limits)?;
        Registration::new(Listing::new(&audit.name, policy, &words))
    };
    let prepared = prepare().and_then(|registration| {
        let revision = policy.revision();
        audit.started(policy, &words, &revision)?;
        Ok((registration, revision))
    });
    let (registration, revision) = match prepared {
        Ok(prepared) => prepared,
        Err(error) => {
            return Err(earlier_failure(&channel)
                .map_or(error, |failure| diagnose::failure(failure, &plan, policy, &rules, &words)));
        }
    };
    tell(Message::Limited { use_rlimits: cgroup.mechanism() == Mechanism::Rlimit }, &cgroup.task_lists());
    let started = Instant::now();
    cgroup.sweep();

    let mut terminal_sides = None;
    loop {
        match channel.receive().cannot("hear from the jail")? {
            Some((Message::Terminal, [Some(master), Some(slave), ..])) => terminal_sides = Some((master, slave)),
            Some((Message::Door, [Some(door), ..])) => gateway.add_door(door),
            Some((Message::Started, _)) => break,
            Some((Message::Failed(failure), _)) if cgroup.counters().oom_kills == 0 => {
                return Err(diagnose::failure(failure, &plan, policy, &rules, &words));
            }
            _ if cgroup.counters().oom_kills > 0 => return Err(crate::policy::too_little_memory(limits.memory.value)),
            _ => return Err(Error::new("the jail's init was killed while it built the jail")),
        }
    }
    let enforced = Enforced {
        namespaces: plan.namespace_names(),
        landlock_abi: plan.landlock.as_ref().map(|landlock| landlock.abi),
        seccomp: true,
        guard: GuardMode::Off,
        limits: Some(cgroup.mechanism()),
    };
    let (relays, terminal) = streams.connect(terminal_sides)?;
    let deadline = limits.timeout.map(|timeout| started + timeout.0);
    let parts = super::jail::Parts { init, cgroup, channel, signals, registration, relays, terminal, gateway };
    Ok(Jail::new(parts, audit.clone(), started, deadline, revision, enforced))
}

/// What the child has reported already, without waiting. It is the cause of whatever failed next.
fn earlier_failure(channel: &Channel) -> Option<crate::enter::Failure> {
    let waiting =
        std::iter::from_fn(|| becomes_readable(channel, Duration::ZERO).then(|| channel.receive().ok())??);
    waiting.filter_map(|(message, _)| if let Message::Failed(failure) = message { Some(failure) } else { None }).next()
}
