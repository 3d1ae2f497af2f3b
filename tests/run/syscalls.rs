//! The side doors that seccomp closes. Each call gets another answer outside the jail.

use libc::*;

use crate::support::*;

/// Prints the errno of each call, made in a child of its own. A zeroed page stands for `P`.
fn errnos(calls: &[(c_long, &str, c_int)]) -> String {
    let calls: Vec<String> = calls.iter().map(|(number, arguments, _)| format!("({number}, {arguments})")).collect();
    format!(
        "import ctypes, os
libc, page = ctypes.CDLL(None, use_errno=True), ctypes.create_string_buffer(4096)
P = ctypes.addressof(page)
for call in [{}]:
    if os.fork() == 0:
        os._exit(ctypes.get_errno() if libc.syscall(*map(ctypes.c_long, call)) < 0 else 0)
    print(os.waitstatus_to_exitcode(os.wait()[1]))",
        calls.join(", ")
    )
}

#[test]
fn the_side_doors_are_closed() {
    let calls = [
        (SYS_io_uring_setup, "1, P", ENOSYS),
        (SYS_keyctl, "-1", libc::EPERM),
        (SYS_add_key, "0, 0, 0, 0, 0", libc::EPERM),
        (SYS_request_key, "0, 0, 0, 0", libc::EPERM),
        (SYS_unshare, "0x10000000", libc::EPERM),
        (SYS_clone, "0x10000200, 0, 0, 0, 0", libc::EPERM),
        (SYS_clone3, "0, 0", ENOSYS),
        (SYS_setns, "-1, 0", libc::EPERM),
        (SYS_mount, "0, 0, 0, 0, 0", libc::EPERM),
        (SYS_bpf, "-1, 1, 8", libc::EPERM),
        (SYS_userfaultfd, "1", libc::EPERM),
        (SYS_ioctl, "0, 0x5412, P", libc::EPERM),
        // The kernel reads only 32 bits of these, so the high ones must not fool the filter.
        (SYS_ioctl, "0, 0x100005412, P", libc::EPERM),
        (SYS_socket, "0x100000001, 1, 0", libc::EPERM),
        (SYS_ioctl, "0, 0x541c, P", libc::EPERM),
        (SYS_ioctl, "0, 0x4030582a, P", libc::EPERM),
        // AF_VSOCK with a type that does not exist, so that no socket is ever made.
        (SYS_socket, "40, 0x7f, 0", EAFNOSUPPORT),
        (SYS_socket, "16, 2, 15", EPROTONOSUPPORT),
        // A type that no module provides.
        (SYS_socket, "2, 9, 0", EPROTONOSUPPORT),
        (SYS_personality, "0x400000", libc::EPERM),
    ];
    as_each_user(|host| {
        let (inside, outside) =
            (host.jail(&[]).python(&errnos(&calls)), host.command("python3").args(["-c", &errnos(&calls)]).ran());
        assert_eq!(inside.stdout().lines().count(), calls.len());
        for ((inside, outside), call) in inside.stdout().lines().zip(outside.stdout().lines()).zip(calls) {
            assert_eq!(inside, call.2.to_string(), "{call:?}");
            // A kernel may refuse these to an ordinary user by itself.
            assert!(inside != outside || host.uid() != 0, "{call:?} gets {inside} outside too");
        }
    });
}

#[test]
fn no_type_of_socket_has_the_kernel_load_a_module() {
    let calls = [SOCK_STREAM, SOCK_DCCP, SOCK_SEQPACKET].map(|kind| format!("{AF_INET}, {kind}, 0"));
    let program = errnos(&calls.each_ref().map(|arguments| (SYS_socket, arguments.as_str(), 0)));
    as_each_user(|host| {
        assert_eq!(host.jail(&[]).python(&program).stdout(), format!("0\n{EPROTONOSUPPORT}\n{EPROTONOSUPPORT}"))
    });
}

#[test]
#[cfg(target_arch = "x86_64")]
fn another_calling_convention_is_no_way_round() {
    // `mov eax, 20; int 0x80; ret` is i386's getpid.
    let i386 = "import ctypes, mmap
code = mmap.mmap(-1, 8, prot=7); code.write(bytes.fromhex('b814000000cd80c3'))
print(ctypes.CFUNCTYPE(ctypes.c_int)(ctypes.addressof(ctypes.c_char.from_buffer(code)))() > 0)";
    let host = Machine::new();
    assert_eq!(host.command("python3").args(["-c", i386]).ran().stdout(), "True");
    assert_eq!(host.jail(&[]).python(i386).status, 128 + SIGSYS);
    let x32_socket = errnos(&[(0x4000_0000 + SYS_socket, "1, 1, 0", ENOSYS)]);
    assert_eq!(host.jail(&[]).python(&x32_socket).stdout(), ENOSYS.to_string());
}
