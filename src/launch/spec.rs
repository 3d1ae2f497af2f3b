//! Policy and facts about the kernel → Spec.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use landlock::{AccessFs, make_bitflags};
use rustix::net::SocketType;
use rustix::thread::UnshareFlags;

use super::view::{self, ViewMount};
use crate::error::{Error, Result};
use crate::gateway::{NAMES_RANGE, RESOLVER};
use crate::policy::{NetworkMode, Policy};
use crate::rules::{Access, GuardMode, Hosts, Node, Rules, UnixSockets};
use crate::sandbox::cgroup::{CgroupLimits, PERIOD};
use crate::sandbox::landlock::{LandlockSpec, Rights};
use crate::sandbox::seccomp::{SyscallOptions, SyscallRules};
use crate::sandbox::spec::{
    Capabilities, CommandSpec, DiskLimit, GuardSpec, IdMap, InitMode, LimitsSpec, NetworkSpec, ProcessOptions, Spec,
    Watching, c_string,
};
use crate::sys::kernel::landlock_abi;
use crate::sys::seccomp::can_listen;

/// How long a command has to end by itself at its time limit.
pub(super) const GRACE: Duration = Duration::from_secs(1);
/// From this ABI on, Landlock keeps a jail from the host's Unix sockets.
const LANDLOCK_FOR_SOCKETS: u32 = 9;

/// What is to run, beyond what the policy says.
pub(super) struct Workload<'a> {
    /// With none, the jail stays and takes commands.
    pub command: Option<CommandSpec>,
    pub variables: BTreeMap<OsString, OsString>,
    /// The policy's, with their aliases expanded.
    pub hosts: &'a Hosts,
    pub watching: Watching,
    /// It may notify systemd.
    pub notifies: bool,
    pub hostname: Option<String>,
}

pub(super) fn compile(policy: &Policy, rules: &Arc<Rules>, mut work: Workload) -> Result<Spec> {
    let (account, switches, abi) = (policy.account(), policy.switches(), landlock_abi());
    let (root, mounts) = view::build(policy, rules)?;
    let guard = guard(policy, rules, abi, &work)?;
    let is_guarded = guard.as_ref().is_some_and(|guard| guard.mode != GuardMode::Off);
    let stays = work.command.is_none();
    // The init, the guard's first thread, and the thread that starts commands.
    let own_tasks = 1 + u64::from(guard.is_some()) + u64::from(stays);
    let command_pid = if guard.as_ref().is_some_and(|guard| guard.starts_first) { "3" } else { "2" };
    for (_, value) in work.variables.iter_mut().filter(|(name, _)| *name == "LISTEN_PID" || *name == "WATCHDOG_PID") {
        *value = command_pid.into();
    }
    let mut namespaces = UnshareFlags::NEWUSER | UnshareFlags::NEWNS | UnshareFlags::NEWPID;
    namespaces |= UnshareFlags::NEWIPC | UnshareFlags::NEWUTS | UnshareFlags::NEWCGROUP;
    namespaces.set(UnshareFlags::NEWNET, switches.network_mode == NetworkMode::Private);
    let ids = (account.uid, account.gid);
    Ok(Spec {
        namespaces,
        ids: if account.chosen_by_root { IdMap::Other(ids) } else { IdMap::Own { inside: ids, outside: ids } },
        network: network(policy, work.hosts),
        root,
        limits: LimitsSpec {
            cgroup: Some(cgroup_limits(policy, own_tasks)),
            disk: Some(disk_limit(policy, &mounts)),
            timeout: policy.limits().timeout.map(|timeout| timeout.0),
            grace: GRACE,
        },
        capabilities: Capabilities::default(),
        landlock: landlock(policy, &mounts, abi, is_guarded)?,
        seccomp: Some(
            guard.as_ref().map_or_else(|| syscall_rules(policy, false, false), |guard| guard.refusals.clone()),
        ),
        guard: guard.map(Arc::new),
        init: if stays { InitMode::UntilStopped } else { InitMode::UntilCommandEnds },
        // In a session of its own, the caller's terminal is not the jail's to type into.
        options: ProcessOptions {
            new_session: true,
            dies_with_parent: true,
            notifies: work.notifies,
            takes_grants: policy.takes_hosts() || policy.takes_paths(),
            hostname: work.hostname.map(OsString::from),
            ..ProcessOptions::default()
        },
        environment: work.variables.into_iter().collect(),
        command: work.command,
    })
}

fn network(policy: &Policy, hosts: &Hosts) -> NetworkSpec {
    let mut network = NetworkSpec::default();
    if policy.switches().network_mode == NetworkMode::Host {
        return network;
    }
    network.lowest_port = policy.network().publish.keys().map(|port| port.jail).min().filter(|port| *port < 1024);
    // With no host allowed, the resolver is there only to say which one was asked for.
    if policy.switches().unix_sockets != UnixSockets::Listen {
        network.listeners.push((RESOLVER, SocketType::DGRAM));
    }
    if policy.has_gateway() {
        network.addresses.push((NAMES_RANGE.0.into(), NAMES_RANGE.1));
        // Only to say that the resolver takes no TCP.
        if !hosts.addresses().contains(&RESOLVER) {
            network.listeners.push((RESOLVER, SocketType::STREAM));
        }
    }
    for address in hosts.addresses() {
        let single = (address.ip(), if address.is_ipv4() { 32 } else { 128 });
        if !address.ip().is_loopback() && !network.addresses.contains(&single) {
            network.addresses.push(single);
        }
        network.listeners.push((address, SocketType::STREAM));
    }
    network
}

/// `own_tasks` come on top of the limit.
pub(crate) fn cgroup_limits(policy: &Policy, own_tasks: u64) -> CgroupLimits {
    let (limits, account, nesting) = (policy.limits(), policy.account(), policy.switches().nesting);
    CgroupLimits {
        memory: limits.memory.value.0,
        quota: u64::from(limits.cpu.value.0) * PERIOD / 100,
        tasks: u64::from(limits.tasks.value.0) + own_tasks,
        memory_required: limits.memory.required,
        cpu_required: limits.cpu.required,
        tasks_required: limits.tasks.required,
        nesting: nesting.then_some((account.uid, account.gid)),
        is_mounted: nesting,
    }
}

fn disk_limit(policy: &Policy, mounts: &[ViewMount]) -> DiskLimit {
    let disk =
        DiskLimit::new(mounts.iter().filter_map(ViewMount::written_on_host), policy.limits().disk.map(|size| size.0));
    DiskLimit { counts_reserved: disk.counts_reserved && policy.switches().nesting, ..disk }
}

fn landlock(policy: &Policy, mounts: &[ViewMount], abi: Option<u32>, is_guarded: bool) -> Result<Option<LandlockSpec>> {
    let read_only_device = mounts.iter().find(|mount| mount.devices && mount.access != Access::Write);
    // Under ABI 1, any ruleset breaks renaming across directories. And any forbids the mounts
    // that an inner jail takes. The mounts then carry the policy alone.
    let Some(abi) = abi.filter(|abi| *abi >= 2 && !policy.switches().nesting) else {
        return match read_only_device {
            None => Ok(None),
            Some(mount) => Err(Error::new(format_args!("only Landlock 2 can keep {} read-only", mount.path.display()))
                .with_fix("grant it with --write, or use Linux 5.19 or later with Landlock on")),
        };
    };
    let mut spec = LandlockSpec { abi, grants: Vec::new() };
    // The root is the jail's own, so a rule on it covers the view and nothing of the host.
    let mut everywhere = make_bitflags!(AccessFs::{Execute | ReadFile | ReadDir});
    everywhere.set(AccessFs::ResolveUnix, policy.switches().unix_sockets == UnixSockets::Visible);
    let writing = !make_bitflags!(AccessFs::{MakeChar | MakeBlock | ResolveUnix | IoctlDev});
    // A later mount has only the rights of the directories above it. A read-only mount then holds all but a
    // FIFO, which the guard does, and a device.
    if policy.takes_paths() && is_guarded && read_only_device.is_none() {
        everywhere |= writing;
    }
    spec.grants.push((c"/".into(), everywhere & spec.handled()));
    for mount in mounts {
        let mut rights = match (&mount.node, mount.access) {
            (Node::Dir | Node::Cache(_), Access::Write | Access::Private) => writing,
            (Node::Proc, _) | (_, Access::Write) => AccessFs::WriteFile | AccessFs::Truncate,
            _ => Rights::empty(),
        };
        rights.set(AccessFs::IoctlDev, mount.devices);
        if rights.intersects(spec.handled()) {
            spec.grants.push((c_string(&mount.path)?, rights & spec.handled()));
        }
    }
    Ok(Some(spec))
}

fn syscall_rules(policy: &Policy, guard_sees_connect: bool, guard_sees_modes: bool) -> Arc<SyscallRules> {
    let switches = policy.switches();
    Arc::new(SyscallRules::for_jail(&SyscallOptions {
        nesting: switches.nesting,
        locks_personality: switches.lock_personality,
        unix_sockets: switches.unix_sockets,
        stands_in_for_root: policy.account().stands_in_for_root,
        guard_sees_connect,
        guard_sees_modes,
    }))
}

fn guard(policy: &Policy, rules: &Arc<Rules>, abi: Option<u32>, work: &Workload) -> Result<Option<GuardSpec>> {
    let switches = policy.switches();
    let by_landlock = !switches.nesting && abi >= Some(LANDLOCK_FOR_SOCKETS);
    let holds_sockets = switches.unix_sockets == UnixSockets::Private && !by_landlock;
    // A process has one guard at most, and the inner jails need that one.
    if switches.nesting {
        let cannot = |what, fix| Err(Error::new(format_args!("a jail with `nesting` cannot {what}")).with_fix(fix));
        return match work.watching {
            _ if holds_sockets => {
                cannot("keep `private` sockets private", "use `none` or `visible`, and `private` in the inner jails")
            }
            Watching::Everything => cannot("be watched for paths", "learn from the commands of its inner jails"),
            _ => Ok(None),
        };
    }
    let mode = match work.watching {
        Watching::Everything => GuardMode::Opens,
        _ if switches.ask.paths => GuardMode::Opens,
        _ if switches.live => rules.guard_needed(),
        _ => GuardMode::Off,
    };
    let asks_hosts = switches.ask.hosts && can_listen();
    if mode == GuardMode::Off && !holds_sockets && !asks_hosts && work.watching == Watching::Hosts {
        return Ok(None);
    }
    let shares_network = switches.network_mode == NetworkMode::Host;
    Ok(Some(GuardSpec {
        mode,
        initial_rules: rules.clone(),
        asks_paths: switches.ask.paths,
        asks_hosts,
        holds_sockets,
        refuses_unix_sockets: switches.unix_sockets == UnixSockets::None,
        shares_network,
        watching: work.watching,
        refusals: syscall_rules(policy, holds_sockets, mode != GuardMode::Off),
        // It must answer the command's `execve`. Or the command could at once take its place under a low task limit.
        starts_first: mode == GuardMode::Opens || policy.limits().tasks.required,
        stands_in_for_root: policy.account().stands_in_for_root,
        hosts: (!shares_network).then(|| work.hosts.clone()),
        directory: policy.directory().to_owned(),
        home: policy.account().home.clone(),
        provenance_dir: policy.provenance_dir(),
    }))
}
