//! What is never offered, and what a jail cannot do to the person.

use crate::*;

#[test]
fn what_a_rule_covers_is_never_offered() {
    as_each_user(|host| {
        let decoys = [
            ".ssh/id",
            ".aws/credentials",
            ".config/gh/hosts.yml",
            "app/.env",
            "denied/file",
            "site/file",
            ".cache/jail/x",
        ];
        for path in decoys {
            host.file(format!("home/{path}"), "decoy");
        }
        host.repository("other")
            .file("other/scripts/hook", "")
            .link("other/.git/hooks/pre-commit", "other/scripts/hook");
        host.file("home/.bashrc", "").file("home/kept", "").file("home/plain", "").link("data/link", "home/.ssh/id");
        host.file("home/.config/jail/site.toml", "deny = ['~/site']").sh("mkfifo ../data/fifo").stdout();
        let reads = decoys.map(|path| format!("cat ~/{path}")).join("; ");
        let script = format!(
            "{reads}; cat ../data/link ../data/fifo ../data/missing ../audit; ls ~ ~/.config .. / /dev/net /proc/1
            for path in ~/.bashrc ~/kept ~/.config/jail/new ../other/scripts/hook ../other/scripts/hook.tmp/x ../brief.toml /usr/new; do
                true >> $path
            done
            python3 -c 'import os; os.unlink(\"../other/scripts/hook\")'; cat ~/plain"
        );
        let (ran, asked) =
            unanswered(host, &["--deny", "**/.env", "--deny", "~/denied", "--protect", "~/kept"], &script);
        ran.fails(ENOENT);
        assert_eq!(asked, [host.at("home/plain")]);
    });
}

#[test]
fn what_programs_try_by_themselves_is_not_offered() {
    as_each_user(|host| {
        host.repository("work").file("home/.cache/pip/x", "").file("home/.local/lib/x", "").file("home/.inputrc", "");
        host.file("home/.config/git/config", "").file("home/.curlrc", "").file("home/.profile", "");
        let script = "set -e; git status; git commit -q --allow-empty -m x; python3 -c 'import ssl, locale, getpass, tempfile; getpass.getuser()'
            python3 -m pip --version || true; curl --version; bash -lc true; date; id; ls -l; perl -e 1; echo x > /tmp/x; mkdir -p ~/.cache/pip ~/.tool";
        let (ran, asked) = unanswered(host, &["--env", "LANG=de_DE.UTF-8"], script);
        ran.stdout();
        assert_eq!(asked, [""; 0]);
    });
}

#[test]
fn a_deny_holds_inside_what_is_granted() {
    as_each_user(|host| {
        host.file("data/plain", "text\n").file("data/.env", "decoy").file("data/sub/key", "decoy");
        let script =
            "ls ../data >/dev/null; cat ../data/plain; read go; cat ../data/.env ../data/late.env ../data/sub/key";
        let (jail, mut running) = asking(host, &["--deny", "**/*.env", "--deny", "../data/sub/key"], script);
        jail.approve("read", &host.at("data"));
        assert_eq!(running.line(), "text");
        host.file("data/late.env", "decoy");
        running.say("go");
        running.finish().fails(EACCES);
    });
}

#[test]
fn equal_requests_share_an_answer() {
    let host = &Machine::new();
    host.file("data/file", "text\n");
    let (jail, mut running) =
        asking(host, &["--audit", "../audit"], "for i in $(seq 20); do cat ../data/file & done; wait");
    jail.approve("read", &host.at("data/file"));
    assert_eq!(running.finish().stdout().lines().count(), 20);
    assert_eq!(host.events("audit", "request").len(), 1);
}

#[test]
fn only_a_few_requests_wait() {
    let host = &Machine::new();
    for number in 0..30 {
        host.file(format!("data/{number}"), "decoy");
    }
    let (jail, mut running) =
        asking(host, &[], "for i in $(seq 0 29); do { cat ../data/$i || echo refused; } & done; read go; false");
    for _ in 0..25 {
        assert_eq!(running.line(), "refused");
    }
    assert_eq!(jail.requests().len(), 5);
    running.finish().fails("too many requests wait");
}

#[test]
fn the_jails_text_is_escaped() {
    let host = &Machine::new();
    host.file("data/a\x1b[2K\n\u{202e}\\n", "text");
    let program =
        "open('/proc/self/comm', 'w').write('x\\x1b[1m\\ny'); print(open('../data/a\\x1b[2K\\n\\u202e\\\\n').read())";
    host.file("work/odd.py", program);
    let (jail, mut running) = asking(host, &[], "python3 odd.py");
    let shown = host.at("data") + r"/a\u{1b}[2K\n\u{202e}\\n";
    assert_eq!(jail.request("read", &shown)["program"], r"x\u{1b}[1m\ny");
    let table = host.cli(&["requests"]).ran();
    assert!(table.out.contains(&shown) && !table.out.contains(['\x1b', '\u{202e}']), "{}", table.out);
    jail.approve("read", &shown);
    let ran = running.finish();
    assert_eq!((ran.stdout(), ran.err.lines().count(), ran.err.contains(&shown)), ("text", 1, true));
}

#[test]
fn the_disk_limit_covers_a_granted_directory() {
    let host = &Machine::new();
    host.dir("data");
    let script =
        "mkdir ../data/out; for i in $(seq 100); do head -c 4000000 /dev/zero > ../data/out/$i; sleep 0.01; done";
    let (jail, mut running) = asking(host, &["--disk", "8M"], script);
    jail.approve("write", &host.at("data/out"));
    running.finish().fails("disk limit");
    assert!(!host.has("data/out/100"));
}
