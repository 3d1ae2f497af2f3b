//! A name that a deny matches is denied from the moment it exists.

use crate::*;

const LATE: &str = "rm -rf deep; mkdir deep; echo decoy > deep/new.env";

#[test]
fn a_file_that_the_host_makes_later_is_denied() {
    as_each_user(|host| {
        host.file("static.toml", "files.live = false");
        assert_eq!(
            after(host, &["--deny", "*.env", "--profile", "../static.toml"], LATE, "cat deep/new.env").stdout(),
            "decoy"
        );
        for rule in ["**/*.env", "deep/new.env", "deep/*.env", "deep"] {
            host.sh("rm -rf deep").stdout();
            after(host, &["--deny", rule], LATE, "cat deep/new.env").fails(EACCES);
        }
    });
}

#[test]
fn a_file_that_the_host_saves_or_makes_again_stays_denied() {
    as_each_user(|host| {
        for change in ["echo decoy > next; mv next secret", "rm secret; echo decoy > secret"] {
            after(host.file("work/secret", "old"), &["--deny", "secret"], change, "cat secret").fails(EACCES);
        }
    });
}

#[test]
fn keys_that_appear_in_a_granted_home_are_denied_and_cannot_be_planted() {
    as_each_user(|host| {
        for plant in ["mkdir ~/.ssh", "mkdir ~/d && mv ~/d ~/.ssh", "ln -s d ~/.ssh", "ln -s d ~/.local"] {
            host.jail(&["--write", "~"]).sh(plant).fails(EACCES);
        }
        after(host, &["--read", "~"], "mkdir ~/.ssh; echo decoy > ~/.ssh/id", "ls ~/.ssh; cat ~/.ssh/id").fails(EACCES);
        assert_eq!(host.jail(&[]).sh("mkdir ~/.ssh && echo own > ~/.ssh/id && cat ~/.ssh/id").stdout(), "own");
    });
}

#[test]
fn there_is_no_way_round_a_late_deny() {
    let reopen = |then: &str| format!("python3 -c \"import os; fd = os.open('deep/new.env', os.O_PATH); {then}\"");
    let attempts = [
        "mv deep/new.env x && cat x".to_owned(),
        "ln deep/new.env x && cat x".into(),
        "ln -s deep/new.env x && cat x".into(),
        "cd deep && cat /proc/self/cwd/new.env".into(),
        "cat /proc/$$/root$PWD/deep/../deep/./new.env".into(),
        "cat /dev/fd/3/new.env 3< deep".into(),
        "rm deep/new.env".into(),
        "echo > x && mv x deep/new.env".into(),
        ": > deep/new.env".into(),
        "python3 -c \"import os; os.truncate('deep/new.env', 0)\"".into(),
        "chmod +x deep/new.env".into(),
        reopen("print(open(f'/proc/self/fd/{fd}').read())"),
        reopen("os.link(f'/proc/self/fd/{fd}', 'x', src_dir_fd=fd, follow_symlinks=True)"),
    ];
    as_each_user(|host| {
        for attempt in &attempts {
            host.sh("rm -rf deep x").stdout();
            after(host, &[], LATE, attempt).stdout();
            host.sh("rm -rf deep x").stdout();
            after(host, &GUARDED, LATE, attempt).fails(EACCES);
            assert_eq!(host.read("work/deep/new.env"), "decoy\n", "{attempt}");
        }
    });
}

#[test]
fn a_removed_file_is_not_reopened_and_a_denied_program_does_not_run() {
    as_each_user(|host| {
        let program = "import os, sys; fd = os.open('a.env', os.O_PATH); print(flush=True); input(); print(open(f'/proc/self/fd/{fd}').read())";
        let mut jail = host.file("work/reopen.py", program).jail(&GUARDED).start("echo; read go; python3 reopen.py");
        jail.line();
        host.file("work/a.env", "decoy");
        jail.say("go");
        jail.line();
        host.sh("rm a.env").stdout();
        jail.say("go");
        jail.finish().fails(EACCES);
        after(host, &GUARDED, "cp /bin/echo run.env; cp /bin/echo run", "./run fine && ./run.env decoy").fails(EACCES);
    });
}

#[test]
fn a_directory_above_a_deny_moves_only_if_the_name_goes_along() {
    as_each_user(|host| {
        for (rule, error) in
            [("deep/new.env", EBUSY), ("deep/*.env", EBUSY), ("**/deep/*.env", EBUSY), ("*.env", EACCES)]
        {
            host.sh("rm -rf deep moved").stdout();
            after(host, &["--deny", rule], LATE, "mv deep moved && cat moved/new.env").fails(error);
        }
        host.jail(&["--deny", "deep/*.env"]).sh("mkdir -p a/b && touch a/b/c && mv a z").stdout();
    });
}

#[test]
fn the_guard_sees_reads_only_when_it_must_and_shows_nothing_of_itself() {
    as_each_user(|host| {
        host.repository("work").dir("data").file("static.toml", "files.live = false");
        for (flags, mode) in [
            (&["--read", "../data", "--protect", "README"][..], "names"),
            (&["--profile", "../static.toml"], "off"),
            (&["--protect", "missing"], "names"),
            (&GUARDED, "opens"),
            (&["--read", "~"], "opens"),
        ] {
            host.jail(&[flags, &["--report", "../report"]].concat()).sh("true").stdout();
            assert_eq!(host.json("report")["enforced"]["guard"], mode, "{flags:?}");
        }
        let probe = "ln -s /proc/1 /tmp/one; for p in /proc/1 /proc/2 /proc/1/task/2 /tmp/one /proc/self/../1; do
            for f in environ mem exe status fd/3 root/etc/passwd; do (: < $p/$f) 2> /dev/null && echo $p/$f; done; done
            read pid rest < /proc/self/stat; test $pid = $$ && ln -s /proc/self /tmp/me && read pid rest < /tmp/me/stat && test $pid = $$";
        assert_eq!(host.jail(&GUARDED).sh(probe).stdout(), "");
    });
}

#[test]
fn the_jail_ends_with_its_guard() {
    let host = Machine::new();
    let mut jail = host.jail(&GUARDED).start("echo; read go; echo survived");
    jail.line();
    let init = children(jail.child.id())[0];
    let threads = std::fs::read_dir(format!("/proc/{init}/task")).unwrap().map(|thread| thread.unwrap().file_name());
    let guard =
        threads.filter_map(|thread| thread.to_str()?.parse().ok()).find(|thread| *thread != init as i32).unwrap();
    rustix::process::kill_process(rustix::process::Pid::from_raw(guard).unwrap(), rustix::process::Signal::KILL)
        .unwrap();
    eventually("it ends", || jail.child.try_wait().unwrap().is_some());
    assert_eq!(jail.finish().ends(137, &[]).out, "");
}

#[test]
fn a_grant_cannot_be_moved_from_under_its_rules_with_the_private_directory_above_it() {
    as_each_user(|host| {
        host.file("home/a/read/plain", "text").dir("home/b/write");
        let flags = ["--read", "~/a/read", "--write", "~/b/write", "--deny", "**/.env"];
        let script = "cat ~/a/read/plain; mv ~/a ~/x; cat ~/x/read/.env";
        let ran = after(host, &flags, "echo decoy > ~/a/read/.env", script);
        ran.fails(EBUSY);
        assert_eq!(ran.out, "text");
        host.jail(&flags).sh("mv ~/b ~/x && mkdir -p ~/x/write/.git/hooks").fails(EBUSY);
        host.jail(&["--workspace", "~/b/write"]).sh("mv ~/b ~/x && mkdir ~/x/write/.claude").fails(EBUSY);
        assert_eq!(host.jail(&flags).sh("mkdir -p ~/c/d && mv ~/c ~/x && ls ~/x").stdout(), "d");
    });
}
