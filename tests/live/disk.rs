//! The disk limit. Every writer here also stops by itself.

use std::os::unix::process::CommandExt;

use crate::*;

const LIMITED: [&str; 4] = ["--disk", "8MiB", "--report", "../report"];
/// With and without the guard, whose threads make some of the jail's calls.
const MODES: [&str; 2] = ["", "--protect missing"];

/// Runs `script` as the host's user, in a workspace on a new filesystem that only it sees. `../outside`
/// is on the same one. It needs root.
fn on_small(host: &Machine, kind: &str, mebibytes: u32, script: &str) -> Finished {
    let mount = match kind {
        "tmpfs" => format!("mount -t tmpfs -o size={mebibytes}M none small"),
        _ => format!(
            "rm -f image; mkfs.ext4 -qm0 -O ^has_journal image {mebibytes}M >/dev/null; mount -o loop image small"
        ),
    };
    // Before Linux 6.3 a tmpfs cannot be idmapped, so root's jail runs as its owner.
    let (user, owner) = (host.uid(), host.uid().max((kind == "tmpfs").into()));
    let prepare = format!(
        "set -e; cd ..; mkdir -p small; {mount}; mkdir small/work; chown {owner}:{owner} small small/work; cd small/work
        exec setpriv --reuid {user} --regid {user} --clear-groups sh -c \"$0\""
    );
    let script = format!("REPORT='--report {}'; {script}", host.at("report"));
    host.command("unshare").uid(0).gid(0).args(["-m", "sh", "-c", &prepare, &script]).ran()
}

fn mebibytes_in(host: &Machine, dir: &str) -> u64 {
    host.sh(&format!("du -sm {dir} | cut -f1")).stdout().parse().unwrap()
}

#[test]
fn no_file_grows_past_it() {
    as_each_user(|host| {
        host.jail(&LIMITED).sh("head -c 2M /dev/zero > small").stdout();
        assert_eq!(host.json("report")["outcome"], "exited");
        let ran = host.jail(&LIMITED).sh("head -c 20M /dev/zero > large");
        assert!(ran.status != 0 && ran.err.contains("disk limit of 8MiB"), "{ran:?}");
        assert_eq!(
            (host.path("work/large").metadata().unwrap().len(), &host.json("report")["outcome"]),
            (8 << 20, &"disk".into())
        );
    });
}

#[test]
fn a_last_small_step_to_it_is_reported() {
    as_each_user(|host| {
        let creep = "head -c 8000K /dev/zero > file; sleep 0.5; head -c 1M /dev/zero >> file; true";
        let ran = host.jail(&LIMITED).sh(creep);
        assert!(ran.err.contains("disk limit of 8MiB") && host.json("report")["outcome"] == "disk", "{ran:?}");
    });
}

#[test]
fn many_files_end_the_jail() {
    as_each_user(|host| {
        for add in ["head -c 1M /dev/zero > new-$i", "fallocate --posix -l 1M new-$i", "head -c 1M /dev/zero >> old-$i"]
        {
            host.sh("rm -f new-*; for i in $(seq 200); do : > old-$i; done; sleep 0.1").stdout();
            host.jail(&LIMITED)
                .sh(&format!("for i in $(seq 200); do {add}; sleep 0.05; done"))
                .ends(137, &["disk limit"]);
            assert_eq!(host.json("report")["outcome"], "disk");
        }
    });
}

#[test]
fn space_cannot_be_reserved_past_it() {
    as_each_user(|host| {
        let reserve = "touch file && fallocate --keep-size -l 20M file";
        host.sh(&format!("{reserve} && rm file")).stdout();
        assert_ne!(host.jail(&LIMITED).sh(reserve).status, 0);
        assert_eq!(host.sh("stat -c %b file").stdout(), "0");
        host.jail(&LIMITED).sh("fallocate --posix -l 1M file && fallocate --punch-hole -l 64K file").stdout();
    });
}

#[test]
fn output_to_a_file_counts_whether_or_not_it_is_relayed() {
    as_each_user(|host| {
        for (size, mode, status) in [(2, 0o666, "exited"), (2, 0, "exited"), (20, 0o666, "disk"), (20, 0, "disk")] {
            // The jail could not reopen a file of mode 0.
            let open = format!("rm -f ../log; exec >../log; chmod {mode:o} ../log");
            host.sh(&format!("{open}; jail run {} -- head -c {size}M /dev/zero", LIMITED.join(" ")));
            assert_eq!(host.path("log").metadata().unwrap().len(), size.min(8) << 20);
            assert_eq!(host.json("report")["outcome"], status);
        }
    });
}

#[test]
fn what_others_write_does_not_count() {
    as_each_user(|host| {
        after(
            host,
            &LIMITED,
            "head -c 20M /dev/zero > ../outside; head -c 20M /dev/zero > inside",
            "echo x > own; sleep 0.5",
        )
        .stdout();
        assert_eq!(host.json("report")["outcome"], "exited");
    });
}

#[test]
#[ignore = "needs root"]
fn the_default_is_half_of_the_free_space() {
    require_root();
    as_each_user(|host| {
        let fill = "for i in $(seq 9); do head -c 10M /dev/zero; sleep 0.05; done";
        for (kind, script) in [
            ("tmpfs", format!("jail run $REPORT -- sh -c '{fill} > file'")),
            ("ext4", format!("jail run $REPORT -- sh -c '{fill} > file'")),
            // The stream lies outside the workspace.
            ("ext4", format!("jail run $REPORT -- sh -c '{fill}' > ../outside")),
        ] {
            let control = "jail run -- sh -c 'head -c 30M /dev/zero > file; head -c 60M /dev/zero | cat >/dev/null'";
            let ran = on_small(host, kind, 100, &format!("{control} 2>&1 && rm file && {script}"));
            assert!(ran.out.is_empty() && ran.err.contains("the disk limit of"), "{ran:?}");
            assert_eq!(ran.err.contains("limit of 50MiB"), kind == "tmpfs");
            assert_eq!(host.json("report")["outcome"], "disk");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn the_default_caps_neither_size_nor_offset() {
    require_root();
    as_each_user(|host| {
        let insert = "import sqlite3, sys
with sqlite3.connect('db') as db:
    db.execute('create table if not exists t (b)')
    db.execute('insert into t values (zeroblob(?))', [int(sys.argv[1])])
print(*db.execute('select count(*) from t').fetchone())";
        host.file("insert.py", insert);
        let (insert, sparse) =
            (host.at("insert.py"), "truncate -s 1T sparse && echo end >> sparse && stat -c %s sparse");
        let script = format!(
            "cp {insert} . && python3 insert.py 110000000 && chown -R --reference=. . &&
            jail run $REPORT -- sh -c 'python3 insert.py 9000 && {sparse}' && ! jail run --disk 80M -- python3 insert.py 9000"
        );
        assert_eq!(on_small(host, "tmpfs", 268, &script).stdout(), format!("1\n2\n{}", (1u64 << 40) + 4));
        assert_eq!(host.json("report")["outcome"], "exited");
    });
}

#[test]
fn a_file_size_limit_of_the_commands_own_is_not_ours() {
    let host = Machine::new();
    let ran = host.jail(&["--report", "../report"]).sh("ulimit -f 1; exec head -c 1M /dev/zero > file");
    assert_eq!((ran.status, &*ran.err), (128 + libc::SIGXFSZ, ""));
    assert_eq!(host.json("report")["outcome"], "signaled");
}

/// The jail writes a little, sleeps while the host does `fill`, and then does `afterwards`.
fn outlives(host: &Machine, kind: &str, flags: &str, fill: &str, afterwards: &str) {
    let script = format!(
        "mkfifo ../ready; {{ read ready < ../ready; {fill}; sleep 0.3; echo; }} |
        jail run $REPORT {flags} -- sh -c 'echo x > own; echo; read go; {afterwards}; echo y > own' > ../ready && cat own"
    );
    assert_eq!(on_small(host, kind, 100, &script).stdout(), "y", "{kind} {flags} {fill}");
    assert_eq!(host.json("report")["outcome"], "exited");
}

#[test]
#[ignore = "needs root"]
fn the_host_may_take_most_of_the_free_space() {
    require_root();
    as_each_user(|host| {
        let fill = "head -c 40M /dev/zero > inside; fallocate -l 30M reserved; head -c 10M /dev/zero > ../outside";
        for kind in ["tmpfs", "ext4"] {
            outlives(host, kind, "--protect missing", fill, "sleep 0.1");
        }
    });
}

#[test]
#[ignore = "slow, needs root: it starts 32 jails on new filesystems"]
fn what_the_host_took_does_not_make_the_jails_overwriting_count() {
    require_root();
    as_each_user(|host| {
        let overwrite =
            "for i in $(seq 60); do dd if=/dev/zero of=own bs=1M count=1 conv=notrunc,fsync status=none; done";
        for kind in ["tmpfs", "ext4"] {
            for flags in MODES.iter().flat_map(|mode| [mode.to_string(), format!("{mode} --disk 8M")]) {
                for file in ["inside", "../outside"] {
                    outlives(host, kind, &flags, &format!("head -c 80M /dev/zero > {file}"), overwrite);
                }
            }
        }
    });
}

#[test]
fn a_fast_writer_is_stopped_within_64_mebibytes() {
    as_each_user(|host| {
        for mode in MODES {
            let fill = "for i in $(seq 30); do head -c 19M /dev/zero > $i; done";
            host.sh(&format!("rm -f ./*; jail run --disk 20M {mode} -- sh -c '{fill}'")).ends(137, &["disk limit"]);
            let written = mebibytes_in(host, ".");
            assert!((20..=84).contains(&written), "{written} MiB");
        }
    });
}

#[test]
fn what_the_jail_removes_again_does_not_count() {
    as_each_user(|host| {
        for mode in MODES {
            let churn = "for i in $(seq 20); do head -c 3M /dev/zero > a; sleep 0.01; mv a b; : > b; rm b; done";
            host.sh(&format!("jail run --disk 8M {mode} -- sh -c '{churn}'")).ends(0, &[]);
        }
    });
}

#[test]
fn a_writer_that_has_no_counter_or_no_name_is_stopped_too() {
    let add = "import ctypes, os, signal, time
def add(i):
    file = open(f'new-{i}', 'wb', 0)
    file.write(bytes(1 << 20))
    time.sleep(0.03)
    return file
";
    as_each_user(|host| {
        for program in [
            "ctypes.CDLL(None).prctl(4, 0)\nfor i in range(200): add(i)",
            "signal.signal(signal.SIGCHLD, signal.SIG_IGN)
for i in range(200):
    if os.fork() == 0: add(i); time.sleep(0.1); os._exit(0)
    time.sleep(0.15)",
            "held = [(add(i), os.remove(f'new-{i}')) for i in range(200)]",
        ] {
            host.sh("rm -f new-*").stdout();
            host.jail(&["--disk", "4MiB"]).python(&format!("{add}{program}")).ends(137, &["disk limit"]);
        }
    });
}

#[test]
fn it_holds_while_the_supervisor_is_suspended() {
    let host = Machine::new();
    // The jail is stopped with its supervisor, and a timer wakes it.
    let program = "import ctypes, signal, time
libc, timer = ctypes.CDLL(None), ctypes.c_void_p()
libc.timer_create(1, (ctypes.c_int * 16)(0, 0, signal.SIGCONT), ctypes.byref(timer))
libc.timer_settime(timer, 0, (ctypes.c_long * 4)(0, 10**8, 0, 10**8), None)
print(flush=True)
input()
for i in range(200): open(f'new-{i}', 'wb').write(bytes(1 << 20)); time.sleep(0.02)
time.sleep(100)";
    host.file("work/writer.py", program);
    let writer = format!("exec python3 writer.py {} < go", host.at("mark"));
    host.sh("mkfifo go").stdout();
    let mut jail = Background::start(host.jail(&LIMITED).command(&["sh", "-c", &writer]).process_group(0));
    let mut go = std::fs::File::options().write(true).open(host.path("work/go")).unwrap();
    jail.line();
    jail.signal(rustix::process::Signal::TSTP);
    let status = format!("/proc/{}/status", jail.child.id());
    eventually("it is stopped", || std::fs::read_to_string(&status).unwrap().contains("State:\tT"));
    std::io::Write::write_all(&mut go, b"\n").unwrap();
    eventually("the writer is gone", || processes_with(&format!("writer.py\0{}", host.at("mark"))).is_empty());
    jail.signal(rustix::process::Signal::CONT);
    jail.finish().ends(137, &["disk limit"]);
}

/// The order of two events shows it: the answer comes while the scan still has a directory open.
#[test]
#[ignore = "slow: it makes 500,000 files"]
fn a_scan_of_many_files_holds_up_neither_streams_nor_signals() {
    let shared = Machine::new();
    for dir in 0..500 {
        shared.dir(format!("work/many/{dir}"));
        for file in 0..1000 {
            std::fs::File::create(shared.path(format!("work/many/{dir}/{file}"))).unwrap();
        }
    }
    as_each_user(|host| {
        let program = "import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
open('file', 'wb').write(bytes(6 << 20))
while input() == 'stream':
    print('stream', flush=True)
    signal.sigwait([signal.SIGUSR1])
    print('signal', flush=True)
for i in range(30): open(str(i), 'wb').write(bytes(7 << 20))";
        let jail = host.jail(&["--disk", "8MiB", "--write", &shared.at("work/many")]);
        let mut jail = Background::start(&mut jail.command(&["python3", "-c", program]));
        let open = format!("/proc/{}/fd", jail.child.id());
        let is_scanning = || {
            let mut files = std::fs::read_dir(&open).unwrap().flatten().filter_map(|fd| fd.path().read_link().ok());
            files.any(|file| file.parent() == Some(&shared.path("work/many")))
        };
        eventually("the jail answers during a scan", || {
            let was_scanning = is_scanning();
            jail.say("stream");
            assert_eq!(jail.line(), "stream");
            jail.signal(rustix::process::Signal::USR1);
            assert_eq!(jail.line(), "signal");
            was_scanning && is_scanning()
        });
        jail.say("fill");
        jail.finish().ends(137, &["disk limit"]);
        assert!(mebibytes_in(host, ".") <= 8 + 64);
    });
}
