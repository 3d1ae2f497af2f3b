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
fn a_built_in_path_that_appears_is_set_aside() {
    as_each_user(|host| {
        host.repository("work");
        for (make, path) in [
            ("mkdir d && echo kept > d/settings.json && mv d .claude", ".claude"),
            ("echo kept > .git/commondir", ".git/commondir"),
            ("echo kept > .mcp.json && chmod 0 .", ".mcp.json"),
            ("echo kept > target && ln -s target .codex", ".codex"),
        ] {
            host.jail(&[]).sh(make).ends(0, &[path, "appeared"]);
            assert!(!host.mode("work", 0o755).has(&format!("work/{path}")));
            assert_eq!(host.sh(&format!("grep -Rh kept {path}.refused-*")).stdout(), "kept");
        }
    });
}

#[test]
fn one_that_appears_again_ends_the_jail() {
    as_each_user(|host| {
        let script = "for i in $(seq 600); do mkdir -p .claude; sleep 0.1; done";
        host.jail(&[]).sh(script).ends(137, &["appeared again", "the jail is ended"]);
        assert!(!host.has("work/.claude"));
    });
}

#[test]
fn a_protected_file_that_the_host_saves_is_protected_again() {
    as_each_user(|host| {
        let script = "for i in $(seq 600); do test -w .git/config || break; sleep 0.1; done; grep -q saved .git/config && echo >> .git/config";
        after(host.repository("work"), &[], "git config a.b saved", script).fails(EROFS);
        after(host, &GUARDED, "git config a.b again", "echo >> .git/config").fails(EROFS);
    });
}

#[test]
fn one_that_the_host_removes_is_watched_from_then_on() {
    as_each_user(|host| {
        host.file("work/.mcp.json", "{}");
        after(host, &[], "rm .mcp.json; sleep 1", "echo kept > .mcp.json").ends(0, &[".mcp.json", "appeared"]);
        assert!(!host.has("work/.mcp.json"));
    });
}

#[test]
fn a_flood_of_signals_to_the_init_does_not_keep_the_jail_alive() {
    let flood = "import os, signal, time
end = time.time() + 60
while time.time() < end:
    os.makedirs('.claude', exist_ok=True)
    for _ in range(1000): os.kill(1, signal.SIGALRM); os.kill(1, signal.SIGCHLD)";
    Host::new().jail(&[]).python(flood).ends(137, &["the jail is ended"]);
}
