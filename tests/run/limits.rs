//! R5: the machine is not exhausted. Every hog here also stops by itself.

use serde_json::json;

use crate::support::*;

const HOG: &str = "x = bytearray(200 << 20); print('done')";
const FORKS: &str = "import os, signal
made = 0
try:
    while made < 40:
        if os.fork() == 0: signal.pause()
        made += 1
except BlockingIOError: pass
print(made)";

#[test]
fn the_memory_limit_kills_a_hog_and_is_named() {
    with_cgroups(|host| {
        assert_eq!(host.jail(&["--memory", "400MiB", "--report", "../report"]).python(HOG).stdout(), "done");
        assert!(host.json("report")["peakMemoryBytes"].as_u64().unwrap() > 200 << 20);
        host.jail(&["--memory", "64MiB", "--report", "../report"])
            .python(HOG)
            .ends(137, &["memory limit of 64MiB", "--memory"]);
        let report = host.json("report");
        assert_eq!((&report["outcome"], &report["signal"]), (&json!("memory"), &json!(9)));
        assert!(report["enforced"]["limits"].as_str().unwrap().starts_with("cgroup"));
    });
}

#[test]
fn a_parent_that_outlives_its_hog_does_not_hide_the_limit() {
    with_cgroups(|host| {
        let ran =
            host.jail(&["--memory", "64MiB", "--report", "../report"]).sh(&format!("python3 -c \"{HOG}\"; exit 3"));
        ran.ends(3, &["memory limit"]);
        let report = host.json("report");
        assert_eq!((&report["outcome"], &report["exitCode"]), (&json!("memory"), &json!(3)));
        assert!(report["oomKills"].as_u64().unwrap() > 0);
    });
}

#[test]
fn filling_the_private_places_stops_at_the_memory_limit() {
    with_cgroups(|host| {
        let fill =
            "head -c 25M /dev/zero > /tmp/a && head -c 25M /dev/zero > /dev/shm/a && head -c 25M /dev/zero > ~/a";
        host.jail(&["--memory", "200MiB"]).sh(fill).stdout();
        host.jail(&["--memory", "64MiB"]).sh(fill).ends(137, &["memory limit"]);
    });
}

#[test]
fn the_task_limit_stops_a_fork_bomb() {
    with_cgroups(|host| {
        assert_eq!(host.jail(&["--tasks", "100"]).python(FORKS).stdout(), "40");
        assert_eq!(host.jail(&["--tasks", "10"]).python(FORKS).stdout(), "9");
    });
}

#[test]
fn the_cpu_limit_throttles() {
    with_cgroups(|host| {
        let throttled = |share| {
            let mut jail =
                host.jail(&["--cpu", share]).start("echo; i=0; while [ $i -lt 30000 ]; do i=$((i+1)); done; echo; cat");
            jail.line();
            jail.line();
            let stats =
                cgroups_of(&jail).into_iter().find_map(|dir| std::fs::read_to_string(dir.join("cpu.stat")).ok());
            assert_eq!(jail.finish().status, 0);
            !stats.unwrap().contains("nr_throttled 0\n")
        };
        assert_eq!((throttled("10%"), throttled("600%")), (true, false));
    });
}

#[test]
fn the_time_limit_asks_first_and_then_kills() {
    as_each_user(|host| {
        host.jail(&["--timeout", "1m"]).sh("sleep 0.1").stdout();
        let deaf = "trap '' TERM; i=0; while [ $i -lt 30000000 ]; do i=$((i+1)); done";
        host.jail(&["--timeout", "0.5", "--report", "../report"])
            .sh(deaf)
            .ends(124, &["time limit of 500ms", "--timeout"]);
        let report = host.json("report");
        assert_eq!(report["outcome"], "timeout");
        assert!(report["cpuSeconds"].as_f64().unwrap() > 0.0);
    });
    let polite = Host::new().jail(&["--timeout", "2s"]).sh("trap 'echo bye; exit 0' TERM; sleep 60 & wait");
    assert_eq!(polite.ends(124, &[]).out, "bye");
}

#[test]
fn the_time_limit_holds_while_the_supervisor_is_stopped() {
    let host = Host::new();
    let mut jail = host
        .jail(&["--timeout", "2s"])
        .start(&format!("echo; exec python3 -c 'import time; time.sleep(100)' {}", host.at("mark")));
    jail.line();
    jail.signal(rustix::process::Signal::STOP);
    eventually("only the supervisor is left", || processes_with(&host.at("mark")) == [jail.child.id()]);
    jail.signal(rustix::process::Signal::CONT);
    assert_eq!(jail.finish().status, 124);
}

#[test]
fn with_no_cgroup_only_the_defaults_fall_back() {
    if !have_root() {
        return;
    }
    let host = Host::ordinary();
    let limits = host
        .jail(&["--report", "../report"])
        .sh("awk '/data size|processes|address/ { print $(NF-1) }' /proc/self/limits");
    assert!(
        matches!(limits.stdout().lines().collect::<Vec<_>>()[..], [data, "513", "unlimited"] if data != "unlimited")
    );
    assert_eq!(host.json("report")["enforced"]["limits"], "rlimit");
    assert!(host.cli(&["doctor"]).ran().stdout().contains("fall back to rlimits"));
    for asked in [["--memory", "1G"], ["--cpu", "50%"], ["--tasks", "50"]] {
        host.jail(&asked).sh("touch ran").ends(125, &["needs a cgroup"]);
    }
    assert!(!host.has("work/ran"));
}
