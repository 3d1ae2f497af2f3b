//! The seccomp rules: what neither the view nor Landlock closes, each with its reason.

use std::collections::BTreeMap;

use libc::*;
use rustix::io::Errno;

use super::bpf::Verdict::{self, Allow, Notify, Refuse};
use super::bpf::{self, Test};
use super::guard::{GuardSpec, Watching};
use crate::policy::{GuardMode, Policy, UnixSockets};
use crate::sandbox::guard::trapped::{CHANGING, DRAFT_DESCRIPTORS, EXECUTING, LOOKING, OPENING, SYS_FCHMODAT2};
use crate::sys::seccomp::Instruction;

/// The newest call that these rules have considered: `file_setattr`, of Linux 6.17.
pub(crate) const LAST_KNOWN: c_long = 469;

// The same on every architecture, and newer than the `libc` crate's lists.
const SYS_SETXATTRAT: c_long = 463;
const SYS_REMOVEXATTRAT: c_long = 466;
const SYS_OPEN_TREE_ATTR: c_long = 467;

/// A call's number, and the name of its constant.
type Call = (c_long, &'static str);

macro_rules! call {
    ($name:ident) => {
        ($name, stringify!($name))
    };
}

macro_rules! calls {
    ($($name:ident)*) => {
        &[$(call!($name)),*]
    };
}

/// No honest command needs these. Most want a capability anyway; the filter keeps the jail from
/// the code that checks for it.
const NEVER: &[&[Call]] = &[
    // The caller's keyrings belong to no namespace.
    calls![SYS_add_key SYS_request_key SYS_keyctl],
    // Much kernel code that unprivileged users reach, with a long record of exploits.
    calls![SYS_bpf SYS_perf_event_open SYS_userfaultfd SYS_fanotify_init],
    // Opens a file without a path, and so without the view.
    calls![SYS_open_by_handle_at],
    // The kernel's log tells of the host.
    calls![SYS_syslog],
    // Running the machine.
    calls![SYS_init_module SYS_finit_module SYS_delete_module SYS_kexec_load SYS_kexec_file_load SYS_reboot],
    calls![SYS_swapon SYS_swapoff SYS_acct SYS_quotactl SYS_settimeofday SYS_clock_settime SYS_vhangup],
    #[cfg(target_arch = "x86_64")]
    calls![SYS_iopl SYS_ioperm SYS_modify_ldt SYS_uselib],
];

/// With a user namespace and these, a process could rearrange its view.
const MOUNTING: &[Call] = calls![
    SYS_mount SYS_umount2 SYS_pivot_root SYS_chroot SYS_setns SYS_open_tree SYS_move_mount SYS_fsopen
    SYS_fsconfig SYS_fsmount SYS_fspick SYS_mount_setattr SYS_OPEN_TREE_ATTR
];

/// io_uring makes sockets and opens files where no filter sees it. Programs expect it to be absent.
const IO_URING: &[Call] = calls![SYS_io_uring_setup SYS_io_uring_enter SYS_io_uring_register];

/// Programs try these and do well without, so refusing them is not worth a record.
const OPTIONAL: [c_long; 3] = [SYS_clone3, SYS_openat2, SYS_fallocate];

/// These requests type into a terminal, or swap in rarely used drivers.
const TYPING: [c_int; 3] = [TIOCSTI as c_int, TIOCLINUX as c_int, TIOCSETD as c_int];
/// `fallocate` by other names: FS_IOC_RESVSP, FS_IOC_RESVSP64 and FS_IOC_ZERO_RANGE.
const RESERVING: [c_int; 3] = [0x4030_5828, 0x4030_582a, 0x4030_5839];

const NEW_NAMESPACES: c_int =
    CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP;

/// The calls that set a file's mode, with the argument that holds it.
const SETTING_MODE: &[(Call, u32)] = &[
    (call!(SYS_fchmod), 1),
    (call!(SYS_fchmodat), 2),
    (call!(SYS_FCHMODAT2), 2),
    (call!(SYS_mknodat), 2),
    #[cfg(target_arch = "x86_64")]
    (call!(SYS_chmod), 1),
    #[cfg(target_arch = "x86_64")]
    (call!(SYS_creat), 1),
    #[cfg(target_arch = "x86_64")]
    (call!(SYS_mknod), 1),
];

/// The calls that a jail is refused, always or for some arguments.
#[derive(Debug, Default)]
pub(crate) struct Refusals(BTreeMap<c_long, (&'static str, Verdict)>);

impl Refusals {
    /// With `guarded_sockets`, the guard sees each `connect`, and so nothing else may name a peer.
    pub(super) fn new(policy: &Policy, guarded_sockets: bool) -> Self {
        let switches = policy.switches();
        let mut refusals = Self::always();
        if !switches.nesting {
            refusals.no_new_namespaces();
            refusals.no_reserving();
        }
        // Asking, and what debuggers and sanitizers set.
        let personalities = [-1, 0].into_iter().chain((!switches.lock_personality).then_some(ADDR_NO_RANDOMIZE));
        refusals.add(call!(SYS_personality), Test::one_of(0, personalities).then(Allow, Refuse(EPERM)));
        refusals.sockets(switches.unix_sockets, guarded_sockets);
        if policy.account().stands_in_for_root {
            refusals.no_privileged_files(switches.nesting);
        }
        refusals
    }

    fn always() -> Self {
        let mut refusals = Self::default();
        NEVER.iter().for_each(|calls| refusals.refuse(calls, EPERM));
        refusals.refuse(IO_URING, ENOSYS);
        refusals.add(call!(SYS_ioctl), Test::one_of(1, TYPING.into_iter().chain(RESERVING)).then(Refuse(EPERM), Allow));
        refusals
    }

    fn add(&mut self, (number, name): Call, verdict: Verdict) {
        self.0.insert(number, (name, verdict));
    }

    fn refuse(&mut self, calls: &[Call], errno: c_int) {
        calls.iter().for_each(|call| self.add(*call, Refuse(errno)));
    }

    fn no_new_namespaces(&mut self) {
        self.refuse(MOUNTING, EPERM);
        // Its flags lie in memory, where a filter cannot look. The C library falls back to `clone`.
        self.refuse(calls![SYS_clone3], ENOSYS);
        for call in calls![SYS_clone SYS_unshare] {
            self.add(*call, Test::any_bit(0, NEW_NAMESPACES).then(Refuse(EPERM), Allow));
        }
    }

    /// One call could fill the disk, past any limit and unseen by any counter. Programs expect a
    /// filesystem that cannot reserve space, and write instead.
    fn no_reserving(&mut self) {
        let freeing = Test::any_bit(1, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_COLLAPSE_RANGE);
        self.add(call!(SYS_fallocate), freeing.then(Allow, Refuse(EOPNOTSUPP)));
    }

    fn sockets(&mut self, unix: UnixSockets, guarded: bool) {
        // A datagram socket sends to any path without `connect`, even when it is one of a pair.
        let connected = || Test::masked(1, 0xf, [SOCK_STREAM, SOCK_SEQPACKET]).then(Allow, Refuse(EPERM));
        let (unix_socket, pair) = match unix {
            UnixSockets::None => (Refuse(EPERM), connected()),
            UnixSockets::Private | UnixSockets::Visible if !guarded => (Allow, Allow),
            _ => (connected(), connected()),
        };
        // Any other protocol would have the host load a module for it.
        let protocols = [0, IPPROTO_TCP, IPPROTO_UDP, IPPROTO_ICMP, IPPROTO_ICMPV6];
        let internet = Test::one_of(2, protocols).then(Allow, Refuse(EPROTONOSUPPORT));
        // So would any other type: protocol 0 means DCCP for SOCK_DCCP, and SCTP for SOCK_SEQPACKET.
        let internet =
            Test::masked(1, 0xf, [SOCK_STREAM, SOCK_DGRAM, SOCK_RAW]).then(internet, Refuse(EPROTONOSUPPORT));
        // `getaddrinfo` and `getifaddrs` list the interfaces with it.
        let netlink = Test::one_of(2, [NETLINK_ROUTE]).then(Allow, Refuse(EPROTONOSUPPORT));
        // A list of what is allowed, since some families, such as AF_VSOCK, ignore network namespaces.
        let others = Test::one_of(0, [AF_NETLINK]).then(netlink, Refuse(EAFNOSUPPORT));
        let others = Test::one_of(0, [AF_INET, AF_INET6]).then(internet, others);
        self.add(call!(SYS_socket), Test::one_of(0, [AF_UNIX]).then(unix_socket, others));
        self.add(call!(SYS_socketpair), Test::one_of(0, [AF_UNIX]).then(pair, Refuse(EAFNOSUPPORT)));
        if unix == UnixSockets::Listen {
            self.refuse(calls![SYS_connect], EPERM);
        }
    }

    /// Through an idmapped mount a new file is root's, so it must never become setuid or setgid.
    fn no_privileged_files(&mut self, nesting: bool) {
        let by_mode = |mode| Test::any_bit(mode, (S_ISUID | S_ISGID) as c_int).then(Refuse(EPERM), Allow);
        SETTING_MODE.iter().for_each(|(call, mode)| self.add(*call, by_mode(*mode)));
        for &(number, flags) in OPENING {
            // An `open` that creates nothing may have anything for a mode.
            self.add(
                (number, "SYS_open"),
                Test::any_bit(flags, O_CREAT | O_TMPFILE & !O_DIRECTORY).then(by_mode(flags + 1), Allow),
            );
        }
        if !nesting {
            // Its mode lies in memory. Programs fall back to `openat`, but for bubblewrap. All that it
            // can make is an empty setuid file, since writing to one clears the bit.
            self.refuse(calls![SYS_openat2], ENOSYS);
        } else {
            // From a user namespace of its own, a process could give such a file a real capability.
            self.refuse(calls![SYS_setxattr SYS_lsetxattr SYS_fsetxattr SYS_SETXATTRAT], EOPNOTSUPP);
        }
    }

    /// The name and the error of a call, if it is refused.
    pub fn judge(&self, number: c_long, arguments: &[u64; 6]) -> Option<(&'static str, Errno)> {
        let (name, verdict) = self.0.get(&number)?;
        Some((name.trim_start_matches("SYS_"), Errno::from_raw_os_error(verdict.refusal(arguments)?)))
    }

    /// The guard reads the mode of an `openat2` itself.
    pub(super) fn leave_openat2_to_guard(&mut self) {
        self.0.remove(&SYS_openat2);
    }

    fn verdicts(&self) -> BTreeMap<c_long, Verdict> {
        self.0.iter().map(|(number, (_, verdict))| (*number, verdict.clone())).collect()
    }
}

/// The jail's filter.
pub(super) fn compile(policy: &Policy, guard: Option<&GuardSpec>) -> Vec<Instruction> {
    let verdicts = match guard {
        Some(guard) => guarded(guard),
        None => Refusals::new(policy, false).verdicts(),
    };
    bpf::compile(&verdicts, &Allow, LAST_KNOWN)
}

/// Each trapped call costs time and can be interrupted by a signal, so it traps no more than it must.
fn guarded(guard: &GuardSpec) -> BTreeMap<c_long, Verdict> {
    let mut verdicts = guard.refusals.verdicts();
    if guard.watching > Watching::Hosts {
        verdicts
            .iter_mut()
            .filter(|(number, _)| !OPTIONAL.contains(number))
            .for_each(|(_, verdict)| verdict.notify_of_refusals());
    }
    let (names, opens) = (guard.mode >= GuardMode::Names, guard.mode == GuardMode::Opens);
    // Even one of a connected pair of sockets can be given a name.
    let binds = guard.holds_sockets || names;
    let trapped = [
        (names, CHANGING),
        (opens, &[EXECUTING]),
        (guard.watching == Watching::Everything, LOOKING),
        (binds, &[&[SYS_bind]]),
        (guard.holds_sockets, &[&[SYS_connect]]),
    ];
    for (_, calls) in trapped.iter().filter(|(is_trapped, _)| *is_trapped) {
        verdicts.extend(calls.iter().copied().flatten().map(|number| (*number, Notify)));
    }
    if names {
        for &(number, flags) in OPENING {
            let changing = Test::any_bit(flags, O_ACCMODE | O_CREAT | O_TRUNC).then(Notify, Allow);
            // O_PATH overrides every other flag and gives no access. Reopening it is trapped.
            verdicts.insert(number, Test::any_bit(flags, O_PATH).then(Allow, if opens { Notify } else { changing }));
        }
        for number in [SYS_close, SYS_fstat, SYS_newfstatat] {
            let is_draft = Test::masked(0, !(DRAFT_DESCRIPTORS.len() as u32 - 1), [DRAFT_DESCRIPTORS.start]);
            verdicts.entry(number).or_insert(is_draft.then(Notify, Allow));
        }
        // The guard would not keep to Landlock rules that a program adds, so it must find none to add.
        // The other two are newer than Linux 6.12, and programs do without them.
        let absent = [SYS_landlock_create_ruleset, SYS_SETXATTRAT, SYS_REMOVEXATTRAT];
        verdicts.extend(absent.map(|number| (number, Refuse(ENOSYS))));
    }
    verdicts
}

/// The filter of the guard's own threads.
pub(crate) fn guard_filter() -> Vec<Instruction> {
    let mut refusals = Refusals::always();
    refusals.no_new_namespaces();
    refusals.refuse(calls![SYS_execve SYS_execveat SYS_socket SYS_ptrace], EPERM);
    bpf::compile(&refusals.verdicts(), &Allow, LAST_KNOWN)
}

/// All that the gateway's process does: move bytes between sockets, and allocate.
const GATEWAY: &[Call] = calls![
    SYS_socket SYS_bind SYS_listen SYS_accept4 SYS_getsockname SYS_getsockopt SYS_setsockopt SYS_shutdown
    SYS_recvfrom SYS_recvmsg SYS_sendto SYS_sendmsg SYS_write SYS_splice SYS_pipe2 SYS_fcntl SYS_close
    SYS_epoll_create1 SYS_epoll_ctl SYS_epoll_pwait SYS_exit_group
    SYS_brk SYS_mmap SYS_mremap SYS_munmap SYS_madvise SYS_mprotect SYS_futex SYS_getrandom
];

/// It connects only to bring a published port's visitors in.
pub(crate) fn gateway_filter(publishes: bool) -> Vec<Instruction> {
    let calls = GATEWAY.iter().map(|(number, _)| *number).chain(publishes.then_some(SYS_connect));
    let mut verdicts: BTreeMap<c_long, Verdict> = calls.map(|call| (call, Allow)).collect();
    verdicts.insert(SYS_socket, Test::one_of(0, [AF_INET, AF_INET6]).then(Allow, Refuse(EPERM)));
    bpf::compile(&verdicts, &Refuse(EPERM), LAST_KNOWN)
}
