//! Protected paths that are missing, or that the host replaces.

use crate::*;

#[test]
fn a_missing_path_that_the_user_protects_cannot_be_made() {
    as_each_user(|host| {
        for attempt in [
            "mkdir ci && echo x > ci/deploy.yml",
            "mkdir d && echo x > d/deploy.yml && mv d ci",
            "mkdir d && echo x > d/deploy.yml && ln -s d ci",
            "mkdir d && echo x > d/deploy.yml && ln -s d l && mv l ci",
            "mkdir ci && echo x > f && ln f ci/deploy.yml",
            "mkdir ci && ln -s ci/deploy.yml l && echo x > l",
            "mkdir -p ci/deploy.yml",
            "mkdir ci && mkfifo ci/deploy.yml",
            "mkdir ci && python3 -c \"import socket; socket.socketpair()[0].bind('ci/deploy.yml')\"",
        ] {
            for protected in [false, true] {
                let flags = ["--protect", if protected { "ci/deploy.yml" } else { "other" }];
                assert_eq!(host.jail(&flags).sh(attempt).status == 0, !protected, "{attempt}");
                assert_eq!(host.has("work/ci/deploy.yml"), !protected, "{attempt}");
                host.sh("rm -rf ci d f l").stdout();
            }
        }
        host.jail(&["--protect", "ci/deploy.yml"])
            .sh("test -z \"$(ls -A)\" && mkdir d && touch d/other && mv d ci")
            .stdout();
        let change = "rm ci/deploy.yml; echo >> ci/deploy.yml; cat ci/deploy.yml";
        assert_eq!(
            after(host, &["--protect", "ci/deploy.yml"], "echo host > ci/deploy.yml", change).ends(0, &[EROFS]).out,
            "host"
        );
    });
}

#[test]
fn a_built_in_path_cannot_be_made() {
    as_each_user(|host| {
        host.repository("work");
        for (make, path) in [
            ("mkdir d && echo x > d/settings.json && mv d .claude", ".claude"),
            ("echo x > .git/commondir", ".git/commondir"),
            ("echo x > target && ln -s target .codex", ".codex"),
            ("ln -s .mcp.json link && echo x > link", ".mcp.json"),
        ] {
            host.jail(&[]).sh(make).fails(EROFS);
            assert!(!host.has(&format!("work/{path}")));
        }
    });
}

#[test]
fn what_the_host_saves_or_removes_stays_protected() {
    as_each_user(|host| {
        after(host.repository("work"), &[], "git config a.b saved", "echo >> .git/config").fails(EROFS);
        after(host.file("work/.mcp.json", "{}"), &[], "rm .mcp.json", "echo x > .mcp.json").fails(EROFS);
    });
}

#[test]
fn what_a_link_among_an_engines_settings_leads_to_is_protected() {
    as_each_user(|host| {
        host.file("work/skills/a/run", "").file("work/skills/b/run", "").link("work/.claude/skills/a", "work/skills/a");
        host.jail(&[]).sh("echo >> skills/b/run").stdout();
        host.jail(&[]).sh("echo >> skills/a/run").fails(EROFS);
    });
}

#[test]
fn a_fifo_in_a_read_grant_cannot_be_written() {
    as_each_user(|host| {
        host.dir("home/pipes").sh("mkfifo ~/pipes/fifo").stdout();
        host.jail(&["--write", "~/pipes"]).sh("echo x 1<> ~/pipes/fifo").stdout();
        for flags in [&["--read", "~/pipes"][..], &["--read", "~/pipes", "--read", "."]] {
            host.jail(flags).sh("echo x 1<> ~/pipes/fifo").cannot_write();
        }
    });
}

#[test]
#[ignore = "needs root"]
fn roots_setuid_file_loses_its_bit_before_it_can_be_mapped() {
    require_root();
    let (host, change) =
        (Machine::new(), "import mmap; file = open('program', 'r+b'); mmap.mmap(file.fileno(), 0)[:3] = b'new'");
    let after_change = |ran: Finished| (ran.status, host.sh("stat -c %a program; cat program").out);
    host.file("work/program", "old").mode("work/program", 0o4755);
    assert_eq!(after_change(host.command("python3").args(["-c", change]).ran()), (0, "4755\nnew".into()));
    host.file("work/program", "old").mode("work/program", 0o4755);
    assert_eq!(after_change(host.jail(&[]).python(change)), (0, "755\nnew".into()));
}

#[test]
fn a_flood_of_signals_to_the_init_does_not_keep_the_jail_alive() {
    let flood = "import os, signal, time
end = time.time() + 20
while time.time() < end:
    open(f'file{time.time()}', 'wb').write(bytes(100_000))
    for _ in range(1000): os.kill(1, signal.SIGALRM); os.kill(1, signal.SIGCHLD)";
    Machine::new().jail(&["--disk", "1MiB"]).python(flood).ends(137, &["disk limit"]);
}
