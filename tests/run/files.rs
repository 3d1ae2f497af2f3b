//! R1 and R2: nothing is read or written outside what is granted.

use crate::support::*;

#[test]
fn the_home_is_hidden_until_it_is_granted() {
    as_each_user(|host| {
        host.file("home/notes", "decoy");
        assert_eq!(host.jail(&["--read", "~/notes"]).sh("cat ~/notes").stdout(), "decoy");
        host.jail(&[]).sh("cat ~/notes").fails(ENOENT);
    });
}

#[test]
fn a_link_in_the_workspace_does_not_reach_the_home() {
    as_each_user(|host| {
        host.file("home/notes", "decoy").link("work/out", "home/notes");
        assert_eq!(host.jail(&["--read", "~/notes"]).sh("cat out").stdout(), "decoy");
        host.jail(&[]).sh("cat out").fails(ENOENT);
    });
}

#[test]
fn keys_and_logins_stay_denied_in_a_granted_home() {
    as_each_user(|host| {
        host.file("home/notes", "decoy");
        for secret in [".ssh/id_ed25519", ".gnupg/key", ".claude/.credentials.json", ".claude.json", ".codex/auth.json"]
        {
            host.file(format!("home/{secret}"), "decoy");
            host.jail(&["--write", "~"]).sh(&format!("grep -q decoy ~/notes && cat ~/{secret}")).fails(EACCES);
            host.jail(&["--write", "~"]).sh(&format!("mv ~/{secret} ~/moved")).fails("mv:");
            host.jail(&["--read", &format!("~/{secret}")]).sh("true").ends(125, &["mandatory deny"]);
        }
        host.jail(&["--write", "~"]).sh("mv ~/.claude ~/moved").fails(EBUSY);
    });
}

#[test]
fn a_moved_login_is_denied_where_it_lies() {
    as_each_user(|host| {
        host.file("data/claude/.credentials.json", "decoy").file("data/codex/auth.json", "decoy");
        let jail = || host.jail(&["--read", "../data"]);
        assert_eq!(jail().sh("cat ../data/codex/auth.json").stdout(), "decoy");
        jail().env("CODEX_HOME", host.path("data/codex")).sh("cat ../data/codex/auth.json").fails(EACCES);
        jail().env("CLAUDE_CONFIG_DIR", host.path("data/claude")).sh("cat ../data/claude/.cred*").fails(EACCES);
    });
}

#[test]
fn only_a_write_grant_is_writable() {
    as_each_user(|host| {
        host.file("data/file", "old");
        for change in ["echo new > ../data/file", "chmod 777 ../data/file", "touch ../data/new", "rm ../data/file"] {
            host.jail(&["--read", "../data"]).sh(change).fails(EROFS);
            assert_eq!(host.read("data/file"), "old");
            host.jail(&["--write", "../data"]).sh(change).stdout();
            host.file("data/file", "old");
        }
        for system in ["/usr/new", "/etc/new", "/new", "/dev/new"] {
            host.jail(&[]).run(&["touch", system]).fails(EROFS);
        }
    });
}

#[test]
fn the_narrower_rule_wins() {
    as_each_user(|host| {
        host.file("work/a/secret", "decoy").file("work/a/b/open", "text").file("work/a/b/c/own", "old");
        let jail = || host.jail(&["--deny", "a", "--read", "a/b", "--write", "a/b/c"]);
        jail().sh("cat a/secret").fails(ENOENT);
        jail().sh("ls a").fails(EACCES);
        jail().sh("touch a/new").fails("touch:");
        jail().sh("touch a/b/open").fails(EROFS);
        assert_eq!(jail().sh("printf new > a/b/c/own; cat a/b/open").stdout(), "text");
        assert_eq!(host.read("work/a/b/c/own"), "new");
    });
}

#[test]
fn a_denied_file_cannot_be_reached_by_moving_things() {
    as_each_user(|host| {
        host.file("work/a/b/secret", "decoy").file("work/a/b/other", "text");
        // By the mounts alone.
        let jail =
            || host.file("p.toml", "files.live = false").jail(&["--deny", "a/b/secret", "--profile", "../p.toml"]);
        for attempt in ["mv a x", "mv a/b a/x", "mv a/b/secret x", "rm a/b/secret"] {
            jail().sh(attempt).fails(EBUSY);
        }
        jail().sh("ln a/b/secret x").fails("ln:");
        // Its neighbours move as ever: by rename, with no border between mounts.
        jail().python("import os; os.rename('a/b/other', 'other')").stdout();
        host.jail(&[]).sh("mv a x && cat x/b/secret").stdout();
    });
}

#[test]
fn closing_a_directory_does_not_hide_a_denied_file_from_the_next_start() {
    as_each_user(|host| {
        host.file("work/a/secret.env", "decoy");
        for rule in ["a/secret.env", "*.env"] {
            host.mode("work/a", 0);
            host.jail(&["--deny", rule]).sh("chmod 755 a; cat a/secret.env").fails(EACCES);
        }
        host.mode("work/a", 0);
        assert_eq!(host.jail(&[]).sh("chmod 755 a; cat a/secret.env").stdout(), "decoy");
    });
}

#[test]
fn a_workspace_under_tmp_or_the_home_has_no_neighbours() {
    as_each_user(|host| {
        host.file("home/code/one/file", "text").file("home/code/two/file", "decoy").file("other/file", "decoy");
        assert_eq!(
            host.jail(&["--workspace", "~/code/one"]).sh("cat file; echo; ls ..; ls -A ~").stdout(),
            "text\none\ncode"
        );
        assert_eq!(host.jail(&[]).sh("ls ..").stdout(), "home\nwork");
    });
}

#[test]
fn a_home_that_is_a_link_is_private_by_both_names() {
    as_each_user(|host| {
        host.repository("work").file("home/notes", "decoy").link("linked", "home");
        let jail = || host.jail(&[]).env("HOME", host.at("linked") + "/");
        assert_eq!(jail().sh("touch ~/new && ls ../home && git config user.name").stdout(), "new\nTest");
        jail().sh("cat ~/notes").fails(ENOENT);
    });
}

#[test]
fn the_private_places_are_writable_and_leave_the_hosts_alone() {
    as_each_user(|host| {
        let name = host.path("").file_name().unwrap().to_str().unwrap().to_owned() + "-made";
        let script = format!(
            "mkdir -p ~/.cache && for d in ~/.cache /tmp /var/tmp /run /dev/shm; do echo x > $d/{name} || exit; done"
        );
        host.jail(&[]).sh(&script).stdout();
        assert!(!host.has("home/.cache"));
        for dir in ["/tmp", "/var/tmp", "/run", "/dev/shm"] {
            assert!(!host.has(&format!("{dir}/{name}")));
        }
    });
}

#[test]
fn etc_and_dev_hold_only_what_programs_need() {
    as_each_user(|host| {
        host.jail(&["--read", "/etc/shells"]).sh("cat /etc/shells").stdout();
        host.jail(&[]).sh("cat /etc/shells").fails(ENOENT);
        let devices = host.jail(&[]).sh("echo $(ls /dev)");
        assert_eq!(devices.stdout(), "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero");
    });
}

#[test]
#[ignore = "needs root"]
fn a_granted_device_is_usable() {
    require_root();
    let host = Machine::new();
    host.dir("data").sh("mknod -m 666 ../data/zero c 1 5").stdout();
    // A host's /tmp may allow no devices.
    let with_devices = |command: &str| {
        let script = format!("mount --bind ../data ../data && mount -o remount,bind,dev ../data && {command}");
        host.command("unshare").args(["-m", "sh", "-c", &script]).ran()
    };
    with_devices("jail run --write ../data/zero -- sh -c 'head -c 1 ../data/zero && echo > ../data/zero'").stdout();
    with_devices("jail run --write ../data -- head -c 1 ../data/zero").fails(EACCES);
}

#[test]
#[ignore = "needs root"]
fn a_mount_beneath_a_read_grant_is_read_only_and_masks_stay_off_the_host() {
    require_root();
    let host = Machine::new();
    host.dir("data/sub").file("work/secret", "decoy");
    let script = "mount --make-rshared / && mount -t tmpfs none ../data/sub && before=$(cat /proc/self/mountinfo) &&
        jail run --user daemon --write ../data -- touch ../data/sub/a && ! jail run --user daemon --read ../data -- touch ../data/sub/b &&
        jail run --deny secret -- sh -c 'echo; sleep 0.2' | { read line; cat secret; test \"$before\" = \"$(cat /proc/self/mountinfo)\"; }";
    assert_eq!(host.command("unshare").args(["-m", "sh", "-c", script]).ran().ends(0, &[EROFS]).out, "decoy");
}

#[test]
fn the_current_directory_is_no_workspace_if_it_holds_too_much() {
    as_each_user(|host| {
        host.dir("home/.config");
        for (dir, why) in
            [("home", "is a home"), ("", "contains a home"), ("home/.config", "settings"), ("/usr/bin", "system")]
        {
            host.jail(&[]).command(&["true"]).current_dir(host.path(dir)).ran().ends(125, &[why, "--workspace"]);
        }
        host.jail(&["--workspace", "~"]).sh("touch made").stdout();
        assert!(host.has("home/made"));
    });
}
