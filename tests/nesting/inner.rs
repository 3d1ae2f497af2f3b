//! An inner jail works, and can only narrow.

use crate::support::*;

fn nesting(host: &Machine, more: &[&str]) -> JailCommand {
    host.file("work/nesting.toml", "nesting = true")
        .jail(&[&["--profile", "nesting.toml"], more].concat())
        .env("PATH", SYSTEM_PATH)
}

const BUBBLEWRAP: &str = "bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev";

#[test]
fn jail_and_bubblewrap_work_three_deep_and_only_with_nesting() {
    as_each_user(|host| {
        for innermost in ["jail run --deny '*.env' --", BUBBLEWRAP] {
            assert_eq!(
                nesting(host, &[]).sh(&format!("jail run --profile nesting.toml -- {innermost} echo deep")).stdout(),
                "deep"
            );
        }
        host.jail(&["--read", "../bin"]).sh("jail run -- true").ends(125, &["nesting = true"]);
        host.jail(&[]).sh(&format!("{BUBBLEWRAP} true")).fails("namespace");
        nesting(host, &["--profile", "hardened"]).sh("true").ends(125, &["`hardened` cannot hold"]);
    });
}

#[test]
fn an_inner_jail_gets_nothing_that_the_outer_lacks() {
    as_each_user(|host| {
        host.file("data/file", "text").file("home/notes", "decoy").repository("work");
        let inner = |rest: &str| nesting(host, &["--read", "../data"]).sh(&format!("jail run {rest}"));
        assert_eq!(inner("--read ../data -- cat ../data/file").stdout(), "text");
        inner("-- cat ../data/file").fails(ENOENT);
        inner("--write ../data -- touch ../data/file").cannot_write();
        inner("--read ~/notes -- true").ends(125, &["enclosing jail hides it"]);
        inner("-- touch .git/hooks/x").fails(EROFS);
        inner("-- sh -c 'touch new && git add new && git commit -qm x'").stdout();
        assert_eq!(std::os::unix::fs::MetadataExt::uid(&host.path("work/new").metadata().unwrap()), host.uid());
    });
}

#[test]
fn the_mandatory_layer_is_handed_down() {
    as_each_user(|host| {
        host.file("site.toml", "deny = ['*.key']\nlimits.timeout = '1h'");
        let outer = || nesting(host, &["--site", "../site.toml"]);
        outer().sh("echo decoy > late.key && jail run -- cat late.key").fails(EACCES);
        outer().sh("jail run --timeout 2h -- true").ends(125, &["above the ceiling of 1h", "/etc/jail/site.toml"]);
        outer().sh("echo > /etc/jail/site.toml").fails(EROFS);
    });
}

#[test]
#[ignore = "needs a cgroup"]
fn an_inner_jail_has_limits_of_its_own_and_its_hog_spares_the_outer() {
    with_cgroups(|host| {
        let script = "jail run --memory 48MiB -- python3 -c 'bytearray(100 << 20)'; echo $?; jail run -- python3 -c 'bytearray(100 << 20)'; echo $?";
        assert_eq!(
            nesting(host, &["--memory", "400MiB", "--report", "../report"]).sh(script).ends(0, &["limit of 48MiB"]).out,
            "137\n0"
        );
        assert_eq!(host.json("report")["outcome"], "exited");
    });
}

#[test]
#[ignore = "needs a cgroup"]
fn nothing_inside_raises_the_outer_limits() {
    with_cgroups(|host| {
        let raise = "for f in $(find /sys/fs/cgroup -name memory.max -o -name 'memory.*limit_in_bytes'); do echo 1G > $f; done 2> /dev/null";
        let script = format!("{raise}; jail run --memory 1GiB -- python3 -c 'bytearray(200 << 20); print(\"done\")'");
        assert_eq!(nesting(host, &["--memory", "400MiB"]).sh(&script).stdout(), "done");
        assert_eq!(nesting(host, &["--memory", "100MiB"]).sh(&script).ends(137, &[]).out, "");

        let mut jail = nesting(host, &[]).start("jail run -- sh -c 'echo; sleep 100' & read end");
        jail.line();
        let dirs = cgroups_of(&jail);
        jail.finish();
        let own = |dir: &std::path::PathBuf| {
            dir.ancestors().find(|dir| dir.ends_with("inner")).unwrap().parent().unwrap().to_owned()
        };
        assert!(!dirs.is_empty() && !dirs.iter().any(|dir| own(dir).exists()));
    });
}

#[test]
#[ignore = "needs root"]
fn a_nested_namespace_leaves_no_capability_on_roots_files() {
    require_root();
    let probe = "touch file && unshare -r python3 -c \"import os; os.setxattr('file', 'security.capability', bytes.fromhex('01000002' + '80000000' + '00' * 12))\"";
    nesting(&Machine::ordinary(), &[]).sh(probe).stdout();
    nesting(&Machine::new(), &[]).sh(probe).fails("not supported");
}

#[test]
#[ignore = "needs root"]
fn no_setuid_program_comes_of_openat2_either() {
    require_root();
    let fill = "import ctypes, os
how = (ctypes.c_uint64 * 3)(os.O_CREAT | os.O_RDWR, 0o6755, 0)
for name, grow in [(b'a', lambda f: os.write(f, b'x')), (b'b', lambda f: os.ftruncate(f, 1)), (b'c', lambda f: os.posix_fallocate(f, 0, 1))]:
    grow(ctypes.CDLL(None).syscall(437, -100, name, how, 24))";
    let host = Machine::new();
    nesting(&host, &[]).python(fill).stdout();
    assert_eq!(host.sh("stat -c %a a b c").stdout(), "755\n755\n755");
}
