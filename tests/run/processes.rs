//! Exit statuses, signals, and what the command can see of other processes.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

#[test]
fn a_signal_and_an_exit_code_share_a_status_and_differ_in_the_report() {
    as_each_user(|host| {
        for (script, outcome, code, signal) in
            [("kill -9 $$", "signaled", json!(null), json!(9)), ("exit 137", "exited", json!(137), json!(null))]
        {
            assert_eq!(host.jail(&["--report", "../report"]).sh(script).ends(137, &[]).err, "");
            let report = host.json("report");
            assert_eq!((&report["outcome"], &report["exitCode"], &report["signal"]), (&json!(outcome), &code, &signal));
            assert_eq!(report["enforced"]["guard"], "names");
        }
    });
}

#[test]
fn the_report_names_the_namespaces_that_proc_shows() {
    let kinds = ["cgroup", "ipc", "mnt", "net", "pid", "time", "user", "uts"];
    let show = format!("cd /proc/self/ns && readlink {}", kinds.join(" "));
    as_each_user(|host| {
        host.file("host-network.toml", "network.mode = 'host'");
        let outside = host.sh(&show);
        for (flags, own_network) in [(&[][..], true), (&["--profile", "../host-network.toml"], false)] {
            let inside = host.jail(&[flags, &["--report", "../report"]].concat()).sh(&show);
            let new: BTreeSet<String> = (inside.stdout().lines())
                .filter(|link| !outside.stdout().contains(link))
                .map(|link| link.split(':').next().unwrap().replace("mnt", "mount"))
                .collect();
            let reported: BTreeSet<String> =
                serde_json::from_value(host.json("report")["enforced"]["namespaces"].take()).unwrap();
            assert_eq!(reported, new);
            assert_eq!((new.contains("user"), new.contains("net")), (true, own_network));
        }
    });
}

#[test]
fn the_report_names_seccomp_as_proc_does() {
    // The mode alone would not do: the tests may be under a filter themselves.
    let show = "awk '/^Seccomp_filters:/ { print $2 }' /proc/self/status";
    let filters = |ran: Finished| ran.stdout().parse::<u32>().unwrap();
    as_each_user(|host| {
        for profile in ["", "network.mode = 'host'", "files.live = false", "nesting = true"] {
            let inside =
                host.file("p.toml", profile).jail(&["--profile", "../p.toml", "--report", "../report"]).sh(show);
            let filtered = filters(inside) > filters(host.sh(show));
            assert_eq!(host.json("report")["enforced"]["seccomp"], filtered, "{profile}");
            assert!(filtered, "{profile}");
        }
    });
}

#[test]
fn a_handler_gets_to_run() {
    as_each_user(|host| {
        for (name, signal) in
            [("TERM", Signal::TERM), ("HUP", Signal::HUP), ("INT", Signal::INT), ("USR1", Signal::USR1)]
        {
            let mut jail = host.jail(&[]).start(&format!("trap 'echo bye; exit 3' {name}; sleep 99 & echo; wait"));
            jail.line();
            jail.signal(signal);
            assert_eq!(jail.finish().ends(3, &[]).out, "bye");
        }
    });
}

#[test]
fn the_command_starts_with_the_callers_ignored_signals_and_processors() {
    let host = Machine::new();
    let show = "grep -E '^Sig(Blk|Ign)|Cpus_allowed' /proc/self/status";
    assert_eq!(
        host.sh(&format!("trap '' HUP; jail run -- {show}")).stdout(),
        host.sh(&format!("trap '' HUP; {show}")).stdout()
    );
}

#[test]
fn a_daemon_goes_when_the_command_ends() {
    as_each_user(|host| {
        let mark = host.at("mark");
        let script =
            format!("jail run -- sh -c 'setsid python3 -c \"import time; time.sleep(999)\" {mark} & echo done' | cat");
        assert_eq!(host.sh(&script).stdout(), "done");
        assert_eq!(processes_with(&mark), [0; 0]);
    });
}

#[test]
fn the_init_reaps_orphans() {
    let script =
        "pid=$(sh -c 'true & echo $!'); for i in $(seq 600); do test -e /proc/$pid || exit 0; sleep 0.1; done; exit 1";
    Machine::new().jail(&[]).sh(script).stdout();
}

#[test]
fn arguments_arrive_byte_for_byte() {
    let words: [&[u8]; 5] = [b"", b"a\nb", b"\xff\xfe", b"--help", b"--"];
    let host = Machine::new();
    let ran = host.jail(&[]).command(&["printf", "[%s]"]).args(words.map(OsStr::from_bytes)).ran();
    assert_eq!(ran.bytes, b"[][a\nb][\xff\xfe][--help][--]");
}

#[test]
fn no_process_gives_away_the_callers_secrets() {
    let search = "import glob, os
seen = b''
for process in {'/proc/1', *glob.glob('/proc/[0-9]*')}:
    for name in ['environ', 'cmdline', 'root' + os.environ['HOME'] + '/notes', 'cwd/../home/notes', *(f'fd/{n}/notes' for n in range(20))]:
        try: seen += open(f'{process}/{name}', 'rb').read()
        except OSError: pass
for name in ['mem', 'exe', 'maps']:
    try: open('/proc/1/' + name); print(name)
    except OSError: pass
print(b'de' + b'coy' in seen)";
    as_each_user(|host| {
        host.file("home/notes", "decoy").file("work/search.py", search);
        assert_eq!(host.sh("TOKEN=decoy jail run --env TOKEN -- python3 search.py").stdout(), "True");
        assert_eq!(host.sh("TOKEN=decoy jail run --env A=decoy --env A=b -- python3 search.py 7< ~").stdout(), "False");
    });
}

#[test]
fn only_the_three_streams_are_open() {
    as_each_user(|host| {
        host.file("home/notes", "decoy");
        assert_eq!(host.sh("cat /proc/self/fd/7/notes 7< ~").stdout(), "decoy");
        // 3 is the listing's own.
        assert_eq!(host.sh("jail run -- ls /proc/self/fd 7< ~").stdout(), "0\n1\n2\n3");
    });
}

#[test]
fn the_hosts_processes_cannot_be_signalled() {
    as_each_user(|host| {
        let mut decoy = Background::start(&mut host.command("cat"));
        let probe = format!("kill -0 {}", decoy.child.id());
        host.sh(&probe).stdout();
        host.jail(&[]).sh(&probe).fails("No such process");
        assert_eq!(host.jail(&[]).sh("kill -STOP 1; kill -9 1; kill -ALRM 1; sleep 0.1; echo alive").stdout(), "alive");
        assert_eq!(decoy.finish().status, 0);
    });
}

#[test]
fn ps_lists_a_jail_and_kill_ends_it() {
    as_each_user(|host| {
        let name = host.path("").file_name().unwrap().to_str().unwrap().to_owned();
        let listed = || {
            host.cli(&["ps", "--json"])
                .ran()
                .json()
                .as_array()
                .unwrap()
                .iter()
                .find(|jail| jail["name"] == name)
                .cloned()
        };
        for stopped in [false, true] {
            let mut jail = host.jail(&["--name", &name]).start("trap '' TERM; echo; sleep 99");
            jail.line();
            let listing = listed().unwrap();
            assert_eq!((&listing["pid"], &listing["workspace"]), (&json!(jail.child.id()), &json!(host.at("work"))));
            assert!(host.cli(&["ps"]).ran().stdout().contains("sleep 99"));
            host.jail(&["--name", &name]).sh("touch ran").ends(125, &["running already"]);
            if stopped {
                jail.signal(Signal::STOP);
            }
            host.cli(&["kill", &name]).ran().stdout();
            assert_eq!(jail.finish().status, 137);
        }
        assert!(listed().is_none() && !host.has("work/ran"));
        host.cli(&["kill", &name]).ran().ends(1, &["no jail named"]);
    });
}
