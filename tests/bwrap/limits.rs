//! The sites' limits.

use crate::ours;
use crate::support::{Machine, as_each_user, processes_with, with_cgroups};

fn limit(host: &Machine, line: &str) {
    host.file("home/.config/jail/site.toml", format!("[limits]\n{line}"));
}

#[test]
fn without_a_site_there_is_no_cgroup() {
    let host = Machine::new();
    assert_eq!(ours(&host, "$B --ro-bind / / cat /proc/self/cgroup").stdout(), host.sh("cat /proc/self/cgroup").out);
}

#[test]
#[ignore = "needs a cgroup"]
fn memory() {
    with_cgroups(|host| {
        let hog = "$S --unshare-all python3 -Sc 'print(len(b\"x\" * 100_000_000))'";
        assert_eq!(ours(host, hog).stdout(), "100000000");
        limit(host, "memory = '50MB'");
        ours(host, hog).ends(137, &["memory limit"]);
    });
}

#[test]
#[ignore = "needs a cgroup"]
fn tasks_and_the_cgroup_is_out_of_reach_and_goes() {
    with_cgroups(|host| {
        let many = "$S --dev /dev --unshare-pid --die-with-parent sh -c 'for n in 1 2 3 4 5 6 7 8; do sleep 99 & done'";
        ours(host, many).stdout();
        limit(host, "tasks = 5");
        ours(host, many).fails("fork");
        let ran = ours(
            host,
            "$B --bind / / sh -c 'grep -o \"jail-[0-9a-f]\\{12\\}\" /proc/self/cgroup | tail -1; find /sys/fs/cgroup -name cgroup.procs -writable'",
        );
        assert!(ran.out.starts_with("jail-") && ran.out.lines().count() == 1, "{ran:?}");
        assert_eq!(host.sh(&format!("find /sys/fs/cgroup -name {}", ran.out)).out, "");
    });
}

#[test]
fn a_limit_that_cannot_be_held_stops_the_start() {
    let host = Machine::ordinary();
    limit(&host, "tasks = 50");
    ours(&host, "bwrap --bind / / --tmpfs /sys/fs/cgroup $S true").ends(1, &["task limit needs a cgroup"]);
}

#[test]
fn time() {
    as_each_user(|host| {
        limit(host, "timeout = '1h'");
        ours(host, "$S sh -c 'exit 3'").ends(3, &[]);
        limit(host, "timeout = '200ms'");
        let mark = host.at("mark");
        ours(host, &format!("$S --dev /dev sh -c 'setsid sh -c \"sleep 999; :\" {mark} & kill -STOP 0'"))
            .ends(124, &["time limit"]);
        assert_eq!(processes_with(&mark), [] as [u32; 0]);
    });
}

#[test]
fn disk() {
    as_each_user(|host| {
        let write = |script: &str| ours(host, &format!("$S --dev /dev --bind . /w --chdir /w sh -c '{script}'"));
        limit(host, "disk = '2MB'");
        write("head -c 100000 /dev/zero > small").stdout();
        // A sparse file takes no space, so no sample can end the sandbox first.
        write("exec truncate -s 3000000 large").ends(128 + libc::SIGXFSZ, &[]);
        write("for n in $(seq 600); do head -c 1000000 /dev/zero > part$n; sleep 0.02; done")
            .ends(137, &["disk limit"]);
    });
}

/// Through an init that it can trace, a command could report its own end and live on.
#[test]
fn under_a_limit_the_init_is_closed_even_when_its_pid_is_told() {
    as_each_user(|host| {
        let probe = "$S --unshare-all --cap-drop ALL --proc /proc --info-fd 3 cat /proc/1/maps 3>/dev/null";
        ours(host, probe).stdout();
        limit(host, "timeout = '1h'");
        ours(host, probe).fails(crate::support::EACCES);
    });
}
