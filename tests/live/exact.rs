//! Each call has the same result and the same effect with the guard as without, and has them once.

use crate::*;

const MODES: [&[&str]; 2] = [&[], &GUARDED];

/// Builds `linux-5.15` in `bin`.
fn build_old_kernel(host: &Machine) {
    host.file("old.c", include_str!("linux-5.15.c")).sh("cc -o ../bin/linux-5.15 ../old.c").stdout();
}

fn same_as_with_no_guard(kernel: &str, period: u32) {
    let tries: u32 = std::env::var("JAIL_TEST_TRIES").map_or(100_000, |tries| tries.parse().unwrap());
    as_each_user(|host| {
        build_old_kernel(host);
        host.file("work/calls.py", include_str!("random_calls.py"));
        let results = |wrapper: &str, period| {
            let script = format!("rm -rf calls; {kernel} {wrapper} python3 calls.py 1 {} {period}", tries.min(20_000));
            host.sh(&script).stdout().to_owned()
        };
        let native = results("", 0);
        assert!(native.contains("EEXIST") && native.contains(": None"));
        for flags in ["", "--deny '*.env'"] {
            let guarded = results(&format!("jail run {flags} --"), period);
            guarded.lines().zip(native.lines()).for_each(|(guarded, native)| assert_eq!(guarded, native, "{flags}"));
            assert_eq!(guarded.len(), native.len());
        }
    });
}

#[test]
fn random_calls() {
    same_as_with_no_guard("", 0);
}

/// An emulator takes too long over each signal to get anywhere between them.
fn signal_period() -> u32 {
    std::env::var("JAIL_TEST_SIGNAL_PERIOD").map_or(5000, |period| period.parse().unwrap())
}

#[test]
fn random_calls_under_signals() {
    same_as_with_no_guard("", signal_period());
}

#[test]
fn random_calls_under_signals_on_linux_5_15() {
    same_as_with_no_guard("linux-5.15", signal_period());
}

#[test]
fn the_guard_works_in_a_jail_with_no_proc() {
    let script =
        "test ! -e /proc/self && umask 77 && echo x > a && ln a b && chmod g+r b && git init -q && stat -c %a a";
    as_each_user(|host| assert_eq!(host.jail(&["--deny", "/proc"]).sh(script).stdout(), "640"));
}

#[test]
fn a_closed_file_is_closed() {
    let program = "import fcntl, os
open('file', 'w').close(); os.mkfifo('fifo')
for flags in [os.O_RDONLY, os.O_WRONLY] * 500:
    fd = os.open('file', flags); fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB); os.close(fd)
    reader = os.open('fifo', os.O_RDONLY | os.O_NONBLOCK); os.close(os.open('fifo', os.O_WRONLY | os.O_NONBLOCK))
    assert os.read(reader, 1) == b''
    writer = os.open('fifo', os.O_WRONLY); os.close(reader)
    try: os.write(writer, b'x'); assert False
    except BrokenPipeError: os.close(writer)
os.unlink('fifo')";
    as_each_user(|host| MODES.iter().for_each(|flags| assert_eq!(host.jail(flags).python(program).stdout(), "")));
}

#[test]
fn an_open_at_the_descriptor_limit_has_no_effect() {
    let program = "import errno, os, resource
resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
for name, flags in [('old', os.O_TRUNC), ('old', os.O_TRUNC | os.O_CREAT), ('new', os.O_CREAT), ('new', os.O_CREAT | os.O_EXCL), ('.git/config.lock', os.O_CREAT)]:
    try: os.open(name, flags | os.O_WRONLY); assert False
    except OSError as error: assert error.errno == errno.EMFILE";
    as_each_user(|host| {
        host.repository("work").file("work/old", "text");
        for flags in MODES {
            host.jail(flags).python(program).stdout();
            assert_eq!(
                (&*host.read("work/old"), host.has("work/new"), host.has("work/.git/config.lock")),
                ("text", false, false)
            );
        }
    });
}

#[test]
fn the_mode_of_a_late_or_protected_file_stays() {
    let acl = "struct.pack('<I' + 'HHi' * 3, 2, 1, 7, -1, 4, 7, -1, 32, 7, -1)";
    let changes = [
        format!("os.setxattr(name, 'system.posix_acl_access', {acl})"),
        format!("os.setxattr(f'/proc/self/fd/{{os.open(name, os.O_PATH)}}', 'system.posix_acl_access', {acl})"),
        "os.fchmod(os.open(name, 0), 0o777)".into(),
        "os.chown(name, -1, os.getgid())".into(),
        "os.fchown(os.open(name, 0), -1, os.getgid())".into(),
    ];
    as_each_user(|host| {
        host.repository("work");
        for change in &changes {
            let program = format!(
                "import os, struct\nfor name in ['free', 'a.env', '.mcp.json', '.git/config']:\n  try: {change}; print(name)\n  except OSError: pass"
            );
            host.file("work/change.py", program).sh("rm -f a.env .mcp.json").stdout();
            assert_eq!(
                after(host, &GUARDED, "touch free a.env .mcp.json", "python3 change.py").stdout(),
                "free",
                "{change}"
            );
        }
    });
}

#[test]
fn openat2_keeps_to_its_limits_and_to_ours() {
    let program = "import ctypes, os, struct
libc = ctypes.CDLL(None, use_errno=True)
def attempt(path, flags, limits, mode=0):
    fd = libc.syscall(437, -100, path.encode(), struct.pack('QQQ', flags, mode, limits), ctypes.c_size_t(24))
    print(os.strerror(ctypes.get_errno()) if fd < 0 else 'opened')
attempt('new', os.O_CREAT, 8, 0o644); attempt('../x', os.O_CREAT, 8); attempt('.', os.O_PATH | os.O_DIRECTORY, 8)
attempt('/.mcp.json', os.O_CREAT, 16); attempt('/proc/self/stat', 0, 2); attempt('new', 0, 1 << 20)";
    let expected = "opened\nInvalid cross-device link\nopened\nRead-only file system\nopened\nInvalid argument";
    as_each_user(|host| MODES.iter().for_each(|flags| assert_eq!(host.jail(flags).python(program).stdout(), expected)));
}

#[test]
fn a_directory_deeper_than_a_path_can_name() {
    let program = "import os
for _ in range(30): os.mkdir('d' * 200); os.chdir('d' * 200)
with open('a', 'w') as file: file.write('text'); os.fchmod(file.fileno(), 0o600)
os.rename('a', 'b'); os.symlink('b', 'c'); print(open('c').read())
try: open('a.env', 'w'); print('a.env')
except PermissionError: pass";
    as_each_user(|host| {
        for (flags, expected) in MODES.iter().zip(["text\na.env", "text"]) {
            assert_eq!(host.jail(flags).python(program).stdout(), expected);
            host.jail(&[]).sh("rm -r d*").stdout();
        }
    });
}
