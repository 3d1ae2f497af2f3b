//! Who the command is, and that it holds none of root's rights.

use std::os::unix::fs::MetadataExt;

use crate::support::*;

fn owner(host: &Machine, path: &str) -> (u32, u32) {
    host.path(path).metadata().map(|file| (file.uid(), file.gid())).unwrap()
}

#[test]
fn there_are_no_capabilities_and_no_way_to_gain_any() {
    as_each_user(|host| {
        let ran = host.jail(&[]).sh("grep -E '^(Cap|NoNewPrivs|Seccomp:)' /proc/self/status | cut -f2 | tr -s 0");
        assert_eq!(ran.stdout(), "0\n0\n0\n0\n0\n1\n2");
    });
}

#[test]
fn every_namespace_is_new() {
    as_each_user(|host| {
        let script = "cd /proc/self/ns && readlink user mnt pid net ipc uts cgroup";
        let (outside, inside) = (host.sh(script), host.jail(&[]).sh(script));
        assert_eq!(inside.stdout().lines().filter(|line| !outside.stdout().contains(line)).count(), 7);
    });
}

#[test]
fn new_files_belong_to_the_workspaces_owner() {
    as_each_user(|host| {
        assert_ne!(host.jail(&[]).sh("mkdir dir && touch dir/file && id -u").stdout(), "0");
        assert_eq!(owner(host, "work/dir/file"), owner(host, "work"));
    });
}

#[test]
#[ignore = "needs root"]
fn root_runs_the_command_as_the_owner_or_as_the_named_user() {
    require_root();
    let mut host = Machine::ordinary();
    host.user = None;
    // The way to the workspace may be closed to its owner.
    host.sh("chown 0 .. && chmod 700 ..").stdout();
    assert_eq!(host.jail(&[]).sh("touch one; id -u; id -G").stdout(), format!("{ORDINARY}\n{ORDINARY}"));
    assert_eq!(owner(&host, "work/one"), (ORDINARY, ORDINARY));

    host.jail(&["--user", "daemon"]).sh("touch two").fails(EACCES);
    assert_eq!(host.mode("work", 0o777).jail(&["--user", "daemon"]).sh("touch two; id -un").stdout(), "daemon");
    assert_eq!(owner(&host, "work/two").0, 1);
    host.jail(&["--user", "no-such-user"]).sh("true").ends(125, &["no-such-user"]);
}

#[test]
fn only_root_can_name_another_user() {
    Machine::ordinary().jail(&["--user", "daemon"]).sh("true").ends(125, &["only root"]);
}

#[test]
#[ignore = "needs root"]
fn roots_rights_and_groups_stay_outside() {
    require_root();
    let host = Machine::new();
    host.file("data/roots", "decoy").mode("data/roots", 0o600).file("data/groups", "decoy").mode("data/groups", 0o060);
    host.sh("chown 1:4242 ../data/groups").stdout();
    for file in ["roots", "groups"] {
        let with_group = "setpriv --groups 4242";
        assert_eq!(host.sh(&format!("{with_group} --bounding-set -all cat ../data/{file}")).stdout(), "decoy");
        host.sh(&format!("{with_group} jail run --read ../data -- cat ../data/{file}")).fails(EACCES);
    }
    let writable = "test -w /proc/sys/kernel/core_pattern";
    assert_eq!((host.sh(writable).status, host.jail(&[]).sh(writable).status), (0, 1));
}

#[test]
#[ignore = "needs root"]
fn roots_workspace_gets_no_setuid_file() {
    require_root();
    let create = "import os; os.open('made', os.O_CREAT | os.O_WRONLY, 0o4755)";
    let host = Machine::new();
    host.jail(&[]).sh("cp /bin/true file && chmod 755 file && chmod u+s file").fails(EPERM);
    host.jail(&[]).sh("chmod g+s file").fails(EPERM);
    host.jail(&[]).python(create).fails(EPERM);
    assert_eq!(host.sh("find . -perm /6000").stdout(), "");
    Machine::ordinary().jail(&[]).python(create).stdout();
}

#[test]
#[ignore = "needs root"]
fn roots_files_are_writable_whatever_their_group() {
    require_root();
    let host = Machine::new();
    host.file("work/file", "old").sh("chgrp 50 . file").stdout();
    host.jail(&[]).sh("printf new > file && touch other").stdout();
    assert_eq!((host.read("work/file"), owner(&host, "work/file")), ("new".into(), (0, 50)));
}

#[test]
#[ignore = "needs root"]
fn a_filesystem_that_cannot_be_idmapped_names_the_flag() {
    require_root();
    let script =
        "mount -t ramfs none ../data && chmod 777 ../data && jail run --user daemon --workspace ../data -- true &&
        jail run --workspace ../data -- true";
    Machine::new()
        .dir("data")
        .command("unshare")
        .args(["-m", "sh", "-c", script])
        .ran()
        .ends(125, &["idmap", "--user"]);
}

#[test]
fn the_environment_is_cleared_but_for_what_is_asked() {
    as_each_user(|host| {
        let jail = |flags| {
            host.jail(flags).env("TOKEN", "decoy").env("MY_A", "1").env("OPENAI_API_KEY", "key").env("TZ", "UTC")
        };
        let names = jail(&[]).sh("echo $(env | cut -d= -f1 | sort)");
        assert_eq!(names.stdout(), "HOME JAIL_NAME LANG LOGNAME PATH PWD TZ USER");
        let asked = jail(&["--env", "TOKEN", "--env", "MY_*", "--env", "SET=a=b"]).sh("echo $TOKEN $MY_A $SET");
        assert_eq!(asked.stdout(), "decoy 1 a=b");
        assert_eq!(jail(&["--env", "*"]).sh("echo $TOKEN $OPENAI_API_KEY").stdout(), "decoy");
        assert_eq!(jail(&["--env", "OPENAI_API_KEY"]).sh("echo $OPENAI_API_KEY").stdout(), "key");
    });
}
