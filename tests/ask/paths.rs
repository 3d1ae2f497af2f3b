//! A call waits, and then goes on or fails.

use std::os::unix::fs::MetadataExt;

use crate::*;

#[test]
fn cat_ls_and_a_write_go_on_when_approved() {
    as_each_user(|host| {
        host.file("data/file", "text\n").file("data/other", "decoy").file("home/notes/a", "").file("home/log", "old\n");
        let script = "cat ../data/file; ls ~/notes; echo new >> ~/log; cat ../data/file; sh -c 'ls ~/notes; cat ~/log'";
        let (jail, mut running) = asking(host, &[], script);
        let request = jail.request("read", &host.at("data/file"));
        assert_eq!([&request["kind"], &request["program"], &request["covers"]], ["path", "cat", "a file"]);
        jail.approve("read", &host.at("data/file"));
        jail.approve("read", &host.at("home/notes"));
        jail.approve("write", &host.at("home/log"));
        let ran = running.finish();
        assert_eq!(ran.stdout(), "text\na\ntext\na\nold\nnew");
        assert_eq!(host.read("home/log"), "old\nnew\n");
        let id = request["id"].as_str().unwrap();
        let line = format!(
            "jail: `cat` waits to read {} (a file): `jail approve {id}` or `jail reject {id}`",
            host.at("data/file")
        );
        assert_eq!((ran.err.lines().next(), ran.err.lines().count()), (Some(&*line), 3));
    });
}

#[test]
fn they_fail_when_rejected_or_timed_out() {
    as_each_user(|host| {
        host.file("data/file", "decoy");
        for (script, access, path, error) in [
            ("cat ../data/file", "read", "data/file", ENOENT),
            ("ls ../data", "read", "data", ENOENT),
            ("echo new > ../data/file", "write", "data/file", EACCES),
            ("echo new > ../beside", "write", "beside", EACCES),
        ] {
            // The second try fails with no request.
            let (jail, mut running) = asking(host, &[], &format!("{script}; {script}"));
            jail.reject(access, &host.at(path));
            let rejected = running.finish();
            rejected.fails(error);
            rejected.fails("the request was rejected");
            let (timed_out, asked) = unanswered(host, &[], script);
            timed_out.fails(error);
            timed_out.fails("nobody answered within 20ms");
            assert_eq!(asked[0], host.at(path));
        }
        assert_eq!((host.read("data/file"), host.has("beside")), ("decoy".into(), false));
    });
}

#[test]
fn a_grant_opens_only_what_was_shown() {
    as_each_user(|host| {
        host.file("data/file", "text").file("data/other", "decoy");
        let (jail, mut running) = asking(host, &[], "cat ../data/file; cat ../data/other; echo x > ../data/file");
        jail.approve("read", &host.at("data/file"));
        jail.reject("read", &host.at("data/other"));
        jail.reject("write", &host.at("data/file"));
        let ran = running.finish();
        ran.fails(EACCES);
        assert_eq!((&*ran.out, &*host.read("data/file")), ("text", "text"));
    });
}

#[test]
fn a_new_file_or_directory_is_made_as_the_call_would_have() {
    as_each_user(|host| {
        host.dir("data");
        let (jail, mut running) = asking(
            host,
            &[],
            "umask 027; set -C; echo new > ../data/file && mkdir ../data/dir && echo in > ../data/dir/f",
        );
        assert_eq!(jail.request("write", &host.at("data/file"))["covers"], "a new file");
        assert!(!host.has("data/file"));
        jail.approve("write", &host.at("data/file"));
        jail.approve("write", &host.at("data/dir"));
        running.finish().stdout();
        assert_eq!([host.read("data/file"), host.read("data/dir/f")], ["new\n", "in\n"]);
        let made = ["data/file", "data/dir"].map(|path| host.path(path).metadata().unwrap());
        assert_eq!(made.map(|made| (made.mode() & 0o7777, made.uid())), [(0o640, host.uid()), (0o750, host.uid())]);
    });
}

#[test]
fn a_file_that_appears_meanwhile_is_not_the_new_one_that_was_shown() {
    let host = &Machine::new();
    host.dir("data");
    let (jail, mut running) = asking(host, &[], "echo new > ../data/file");
    jail.request("write", &host.at("data/file"));
    host.file("data/file", "the host's");
    jail.answer(&["approve"], "write", &host.at("data/file")).ends(1, &["File exists"]);
    running.finish().fails(EACCES);
    assert_eq!(host.read("data/file"), "the host's");
}

#[test]
fn changing_a_name_asks_for_its_directory() {
    as_each_user(|host| {
        host.file("data/a", "a").file("data/b", "b");
        let script = "ls ../data >/dev/null; echo new > ../data/a; python3 -c 'import os; os.rename(\"../data/b\", \"../data/a\")'";
        let (jail, mut running) = asking(host, &[], script);
        jail.approve("read", &host.at("data"));
        jail.approve("write", &host.at("data/a"));
        jail.approve("write", &host.at("data"));
        running.finish().stdout();
        assert_eq!((host.read("data/a"), host.has("data/b")), ("b".into(), false));
    });
}

#[test]
fn the_request_shows_where_the_links_lead() {
    as_each_user(|host| {
        host.file("data/file", "text\n")
            .link("home/link", "data")
            .link("work/link", "home/link/file")
            .link("home/second", "data/file");
        let (jail, mut running) = asking(host, &[], "cat link ~/second");
        jail.approve("read", &host.at("data/file"));
        assert_eq!(running.finish().stdout(), "text\ntext");
    });
}

#[test]
fn a_program_can_be_run_from_a_granted_path() {
    as_each_user(|host| {
        host.file("tools/hello", "#!/bin/sh\necho hello").mode("tools/hello", 0o755);
        let (jail, mut running) = asking(host, &[], "../tools/hello");
        jail.approve("read", &host.at("tools/hello"));
        assert_eq!(running.finish().stdout(), "hello");
        // The command itself gets the usual error, at once.
        host.jail(&ASK).run(&[&host.at("tools/hello")]).ends(127, &["--read"]);
    });
}

#[test]
fn a_directory_above_the_workspace_leaves_that_as_it_was() {
    as_each_user(|host| {
        host.repository("src/app").file("src/other", "text\n").file("src/app/.env", "decoy").file("src/.env", "decoy");
        let script = "ls .. && cat ../other && echo a > new && echo b > $PWD/new2 && git add new && git commit -qm x
            cat .env $PWD/.env ../.env; mkdir $PWD/.claude; echo > $PWD/.git/hooks/pre-commit; echo x > ../other";
        let (jail, mut running) = asking(host, &["--workspace", "../src/app", "--deny", "**/.env"], script);
        jail.approve("read", &host.at("src"));
        jail.reject("write", &host.at("src/other"));
        let ran = running.finish();
        ran.fails(EACCES);
        assert_eq!(ran.out, "app\nother\ntext");
        assert_eq!(host.sh("git -C ../src/app log --format=%s -1; cat ../src/app/new2").stdout(), "x\nb");
        assert!(!host.has("src/app/.claude") && !host.has("src/app/.git/hooks/pre-commit"));
    });
}

#[test]
fn another_repository_is_asked_for_as_a_whole_and_stays_protected() {
    as_each_user(|host| {
        host.repository("other");
        let script = "git -C ../other commit -q --allow-empty -m second && echo run > ../other/.git/hooks/pre-commit";
        let (jail, mut running) = asking(host, &[], script);
        jail.approve("read", &host.at("other"));
        jail.approve("write", &host.at("other"));
        running.finish().fails(EROFS);
        assert_eq!(host.sh("git -C ../other log --format=%s -1").stdout(), "second");
    });
}

#[test]
fn a_signal_ends_the_wait_and_other_calls_go_on_meanwhile() {
    let host = &Machine::new();
    host.file("data/file", "decoy");
    let program = "import signal, sys, threading, os
def interrupt():
    sys.stdin.readline(); open('made', 'w'); signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
threading.Thread(target=interrupt).start()
open('../data/file')";
    host.file("work/wait.py", program);
    let (jail, mut running) = asking(host, &[], "python3 wait.py");
    jail.request("read", &host.at("data/file"));
    running.finish().fails("KeyboardInterrupt");
    assert!(host.has("work/made"));
}

#[test]
fn a_jail_that_does_not_ask_has_the_same_spec_as_ever() {
    let host = Machine::new();
    let spec = |flags: &[&str]| host.cli(&["check", "--spec"]).args(flags).ran().stdout().to_owned();
    let root_rights =
        |spec: &str| spec.lines().find(|line| line.contains(" /: ")).map(|line| line.contains("WriteFile"));
    let (plain, asks) = (spec(&[]), spec(&["--ask", "hosts,paths"]));
    assert!(plain.contains("guard        names") && !plain.contains("198.18.0.1"), "{plain}");
    assert!(asks.contains("guard        opens") && asks.contains("198.18.0.1"), "{asks}");
    assert_eq!((root_rights(&plain), root_rights(&asks)), (Some(false), Some(true)));
}

#[test]
fn asking_is_refused_where_it_cannot_work() {
    let host = Machine::new();
    host.file("nesting.toml", "nesting = true")
        .file("static.toml", "files.live = false")
        .file("host.toml", "network.mode = 'host'");
    for (profile, kind, why) in
        [("nesting", "paths", "inner jails"), ("static", "paths", "files.live"), ("host", "hosts", "host's network")]
    {
        host.jail(&["--profile", &format!("../{profile}.toml"), "--ask", kind]).sh("true").ends(125, &[why]);
    }
    host.jail(&["--ask", "files"]).sh("true").ends(125, &["hosts, paths"]);
}
