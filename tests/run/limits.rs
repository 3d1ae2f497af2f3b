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
#[ignore = "needs a cgroup"]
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
        assert_eq!(report["enforced"]["sampled"], json!(["disk"]));
    });
}

#[test]
#[ignore = "needs a cgroup"]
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
#[ignore = "needs a cgroup"]
fn filling_the_private_places_stops_at_the_memory_limit() {
    with_cgroups(|host| {
        let fill =
            "head -c 25M /dev/zero > /tmp/a && head -c 25M /dev/zero > /dev/shm/a && head -c 25M /dev/zero > ~/a";
        host.jail(&["--memory", "200MiB"]).sh(fill).stdout();
        host.jail(&["--memory", "64MiB"]).sh(fill).ends(137, &["memory limit"]);
    });
}

#[test]
#[ignore = "needs a cgroup"]
fn the_task_limit_stops_a_fork_bomb() {
    with_cgroups(|host| {
        assert_eq!(host.jail(&["--tasks", "100"]).python(FORKS).stdout(), "40");
        assert_eq!(host.jail(&["--tasks", "10"]).python(FORKS).stdout(), "9");
    });
}

#[test]
#[ignore = "needs a cgroup"]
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
    let polite = Machine::new().jail(&["--timeout", "2s"]).sh("trap 'echo bye; exit 0' TERM; sleep 60 & wait");
    assert_eq!(polite.ends(124, &[]).out, "bye");
}

#[test]
fn the_time_limit_holds_while_the_supervisor_is_stopped() {
    let host = Machine::new();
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
#[ignore = "needs root"]
fn with_no_cgroup_only_the_defaults_fall_back() {
    require_root();
    let host = Machine::ordinary();
    let limits = host
        .jail(&["--report", "../report"])
        .sh("awk '/data size|processes|address/ { print $(NF-1) }' /proc/self/limits");
    assert_eq!(limits.stdout(), "unlimited\n514\nunlimited");
    let enforced = &host.json("report")["enforced"];
    assert_eq!(enforced["limits"], "rlimit");
    assert_eq!((&enforced["sampled"], &enforced["notHeld"]), (&json!(["memory", "disk"]), &json!(["cpu"])));
    let doctor = host.cli(&["doctor"]).ran();
    assert!(doctor.stdout().contains("the CPU limit is not held, memory is held by sampling"), "{doctor:?}");
    for asked in [["--memory", "1G"], ["--cpu", "50%"], ["--tasks", "50"]] {
        host.jail(&asked).sh("touch ran").ends(125, &["needs a cgroup"]);
    }
    assert!(!host.has("work/ran"));
}

#[test]
fn a_sanitized_program_runs() {
    as_each_user(|host| {
        host.file(
            "work/a.c",
            "#include <stdlib.h>\nint main(int n, char **v) { char *p = calloc(2, 1); return p[n] = 0; }",
        );
        // The leak check needs ptrace.
        let script =
            "cc -fsanitize=address a.c && export ASAN_OPTIONS=detect_leaks=0 && ./a.out && echo ran && ./a.out x";
        assert_eq!(host.jail(&[]).sh(script).ends(1, &["heap-buffer-overflow"]).out, "ran");
    });
}

/// Runs `program` with no cgroup, under the lowest of the default memory limits.
fn sampled(host: &Machine, flags: &[&str], program: &str) -> Finished {
    let prelude = "import mmap, os, subprocess, sys, time
limit = int(sys.argv[1])
def take(part): return b'x' * int(limit * part)
def in_children(count, work):
    for _ in range(count):
        if os.fork() == 0: held = work(); time.sleep(SECONDS); os._exit(0)
    sys.exit(os.wait()[1])
SECONDS = 30
";
    let check = host.cli(&["check", "--json", "--profile", "office"]).ran().json();
    let limit = check["limits"]["memory"]["value"].to_string();
    let flags = [&["--profile", "office", "--report", "../report"], flags].concat();
    let ran = host.jail(&flags).run(&["python3", "-c", &format!("{prelude}{program}"), &limit]);
    assert_eq!(host.json("report")["enforced"]["limits"], "rlimit");
    ran
}

#[test]
#[ignore = "needs root"]
fn with_no_cgroup_the_default_memory_limit_holds_for_the_whole_jail() {
    require_root();
    let host = Machine::ordinary();
    // Pages that are shared count once, and those that are only mapped not at all.
    let sharing = "SECONDS = 1.5; held = take(0.4), mmap.mmap(-1, limit, mmap.MAP_PRIVATE); in_children(3, int)";
    sampled(&host, &[], sharing).ends(0, &[]);
    assert_eq!(host.json("report")["outcome"], "exited");
    sampled(&host, &["--protect", "missing"], "in_children(3, lambda: take(0.4))").ends(9, &["memory limit of"]);
    let report = host.json("report");
    assert_eq!((&report["outcome"], &report["oomKills"]), (&json!("memory"), &json!(1)));
}

#[test]
#[ignore = "slow, needs root: each jail fills gigabytes"]
fn sampling_sees_each_kind_of_memory() {
    require_root();
    let host = Machine::ordinary();
    for (flags, program) in [
        (&[][..], "open('/tmp/file', 'wb').write(take(0.6)); held = take(0.6)"),
        (&[], "held = mmap.mmap(-1, limit); held.write(take(0.6)); more = take(0.6)"),
        (&[], "import ctypes; ctypes.CDLL(None).prctl(4, 0); held = take(1.2)"),
        (&["--deny", "/proc"], "held = take(1.2)"),
    ] {
        sampled(&host, flags, &format!("{program}; time.sleep(30)")).ends(137, &["memory limit of"]);
    }
    sampled(&host, &[], "held = take(0.7)\nfor _ in range(1500): subprocess.run('true')").ends(0, &[]);
    assert_eq!(host.json("report")["outcome"], "exited");
}

#[test]
#[ignore = "needs a cgroup"]
fn a_cpu_limit_that_the_host_does_not_offer_is_named() {
    with_cgroups(|host| {
        // As where the controller is missing: the cgroup has no such file.
        let without = "strace -f -qq -o /dev/null -P cpu.max -P cpu.cfs_quota_us -e inject=openat:error=ENOENT";
        for (wrapper, not_held) in [("", json!([])), (without, json!(["cpu"]))] {
            host.sh(&format!("{wrapper} jail run --report ../report -- true")).stdout();
            assert_eq!(host.json("report")["enforced"]["notHeld"], not_held);
            let doctor = host.sh(&format!("{wrapper} jail doctor"));
            assert_eq!(doctor.stdout().contains("the CPU limit is not held"), wrapper == without, "{doctor:?}");
        }
        host.sh(&format!("{without} jail run --cpu 50% -- true")).ends(125, &["cpu"]);
    });
}
