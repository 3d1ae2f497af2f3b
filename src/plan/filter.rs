//! The seccomp rules: what neither the view nor Landlock closes, each with its reason.

use std::collections::BTreeMap;

use libc::*;

use super::bpf::Verdict::{self, Allow, Refuse};
use super::bpf::{self, Test};
use crate::policy::{Policy, UnixSockets};
use crate::sys::seccomp::Instruction;

/// The newest call that these rules have considered: `file_setattr`, of Linux 6.17.
const LAST_KNOWN: c_long = 469;

// The same on every architecture, and newer than the `libc` crate's lists.
const SYS_FCHMODAT2: c_long = 452;
const SYS_OPEN_TREE_ATTR: c_long = 467;

/// No honest command needs these. Most want a capability anyway; the filter keeps the jail from
/// the code that checks for it.
#[rustfmt::skip]
const NEVER: &[c_long] = &[
    // The caller's keyrings belong to no namespace.
    SYS_add_key, SYS_request_key, SYS_keyctl,
    // Much kernel code that unprivileged users reach, with a long record of exploits.
    SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_fanotify_init,
    // Opens a file without a path, and so without the view.
    SYS_open_by_handle_at,
    // The kernel's log tells of the host.
    SYS_syslog,
    // Running the machine.
    SYS_init_module, SYS_finit_module, SYS_delete_module, SYS_kexec_load, SYS_reboot, SYS_swapon, SYS_swapoff,
    SYS_acct, SYS_quotactl, SYS_settimeofday, SYS_clock_settime, SYS_vhangup,
];

#[cfg(target_arch = "x86_64")]
const NEVER_HERE: &[c_long] = &[SYS_iopl, SYS_ioperm, SYS_modify_ldt, SYS_uselib, SYS_kexec_file_load];
#[cfg(target_arch = "aarch64")]
const NEVER_HERE: &[c_long] = &[SYS_kexec_file_load];

/// With a user namespace and these, a process could rearrange its view.
#[rustfmt::skip]
const MOUNTING: &[c_long] = &[
    SYS_mount, SYS_umount2, SYS_pivot_root, SYS_chroot, SYS_setns, SYS_open_tree, SYS_move_mount, SYS_fsopen,
    SYS_fsconfig, SYS_fsmount, SYS_fspick, SYS_mount_setattr, SYS_OPEN_TREE_ATTR,
];

/// io_uring makes sockets and opens files where no filter sees it. Programs expect it to be absent.
const IO_URING: &[c_long] = &[SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register];

const NEW_NAMESPACES: c_int =
    CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP;

/// The calls that set a file's mode, with the argument that holds it.
const SETTING_MODE: &[(c_long, u32)] = &[
    (SYS_fchmod, 1),
    (SYS_fchmodat, 2),
    (SYS_FCHMODAT2, 2),
    (SYS_mknodat, 2),
    #[cfg(target_arch = "x86_64")]
    (SYS_chmod, 1),
    #[cfg(target_arch = "x86_64")]
    (SYS_creat, 1),
    #[cfg(target_arch = "x86_64")]
    (SYS_mknod, 1),
];

/// The calls that open a file, with the argument that holds the flags. The mode comes next.
const OPENING: &[(c_long, u32)] = &[
    (SYS_openat, 2),
    #[cfg(target_arch = "x86_64")]
    (SYS_open, 1),
];

pub(super) fn compile(policy: &Policy) -> Vec<Instruction> {
    let mut verdicts = BTreeMap::new();
    let mut refuse = |calls: &[c_long], errno| verdicts.extend(calls.iter().map(|call| (*call, Refuse(errno))));
    refuse(NEVER, EPERM);
    refuse(NEVER_HERE, EPERM);
    refuse(IO_URING, ENOSYS);
    refuse(MOUNTING, EPERM);
    // Its flags lie in memory, where a filter cannot look. The C library falls back to `clone`.
    refuse(&[SYS_clone3], ENOSYS);
    for call in [SYS_clone, SYS_unshare] {
        verdicts.insert(call, Test::any_bit(0, NEW_NAMESPACES).then(Refuse(EPERM), Allow));
    }
    // These type into a terminal, or swap in rarely used drivers.
    let typing = [TIOCSTI, TIOCLINUX, TIOCSETD].map(|request| request as c_int);
    verdicts.insert(SYS_ioctl, Test::one_of(1, typing).then(Refuse(EPERM), Allow));
    // Asking, and what debuggers and sanitizers set.
    verdicts.insert(SYS_personality, Test::one_of(0, [-1, 0, ADDR_NO_RANDOMIZE]).then(Allow, Refuse(EPERM)));
    verdicts.extend(sockets(policy.switches().unix_sockets));
    if policy.account().stands_in_for_root {
        verdicts.extend(no_setuid_files());
    }
    bpf::compile(&verdicts, &Allow, LAST_KNOWN)
}

/// All that the gateway's process does: move bytes between sockets, and allocate.
#[rustfmt::skip]
const GATEWAY: &[c_long] = &[
    SYS_socket, SYS_bind, SYS_listen, SYS_accept4, SYS_getsockname, SYS_getsockopt, SYS_setsockopt, SYS_shutdown,
    SYS_recvfrom, SYS_recvmsg, SYS_sendto, SYS_sendmsg, SYS_write, SYS_splice, SYS_pipe2, SYS_fcntl, SYS_close,
    SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_exit_group,
    SYS_brk, SYS_mmap, SYS_mremap, SYS_munmap, SYS_madvise, SYS_mprotect, SYS_futex, SYS_getrandom,
];

/// It connects only to bring a published port's visitors in.
pub(crate) fn gateway_filter(publishes: bool) -> Vec<Instruction> {
    let calls = GATEWAY.iter().chain(publishes.then_some(&SYS_connect));
    let mut verdicts: BTreeMap<c_long, Verdict> = calls.map(|call| (*call, Allow)).collect();
    verdicts.insert(SYS_socket, Test::one_of(0, [AF_INET, AF_INET6]).then(Allow, Refuse(EPERM)));
    bpf::compile(&verdicts, &Refuse(EPERM), LAST_KNOWN)
}

fn sockets(unix: UnixSockets) -> Vec<(c_long, Verdict)> {
    // A datagram socket sends to any path without `connect`, even when it is one of a pair.
    let connected = || Test::masked(1, 0xf, [SOCK_STREAM, SOCK_SEQPACKET]).then(Allow, Refuse(EPERM));
    let (unix_socket, pair) = match unix {
        UnixSockets::None => (Refuse(EPERM), connected()),
        UnixSockets::Listen => (connected(), connected()),
        UnixSockets::Private | UnixSockets::Visible => (Allow, Allow),
    };
    // Any other protocol would have the host load a module for it.
    let protocols = [0, IPPROTO_TCP, IPPROTO_UDP, IPPROTO_ICMP, IPPROTO_ICMPV6];
    let internet = Test::one_of(2, protocols).then(Allow, Refuse(EPROTONOSUPPORT));
    // `getaddrinfo` and `getifaddrs` list the interfaces with it.
    let netlink = Test::one_of(2, [NETLINK_ROUTE]).then(Allow, Refuse(EPROTONOSUPPORT));
    // A list of what is allowed, since some families, such as AF_VSOCK, ignore network namespaces.
    let others = Test::one_of(0, [AF_NETLINK]).then(netlink, Refuse(EAFNOSUPPORT));
    let others = Test::one_of(0, [AF_INET, AF_INET6]).then(internet, others);
    let mut verdicts = vec![
        (SYS_socket, Test::one_of(0, [AF_UNIX]).then(unix_socket, others)),
        (SYS_socketpair, Test::one_of(0, [AF_UNIX]).then(pair, Refuse(EAFNOSUPPORT))),
    ];
    verdicts.extend((unix == UnixSockets::Listen).then_some((SYS_connect, Refuse(EPERM))));
    verdicts
}

/// Through an idmapped mount a new file is root's, so it must never become setuid or setgid.
fn no_setuid_files() -> impl Iterator<Item = (c_long, Verdict)> {
    let by_mode = |mode| Test::any_bit(mode, (S_ISUID | S_ISGID) as c_int).then(Refuse(EPERM), Allow);
    let setting = SETTING_MODE.iter().map(move |&(call, mode)| (call, by_mode(mode)));
    // An `open` that creates nothing may have anything for a mode.
    let creating = |flags| Test::any_bit(flags, O_CREAT | O_TMPFILE & !O_DIRECTORY);
    let opening = OPENING.iter().map(move |&(call, flags)| (call, creating(flags).then(by_mode(flags + 1), Allow)));
    // Its mode lies in memory. Programs fall back to `openat`.
    setting.chain(opening).chain([(SYS_openat2, Refuse(ENOSYS))])
}
