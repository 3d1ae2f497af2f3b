//! Options and the mandatory layer → Spec.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use caps::Capability;
use rustix::thread::UnshareFlags;

use super::layout::Layout;
use super::options::{CallerFds, Launch, Options};
use crate::error::Result;
use crate::policy::{Limits, Mandatory};
use crate::sandbox::cgroup::{CgroupLimits, PERIOD};
use crate::sandbox::seccomp::SyscallRules;
use crate::sandbox::spec::{
    BindSource, CommandSpec, DiskLimit, IdMap, InitMode, LimitsSpec, NetworkSpec, RootSpec, Spec, variable,
};
use crate::sys::kernel::has_capability;
use crate::sys::users;

/// What stands for no limit in a cgroup. The tasks leave room for our own.
const ANY_MEMORY: u64 = 1 << 62;
const ANY_CPU: u32 = 819_200;
const ANY_TASKS: u32 = (1 << 22) - 1;

/// Also returns the sites' limits. One that no site sets does not apply: bubblewrap has no defaults.
pub(super) fn compile(options: Options, fds: &CallerFds) -> Result<(Spec, Limits)> {
    let Options { mut namespaces, uid, gid, mounts, launch, capabilities, mut process, as_pid_1 } = options;
    let mandatory = Mandatory::load()?;
    let limits = mandatory.limits();
    let is_supervised = limits.timeout.is_some() || limits.disk.is_some();
    if is_supervised {
        // We must be able to end every process, and none of them may stop or kill us.
        namespaces |= UnshareFlags::NEWPID;
        (process.new_session, process.dies_with_parent) = (true, true);
    }
    (process.inherits_descriptors, process.reveals_pid) = (true, fds.info.is_some() || fds.status.is_some());
    let needs_init = namespaces.contains(UnshareFlags::NEWPID) || !process.locks.is_empty() || fds.sync.is_some();
    let init = match (as_pid_1 || !needs_init, is_supervised) {
        (true, _) => InitMode::None,
        (false, true) => InitMode::UntilCommandEnds,
        (false, false) => InitMode::UntilLastProcessEnds,
    };

    let mut layout = Layout::new(mounts, namespaces.contains(UnshareFlags::NEWPID))?;
    layout.submit_to(&mandatory.under(&layout.sources().map(BindSource::path).collect::<Vec<&Path>>())?)?;
    let writable = layout.sources().filter(|source| source.is_writable() && source.is_dir).map(BindSource::path);
    let disk = limits.disk.map(|limit| DiskLimit::new(writable, Some(limit.0)));
    let cgroup = cgroup_limits(&limits, init);
    let own = users::own_ids();
    let ids = if fds.mapper.is_some() {
        IdMap::External
    } else if !namespaces.contains(UnshareFlags::NEWUSER)
        && [Capability::CAP_SETUID, Capability::CAP_SETGID].into_iter().all(has_capability)
    {
        IdMap::All
    } else {
        IdMap::Own { inside: (uid.unwrap_or(own.0), gid.unwrap_or(own.1)), outside: own }
    };
    let spec = Spec {
        // Root too gets a user namespace: with its real capabilities no mount would hold it.
        namespaces: namespaces | UnshareFlags::NEWUSER | UnshareFlags::NEWNS,
        ids,
        network: NetworkSpec::default(),
        capabilities: capabilities.apply(cgroup.is_some() || layout.holds_rules, process.disables_userns)?,
        landlock: None,
        // `--disable-userns` would keep the mounts too, but `srt` makes a user namespace for each command.
        seccomp: (layout.writes_above_a_rule && !process.disables_userns)
            .then(|| Arc::new(SyscallRules::keeping_mounts())),
        guard: None,
        root: RootSpec { size: c"50%".into(), steps: layout.steps, ..RootSpec::default() },
        limits: LimitsSpec { cgroup, disk, timeout: limits.timeout.map(|timeout| timeout.0), grace: Duration::ZERO },
        init,
        options: process,
        command: Some(command(&launch)?),
        environment: launch.variables,
    };
    Ok((spec, limits))
}

fn cgroup_limits(limits: &Limits, init: InitMode) -> Option<CgroupLimits> {
    let cgroup = CgroupLimits {
        memory: limits.memory.map_or(ANY_MEMORY, |size| size.0),
        quota: u64::from(limits.cpu.map_or(ANY_CPU, |percent| percent.0)) * PERIOD / 100,
        tasks: u64::from(limits.tasks.map_or(ANY_TASKS, |count| count.0)) + u64::from(init != InitMode::None),
        memory_required: limits.memory.is_some(),
        cpu_required: limits.cpu.is_some(),
        tasks_required: limits.tasks.is_some(),
        // One level below the limits, since the command may make namespaces and so mount its cgroup.
        nesting: Some(users::own_ids()),
        is_mounted: false,
    };
    (cgroup.memory_required || cgroup.cpu_required || cgroup.tasks_required).then_some(cgroup)
}

fn command(launch: &Launch) -> Result<CommandSpec> {
    let directories = match &launch.directory {
        Some(named) => vec![named.clone()],
        None => {
            let (current, home) = (std::env::current_dir().ok(), variable(&launch.variables, "HOME"));
            current.map(OsString::from).into_iter().chain(home.map(OsStr::to_owned)).chain(["/".into()]).collect()
        }
    };
    let mut command = CommandSpec { sets_pwd: true, ..CommandSpec::new(launch.words.clone(), directories)? };
    if let Some((first, name)) = command.arguments.first_mut().zip(launch.name.clone()) {
        *first = name;
    }
    Ok(command)
}
