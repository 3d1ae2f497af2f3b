//! However a jail ends, nothing of it stays.

use std::process::Stdio;
use std::time::Duration;

use rustix::process::Signal;

use crate::support::*;

#[test]
fn three_hundred_kills_during_the_start_leave_no_orphan() {
    as_each_user(|host| {
        let mark = host.at("mark");
        for attempt in 0..300 {
            let mut command = host.jail(&[]).command(&["sh", "-c", "sh -c 'sleep 100; :' $0 & wait", &mark]);
            let mut jail = command.stdout(Stdio::null()).spawn().unwrap();
            std::thread::sleep(Duration::from_micros(attempt * 50));
            jail.kill().unwrap();
            jail.wait().unwrap();
        }
        // The init has the supervisor's command line, so this finds it too.
        eventually("no process is left", || processes_with(&mark).is_empty());
    });
}

#[test]
#[ignore = "needs a cgroup"]
fn the_next_start_removes_the_cgroups_that_sigkill_left() {
    with_cgroups(|host| {
        let mut jail = host.jail(&[]).start("echo; sleep 100");
        jail.line();
        let dirs = cgroups_of(&jail);
        assert!(!dirs.is_empty() && dirs.iter().all(|dir| dir.exists()));
        jail.signal(Signal::KILL);
        jail.finish();
        eventually("they are gone", || host.jail(&[]).sh("true").status == 0 && !dirs.iter().any(|dir| dir.exists()));
    });
}

#[test]
fn two_hundred_jails_share_one_workspace() {
    as_each_user(|host| {
        host.repository("work");
        let start = |number| {
            host.jail(&[]).start(&format!("echo {number} > out-{number}; echo; read line; : {}", host.at("mark")))
        };
        let mut jails: Vec<Background> = (0..200).map(start).collect();
        jails.iter_mut().for_each(|jail| drop(jail.line()));
        let dirs: Vec<_> = jails.iter().step_by(20).flat_map(cgroups_of).collect();
        jails.iter_mut().for_each(|jail| drop(jail.child.stdin.take()));
        jails.iter_mut().for_each(|jail| assert_eq!(jail.finish().ends(0, &[]).err, ""));
        assert_eq!(
            host.sh("git status --porcelain --ignored | wc -l; cat out-* | sort -u | wc -l").stdout(),
            "200\n200"
        );
        assert!(processes_with(&host.at("mark")).is_empty() && !dirs.iter().any(|dir| dir.exists()));
    });
}
