//! How a jail starts, is listed and ends.

use std::fs;

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde_json::json;

use crate::*;

/// Starts a process that belongs to no client, and returns a word of its command line.
/// `on_term` is its trap for SIGTERM.
fn start_daemon(jail: &NamedJail, on_term: &str) -> String {
    let mark = jail.host.at("mark");
    let script = format!("trap '{on_term}' TERM; touch /tmp/ready; while :; do sleep 999 & wait; done");
    jail.exec(&["--detach"]).run(&["sh", "-c", &script, &mark]).stdout();
    eventually("its trap is set", || jail.sh("test -e /tmp/ready").status == 0);
    assert!(!processes_with(&mark).is_empty());
    mark
}

/// The supervisor and its children, of which the init is one.
fn own_processes(jail: &NamedJail) -> Vec<u32> {
    let supervisor = jail.supervisor();
    let children = children(supervisor);
    assert!(!children.is_empty());
    [vec![supervisor], children].concat()
}

/// A zombie does not count: whoever adopted the supervisor may be slow to reap it.
fn is_running(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|status| !status.contains("\nState:\tZ"))
}

#[test]
fn a_start_that_fails_says_why_and_leaves_the_name_free() {
    as_each_user(|host| {
        let jail = NamedJail::new(host);
        jail.try_start(&["--read", "/no/such"]).ends(125, &["/no/such"]);
        assert!(jail.listing().is_none());
        jail.try_start(&[]).stdout();
        jail.sh("touch /tmp/first").stdout();
        jail.try_start(&[]).ends(125, &["is running already"]);
        jail.sh("test -e /tmp/first").stdout();
    });
}

#[test]
fn the_supervisor_keeps_none_of_the_callers_descriptors() {
    as_each_user(|host| {
        let jail = NamedJail::new(host);
        // The pipe is held by no one else once a write to it fails, or a read from it ends.
        let script = format!("yes | jail start --name {} 2>&1 7>&1 8<&0 | cat", jail.name);
        let mut caller = Background::start(host.command("sh").args(["-c", &script]));
        eventually("both pipes are closed", || caller.child.try_wait().unwrap().is_some());
        assert_eq!(caller.finish().stdout(), "");
        jail.assert_alive();
    });
}

#[test]
fn an_unknown_name_is_an_error() {
    as_each_user(|host| {
        let jail = NamedJail::new(host);
        jail.sh("touch ran").ends(125, &["no jail named"]);
        jail.end("stop").ends(1, &["no jail named"]);
        jail.end("kill").ends(1, &["no jail named"]);
        assert!(!host.has("work/ran"));
    });
}

#[test]
fn a_jail_of_run_takes_no_other_command() {
    as_each_user(|host| {
        let jail = NamedJail::new(host);
        let mut cat = host.jail(&["--name", &jail.name]).start("cat");
        assert_echoes(&mut cat);
        jail.sh("touch ran").ends(125, &["jail start"]);
        assert!(!host.has("work/ran"));
        assert_echoes(&mut cat);
    });
}

#[test]
fn ps_shows_the_commands_the_age_and_the_memory() {
    as_each_user(|host| {
        let jail = start(host, &[]);
        let listing = jail.full_listing();
        assert_eq!((&listing["uid"], &listing["workspace"]), (&json!(host.uid()), &json!(host.at("work"))));
        assert!(listing["started"].is_string() && listing["command"].is_array(), "{listing}");
        assert_eq!(listing["commands"], json!([]));
        let age = |listing: &Value| listing["ageSeconds"].as_f64().unwrap();
        eventually("it gets older", || age(&jail.full_listing()) > age(&listing));

        let memory = |listing: &Value| listing["memoryBytes"].as_u64().unwrap();
        assert!(memory(&listing) < 50 << 20, "{listing}");
        let words = ["python3", "-c", "held = b'x' * (50 << 20); print(flush=True); open(0).read()"];
        let mut hog = Background::start(&mut jail.exec(&[]).command(&words));
        hog.line();
        eventually("its memory counts", || memory(&jail.full_listing()) >= 50 << 20);
        let mut cat = jail.cat();
        let commands = jail.full_listing()["commands"].as_array().unwrap().clone();
        assert!(commands.len() == 2 && commands.contains(&json!(words)) && commands.contains(&json!(["cat"])));
        assert!(host.cli(&["ps"]).ran().stdout().contains(&jail.name));

        hog.finish().stdout();
        eventually("one is left", || jail.full_listing()["commands"] == json!([["cat"]]));
        cat.finish().stdout();
    });
}

#[test]
fn stop_sends_sigterm_to_every_process_and_frees_the_name() {
    as_each_user(|host| {
        let jail = start(host, &[]);
        let mark = start_daemon(&jail, "echo > asked; exit");
        let mut command = jail.exec(&[]).start("echo; exec sleep 999");
        command.line();
        jail.end("stop").stdout();
        assert!(host.has("work/asked") && processes_with(&mark).is_empty());
        jail.try_start(&[]).stdout();
        jail.sh("cat /tmp/ready").fails(ENOENT);
        command.finish().ends(143, &[]);
    });
}

#[test]
fn stop_kills_what_ignores_sigterm() {
    as_each_user(|host| {
        let jail = start(host, &[]);
        let mark = start_daemon(&jail, "");
        let mut command = jail.exec(&[]).start("trap '' TERM; echo; exec sleep 999");
        command.line();
        jail.end("stop").stdout();
        assert!(processes_with(&mark).is_empty() && jail.listing().is_none());
        command.finish().ends(137, &[]);
    });
}

#[test]
fn kill_sends_no_sigterm_first() {
    as_each_user(|host| {
        let jail = start(host, &[]);
        let mark = start_daemon(&jail, "echo > asked; exit");
        let mut command = jail.exec(&[]).start("echo; exec sleep 999");
        command.line();
        let own = own_processes(&jail);
        jail.end("kill").stdout();
        assert!(!host.has("work/asked") && processes_with(&mark).is_empty());
        command.finish().ends(137, &[]);
        eventually("the supervisor is gone", || !own.iter().copied().any(is_running));
    });
}

#[test]
fn sigkill_of_the_supervisor_takes_everything() {
    as_each_user(|host| {
        let jail = start(host, &[]);
        let mark = start_daemon(&jail, "");
        let mut cat = jail.cat();
        let own = own_processes(&jail);
        let supervisor = pidfd_open(Pid::from_raw(own[0] as i32).unwrap(), PidfdFlags::empty()).unwrap();
        // The pid was still the supervisor's when it was opened.
        assert_eq!(jail.supervisor(), own[0]);
        pidfd_send_signal(supervisor, Signal::KILL).unwrap();
        eventually("all is gone", || processes_with(&mark).is_empty() && !own.iter().copied().any(is_running));
        eventually("the client ends", || cat.child.try_wait().unwrap().is_some());
        assert_ne!(cat.finish().status, 0);
        jail.try_start(&[]).stdout();
    });
}

#[test]
fn idle_ends_a_jail_but_not_while_a_command_runs() {
    as_each_user(|host| {
        let without_idle = start(host, &[]);
        let start_busy = |limit: &'static str| {
            let jail = start(host, &["--idle", limit]);
            let mut command = jail.exec(&[]).start("touch running; exec cat");

            eventually("it runs, or came too late", || {
                host.has("work/running") || command.child.try_wait().unwrap().is_some()
            });
            host.has("work/running").then_some((jail, command, limit))
        };
        let (busy, mut cat, limit) = TIME_LIMITS.into_iter().find_map(start_busy).expect("no command ran");

        // These start later, so once they have gone the others are past the same limit.
        for _ in 0..2 {
            let unused = start(host, &["--idle", limit]);
            eventually("an unused jail ends", || unused.listing().is_none());
        }
        assert_echoes(&mut cat);
        cat.finish().stdout();
        eventually("it ends after its last command", || busy.listing().is_none());
        without_idle.assert_alive();
    });
}

#[test]
#[ignore = "slow, needs root: it runs 10,000 commands, and reads the init's /proc"]
fn ten_thousand_commands_leave_the_descriptors_and_the_memory_as_they_were() {
    require_root();
    let descriptors = |pid: u32| fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
    let anonymous_kib = |pid: u32| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<u64>().unwrap()
    };
    as_each_user(|host| {
        let jail = start(host, &[]);
        let run_50_at_a_time = |total: u32| {
            std::thread::scope(|scope| {
                for _ in 0..50 {
                    scope.spawn(|| {
                        for _ in 0..total / 50 {
                            assert_eq!(jail.exec(&[]).run(&["echo", "ran"]).stdout(), "ran");
                        }
                    });
                }
            });
            eventually("no command is left", || jail.full_listing()["commands"] == json!([]));
        };
        run_50_at_a_time(1000);
        let before: Vec<_> =
            own_processes(&jail).into_iter().map(|pid| (pid, descriptors(pid), anonymous_kib(pid))).collect();
        run_50_at_a_time(10_000);
        for (pid, descriptors_before, kib_before) in before {
            // The first count may include the connection of a `jail ps` that was just ending.
            eventually("the descriptors are closed", || descriptors(pid) <= descriptors_before);
            let kib = anonymous_kib(pid);
            assert!(kib <= kib_before + 1024, "process {pid} grew from {kib_before} to {kib} KiB");
        }
    });
}
