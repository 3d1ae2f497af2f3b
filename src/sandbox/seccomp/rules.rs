//! The seccomp rules: what neither the view nor Landlock closes, each with its reason.

use std::collections::BTreeMap;

use libc::*;
use rustix::io::Errno;

use super::bpf::FilterAction::{self, Allow, Refuse};
use super::bpf::{self, Test};
use super::trapped::{OPENING, SYS_FCHMODAT2};
use crate::rules::UnixSockets;
use crate::sys::seccomp::Instruction;

/// The newest call that these rules have considered: `file_setattr`, of Linux 6.17.
pub(crate) const LAST_KNOWN: c_long = 469;

// The same on every architecture, and newer than the `libc` crate's lists.
pub(super) const SYS_SETXATTRAT: c_long = 463;
pub(super) const SYS_REMOVEXATTRAT: c_long = 466;
const SYS_OPEN_TREE_ATTR: c_long = 467;

/// A call's number, and the name of its constant.
type NamedCall = (c_long, &'static str);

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
const NEVER: &[&[NamedCall]] = &[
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
const MOUNTING: &[NamedCall] = calls![
    SYS_mount SYS_umount2 SYS_pivot_root SYS_chroot SYS_setns SYS_open_tree SYS_move_mount SYS_fsopen
    SYS_fsconfig SYS_fsmount SYS_fspick SYS_mount_setattr SYS_OPEN_TREE_ATTR
];

/// io_uring makes sockets and opens files where no filter sees it. Programs expect it to be absent.
const IO_URING: &[NamedCall] = calls![SYS_io_uring_setup SYS_io_uring_enter SYS_io_uring_register];

/// These requests type into a terminal, or swap in rarely used drivers.
const TYPING: [c_int; 3] = [TIOCSTI as c_int, TIOCLINUX as c_int, TIOCSETD as c_int];
/// `fallocate` by other names: FS_IOC_RESVSP, FS_IOC_RESVSP64 and FS_IOC_ZERO_RANGE.
const RESERVING: [c_int; 3] = [0x4030_5828, 0x4030_582a, 0x4030_5839];

const NEW_NAMESPACES: c_int =
    CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP;

/// The calls that change a file's mode, with the argument that holds it.
const CHANGING_MODE: &[(NamedCall, u32)] = &[
    (call!(SYS_fchmod), 1),
    (call!(SYS_fchmodat), 2),
    (call!(SYS_FCHMODAT2), 2),
    #[cfg(target_arch = "x86_64")]
    (call!(SYS_chmod), 1),
];

/// The same for those that make a file, other than `open`.
const MAKING_WITH_MODE: &[(NamedCall, u32)] = &[
    (call!(SYS_mknodat), 2),
    #[cfg(target_arch = "x86_64")]
    (call!(SYS_creat), 1),
    #[cfg(target_arch = "x86_64")]
    (call!(SYS_mknod), 1),
];

/// What the rules of a jail depend on.
pub(crate) struct SyscallOptions {
    pub nesting: bool,
    pub locks_personality: bool,
    pub unix_sockets: UnixSockets,
    pub stands_in_for_root: bool,
    /// Then nothing else may name a peer.
    pub guard_sees_connect: bool,
    /// It checks the modes that `openat2` and `chmod` set, and so can allow those on a directory.
    pub guard_sees_modes: bool,
}

/// The calls that a jail is refused, always or for some arguments.
#[derive(Debug, Default)]
pub(crate) struct SyscallRules(BTreeMap<c_long, (&'static str, FilterAction)>);

impl SyscallRules {
    pub fn for_jail(options: &SyscallOptions) -> Self {
        let mut rules = Self::always();
        if !options.nesting {
            rules.no_new_namespaces();
            rules.no_reserving();
        }
        // Asking, and what debuggers and sanitizers set.
        let personalities = [-1, 0].into_iter().chain((!options.locks_personality).then_some(ADDR_NO_RANDOMIZE));
        rules.add(call!(SYS_personality), Test::one_of(0, personalities).then(Allow, Refuse(EPERM)));
        rules.sockets(options.unix_sockets, options.guard_sees_connect);
        if options.stands_in_for_root {
            rules.no_privileged_files(options.nesting);
        }
        if options.guard_sees_modes {
            rules.0.remove(&SYS_openat2);
            rules.0.retain(|number, _| !CHANGING_MODE.iter().any(|((changing, _), _)| changing == number));
        }
        rules
    }

    /// Lets a mount namespace be copied, in which every mount is locked, and be had in no other way.
    ///
    /// The kernel keeps a path from being renamed only while the caller's own mount namespace has a mount
    /// on it. In a user namespace of its own, a command could get a mount namespace that has none.
    pub fn keeping_mounts() -> Self {
        let copying = NEW_NAMESPACES | CLONE_NEWTIME | CLONE_FILES | CLONE_FS | CLONE_SYSVSEM;
        let mut rules = Self::default();
        // The old root could then be detached, with all its mounts.
        rules.refuse(calls![SYS_pivot_root], EPERM);
        // These three would give a namespace that a newer kernel has made empty. 0 stands for any kind.
        let joining = Test::any_bit(1, CLONE_NEWNS).then(Refuse(EPERM), Allow);
        rules.add(call!(SYS_setns), Test::one_of(1, [0]).then(Refuse(EPERM), joining));
        rules.add(call!(SYS_unshare), Test::any_bit(0, !copying).then(Refuse(EINVAL), Allow));
        rules.refuse(calls![SYS_clone3], ENOSYS);
        rules
    }

    fn always() -> Self {
        let mut rules = Self::default();
        NEVER.iter().for_each(|calls| rules.refuse(calls, EPERM));
        rules.refuse(IO_URING, ENOSYS);
        rules.add(call!(SYS_ioctl), Test::one_of(1, TYPING.into_iter().chain(RESERVING)).then(Refuse(EPERM), Allow));
        rules
    }

    fn add(&mut self, (number, name): NamedCall, action: FilterAction) {
        self.0.insert(number, (name, action));
    }

    fn refuse(&mut self, calls: &[NamedCall], errno: c_int) {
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
        CHANGING_MODE.iter().chain(MAKING_WITH_MODE).for_each(|(call, mode)| self.add(*call, by_mode(*mode)));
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
        let (name, action) = self.0.get(&number)?;
        Some((name.trim_start_matches("SYS_"), Errno::from_raw_os_error(action.refusal(arguments)?)))
    }

    /// The names of the calls, by their answer in words.
    pub fn by_answer(&self) -> BTreeMap<String, Vec<&'static str>> {
        let mut calls = BTreeMap::<String, Vec<&str>>::new();
        for (name, action) in self.0.values() {
            let answer = match action {
                Refuse(errno) => format!("{:?}", nix::Error::from_raw(*errno)),
                _ => "by their arguments".to_owned(),
            };
            calls.entry(answer).or_default().push(name.trim_start_matches("SYS_"));
        }
        calls
    }

    pub fn compile(&self) -> Vec<Instruction> {
        bpf::compile(&self.actions(), LAST_KNOWN)
    }

    pub(super) fn actions(&self) -> BTreeMap<c_long, FilterAction> {
        self.0.iter().map(|(number, (_, action))| (*number, action.clone())).collect()
    }
}

/// The filter of the guard's own threads.
pub(crate) fn guard_filter() -> Vec<Instruction> {
    let mut rules = SyscallRules::always();
    rules.no_new_namespaces();
    rules.refuse(calls![SYS_execve SYS_execveat SYS_socket SYS_ptrace], EPERM);
    rules.compile()
}
