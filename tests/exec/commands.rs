//! Each command has its own arguments, directory, variables, signals, time limit and exit status.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use rustix::process::Signal;

use crate::*;

/// Prints its own pid, and those of a child, of a child in another session, and of an orphan in its session.
const PROCESS_TREE: &str = "sleep 999 & child=$!
setsid sh -c 'echo $$ > /tmp/leader; exec sleep 999' &
until test -s /tmp/leader; do sleep 0.01; done
orphan=$(sleep 999 > /dev/null & echo $!)
echo $$ $child $(cat /tmp/leader) $orphan";

#[test]
fn the_exit_statuses_are_those_of_run() {
    as_each_user(|host| {
        let jail = start(host.file("work/text", ""), &[]);
        for (script, status) in [("true", 0), ("exit 3", 3), ("kill -TERM $$", 143), ("kill -KILL $$", 137)] {
            assert_eq!(jail.sh(script).ends(status, &[]).err, "");
        }
        jail.exec(&[]).run(&["no-such-program"]).ends(127, &["no-such-program"]);
        jail.exec(&[]).run(&["./text"]).ends(126, &["text"]);
        jail.assert_alive();
    });
}

#[test]
fn commands_that_overlap_get_their_own_output_and_status() {
    as_each_user(|host| {
        let jail = start(host, &[]);
        let mut commands: Vec<_> = (0..8)
            .map(|n| jail.exec(&[]).start(&format!("echo; read end; echo {n}; echo e{n} >&2; exit {n}")))
            .collect();
        for command in &mut commands {
            command.line();
        }
        for n in [3, 7, 0, 5, 1, 6, 2, 4] {
            let ran = commands[n].finish();
            assert_eq!((ran.status, ran.out, ran.err), (n as i32, n.to_string(), format!("e{n}")));
        }
    });
}

#[test]
fn arguments_arrive_byte_for_byte_up_to_a_megabyte() {
    as_each_user(|host| {
        let jail = start(host, &[]);
        let words: [&[u8]; 5] = [b"", b"a\nb", b"\xff\xfe", b"--help", b"--"];
        let ran = jail.exec(&[]).command(&["printf", "[%s]"]).args(words.map(OsStr::from_bytes)).ran();
        assert_eq!(ran.bytes, b"[][a\nb][\xff\xfe][--help][--]");

        let words: Vec<String> = (0..10).map(|digit| digit.to_string().repeat(100_000)).collect();
        let ran = jail.exec(&[]).command(&["printf", "%s"]).args(&words).ran();
        assert!(ran.stdout() == words.concat(), "{} bytes came back", ran.bytes.len());
    });
}

#[test]
fn a_command_starts_in_the_callers_directory_if_that_is_in_the_workspace() {
    as_each_user(|host| {
        let jail = start(host.dir("work/sub").dir("data"), &["--read", "../data"]);
        let pwd = |from: &str, flags: &[&str]| jail.exec(flags).command(&["pwd"]).current_dir(host.path(from)).ran();
        assert_eq!(pwd("work/sub", &[]).stdout(), host.at("work/sub"));
        assert_eq!(pwd("work/sub", &["--cwd", "/usr"]).stdout(), "/usr");
        assert_eq!(pwd("data", &[]).stdout(), host.at("work"));
        let missing = pwd("work", &["--cwd", "/no/such"]);
        assert!(missing.status != 0 && missing.out.is_empty() && missing.err.contains("/no/such"), "{missing:?}");
    });
}

#[test]
fn a_command_gets_the_jails_variables_and_those_it_asks_for() {
    as_each_user(|host| {
        let jail = start(host, &["--env", "A=jail"]);
        let show = |flags: &[&str]| jail.exec(flags).env("TOKEN", "decoy").sh("echo $A,$B,$TOKEN");
        assert_eq!(show(&["--env", "A=own", "--env", "B=b", "--env", "TOKEN"]).stdout(), "own,b,decoy");
        assert_eq!(show(&[]).stdout(), "jail,,");
    });
}

#[test]
fn a_signal_reaches_its_command_and_no_other() {
    as_each_user(|host| {
        let jail = start(host, &[]);
        let mut other = jail.cat();
        for (name, signal) in
            [("TERM", Signal::TERM), ("HUP", Signal::HUP), ("INT", Signal::INT), ("USR1", Signal::USR1)]
        {
            let mut command = jail.exec(&[]).start(&format!("trap 'echo bye; exit 3' {name}; sleep 99 & echo; wait"));
            command.line();
            command.signal(signal);
            assert_eq!(command.finish().ends(3, &[]).out, "bye");
            assert_echoes(&mut other);
        }
    });
}

#[test]
fn a_command_starts_with_its_own_callers_ignored_signals() {
    /// 32 and 33, which glibc keeps for itself and its `posix_spawn` leaves ignored.
    const LIBC_SIGNALS: u64 = 0b11 << 31;
    as_each_user(|host| {
        let jail = start(host, &[]);
        let masks = |prefix: &str| {
            let shown = host.sh(&format!("{prefix} grep -E '^Sig(Blk|Ign)' /proc/self/status"));
            let masks = shown.out.lines().map(|line| u64::from_str_radix(&line["SigBlk:\t".len()..], 16).unwrap());
            masks.map(|mask| mask & !LIBC_SIGNALS).collect::<Vec<_>>()
        };
        for trap in ["trap '' HUP 40", ":"] {
            let expected = masks(&format!("{trap};"));
            assert_eq!(expected.len(), 2);
            assert_eq!(masks(&format!("{trap}; jail exec {} --", jail.name)), expected);
        }
    });
}

#[test]
fn what_a_command_leaves_in_the_background_stays() {
    as_each_user(|host| {
        let jail = start(host, &[]);
        let mut command = jail.exec(&[]).start(PROCESS_TREE);
        let pids = command.line();
        eventually("the client ends, though its streams are held", || command.child.try_wait().unwrap().is_some());
        command.finish().ends(0, &[]);
        assert_eq!(pids.split(' ').map(|pid| jail.has_process(pid)).collect::<Vec<_>>(), [false, true, true, true]);
    });
}

#[test]
fn a_killed_client_takes_its_processes_and_no_others() {
    as_each_user(|host| {
        let jail = start(host, &[]);
        let mut other = jail.cat();
        let daemon = jail.sh("sleep 999 > /dev/null 2>&1 & echo $!");
        let mut command = jail.exec(&[]).start(&format!("trap '' TERM HUP; {PROCESS_TREE}; wait"));
        let pids = command.line();
        assert!(pids.split(' ').all(|pid| jail.has_process(pid)));
        command.signal(Signal::KILL);
        eventually("they are gone", || !pids.split(' ').any(|pid| jail.has_process(pid)));
        assert_echoes(&mut other);
        assert!(jail.has_process(daemon.stdout()));
    });
}

#[test]
fn the_time_limit_takes_a_commands_processes_and_no_others() {
    as_each_user(|host| {
        let jail = start(host, &[]);
        let mut other = jail.cat();
        jail.exec(&["--timeout", "1h"]).sh("sleep 0.1").stdout();
        let script = format!("trap '' TERM; rm -f /tmp/leader; {PROCESS_TREE}; wait");
        let pids = (TIME_LIMITS.iter())
            .map(|limit| {
                jail.exec(&["--timeout", limit]).sh(&script).ends(124, &["time limit", "--timeout"]).out.clone()
            })
            .find(|pids| !pids.is_empty())
            .expect("the command never ran");
        eventually("they are gone", || !pids.split(' ').any(|pid| jail.has_process(pid)));
        assert_echoes(&mut other);
    });
}

#[test]
fn a_detached_command_outlives_its_client_and_has_no_streams() {
    as_each_user(|host| {
        let jail = start(host, &[]);
        let script = "echo lost; until test -e go; do sleep 0.05; done
            readlink /proc/$$/fd/0 /proc/$$/fd/1 /proc/$$/fd/2 | cat > new; mv new streams";
        assert_eq!(jail.exec(&["--detach"]).sh(script).stdout(), "");
        host.file("work/go", "");
        eventually("it goes on", || host.has("work/streams"));
        assert_eq!(host.read("work/streams"), "/dev/null\n".repeat(3));
        jail.exec(&["--detach"]).run(&["false"]).ends(0, &[]);
        jail.exec(&["--detach"]).run(&["no-such-program"]).ends(127, &["no-such-program"]);
    });
}

/// The client's death ends the command's input, so the command may be gone before the supervisor knows why.
#[test]
fn a_killed_client_takes_the_background_of_a_command_that_ends_with_it() {
    as_each_user(|host| {
        let jail = start(host, &[]);
        for _ in 0..20 {
            let mut client = jail.exec(&[]).start("sleep 999 > /dev/null 2>&1 & echo $!; cat");
            let pid = client.line();
            assert!(jail.has_process(&pid));
            drop(client);
            eventually("the background goes", || !jail.has_process(&pid));
        }
    });
}

#[test]
fn what_is_left_in_the_background_can_go_on_writing() {
    as_each_user(|host| {
        let jail = start(host, &[]);
        let writer = "(read go < /tmp/go; head -c 1000000 /dev/zero && echo log >&2 && touch /tmp/written) &";
        assert_eq!(jail.sh(&format!("mkfifo /tmp/go; {writer} echo started")).stdout(), "started");
        jail.sh("echo > /tmp/go").stdout();
        eventually("it has written", || jail.sh("test -e /tmp/written").status == 0);
    });
}

#[test]
fn a_process_that_is_stopped_before_its_exec_holds_up_no_later_command() {
    as_each_user(|host| {
        let jail = start(host, &[]);
        let stopper = "import os, select, signal, sys
print(flush=True)
while not select.select([sys.stdin], [], [], 0)[0]:
    try: os.kill(-1, signal.SIGSTOP)
    except ProcessLookupError: pass";
        let mut stopper = Background::start(&mut jail.exec(&[]).command(&["python3", "-c", stopper]));
        stopper.line();
        for _ in 0..20 {
            jail.exec(&["--detach"]).run(&["true"]).stdout();
        }
        stopper.finish().stdout();
        jail.assert_alive();
    });
}

#[test]
fn a_command_gets_its_callers_umask_and_the_jails_limit_on_descriptors() {
    as_each_user(|host| {
        let jail = NamedJail::new(host);
        let script = format!(
            "(ulimit -Sn 500; jail start --name {0}); umask 027; jail exec {0} -- sh -c 'umask; ulimit -n'",
            jail.name
        );
        assert_eq!(host.sh(&script).stdout(), "0027\n500");
    });
}

#[test]
fn a_command_past_the_limit_is_refused_until_another_ends() {
    let host = Machine::new();
    let jail = start(&host, &[]);
    let script = format!("for _ in $(seq 399); do jail exec {} --detach -- sleep 600 || exit; done", jail.name);
    assert_eq!(host.sh(&script).status, 0);
    let last = jail.cat();
    let refused = jail.sh("echo ran");
    assert_eq!((refused.status, refused.out.as_str()), (125, ""));
    assert!(refused.err.contains("the jail runs 400 commands already"), "{}", refused.err);
    drop(last);
    eventually("there is room again", || jail.sh("true").status == 0);
}
