//! A refused change prints one line with its key or path, and the flag in that line allows it.

use crate::*;

#[test]
fn the_flag_that_is_named_allows_the_change() {
    for new_machine in each_user() {
        for (change, named) in [
            ("git config core.pager less", "`core.pager`"),
            ("git remote add a 'ext::sh -c x'", "`remote.a.url`"),
            ("git remote add a https://example.org/a && git config remote.a.promisor true", "example.org"),
            ("touch .git/hooks/pre-push", ".git/hooks/pre-push"),
            ("git init -q s && touch s/.git/hooks/pre-push", "s/.git/hooks/pre-push"),
            ("echo {} > .mcp.json", ".mcp.json"),
            ("mkdir .agents && touch .agents/x", ".agents"),
            ("git commit -qm x --allow-empty && git rebase -qx true HEAD~1", "`exec`"),
            (
                "mkdir .git/rebase-apply && echo \" '--build-fake-ancestor=x'\" > a && mv a .git/rebase-apply/apply-opt",
                "ancestor",
            ),
            (
                "mkdir .git/rebase-merge && echo ' --index-output=x' > a && mv a .git/rebase-merge/strategy_opts",
                "index-output",
            ),
            ("git worktree add -q -b w \"$(printf 's\\nexec x')\" 2> /dev/null", "control character"),
            ("ln -s x .git/link", ".git/link"),
        ] {
            let host = new_machine();
            let ran = host.repository("work").jail(&[]).sh(change);
            let lines: Vec<&str> = ran.err.lines().filter_map(|line| Some(line.split_once("jail: ")?.1)).collect();
            assert!(ran.status != 0 && matches!(lines[..], [line] if line.contains(named)), "{change}: {ran:?}");
            let flag: Vec<&str> = lines[0].rsplit('`').nth(1).unwrap().split(' ').collect();
            host.sh("rm -rf .git s*").stdout();
            assert_eq!(
                host.repository("work").jail(&flag).sh(change).ends(0, &[]).err.matches("jail: ").count(),
                0,
                "{change}"
            );
        }
    }
}

#[test]
fn keys_of_the_hosts_stay_beside_harmless_changes() {
    as_each_user(|host| {
        host.repository("work")
            .sh("git config core.pager less; git remote add a b; git config remote.a.uploadpack c")
            .stdout();
        host.jail(&[]).sh("git config user.name A && git remote remove a").stdout();
        host.jail(&[]).sh("git config --unset core.pager").fails("`core.pager`");
        let partial = "git remote add a https://example.org/a && git config remote.a.promisor true";
        host.jail(&["--allow-host", "example.org"]).sh(partial).stdout();
        host.jail(&[]).sh("git remote set-url a https://other.example.org/a").fails("other.example.org");
        assert_eq!(host.sh("git config core.pager; git config user.name").stdout(), "less\nA");
    });
}

#[test]
fn a_long_header_takes_no_memory_for_each_key() {
    let host = Machine::new();
    host.repository("work")
        .file("work/.gitmodules", format!("[a \"{}\"]\n{}", "x".repeat(400_000), "k\n".repeat(100_000)));
    host.sh("ulimit -v 2000000; jail run -- true").stdout();
}

#[test]
fn a_denied_part_of_the_repository_leaves_the_workspace_writable() {
    as_each_user(|host| {
        host.repository("work").file("work/team", "").sh("git config include.path ../team").stdout();
        for denied in [".git", ".git/config", ".git/hooks", "team"] {
            assert_eq!(
                host.jail(&["--deny", denied]).sh("touch new && mkdir -p a/b && mv a/b c && rmdir c").ends(0, &[]).err,
                ""
            );
        }
    });
}

#[test]
fn names_that_only_look_like_gits_are_free() {
    as_each_user(|host| {
        let script = "mkdir -p src/hooks src/objects src/refs && touch src/config src/hooks/pre-commit && ln -s config src/link
            git branch hooks/pre-commit && git branch config && git update-ref refs/remotes/a/HEAD HEAD && git update-ref refs/remotes/a/config HEAD
            git init -q /tmp/own && touch /tmp/own/.git/hooks/pre-commit && mkdir -p deep/.claude && touch deep/.mcp.json";
        assert_eq!(host.repository("work").jail(&[]).run(&["sh", "-ec", script]).ends(0, &[]).err, "");
    });
}

#[test]
fn the_hook_refuses_the_same_writes() {
    as_each_user(|host| {
        let before = "git clone -q . deep/s; git -C deep/s config core.hooksPath h; mkdir objects refs";
        host.repository("work").sh(before).stdout();
        let answer = |path: &str| {
            let call = serde_json::json!({ "tool_name": "Write", "tool_input": { "file_path": path } });
            host.file("call", call.to_string()).sh("jail hook < ../call").json()["hookSpecificOutput"]["permissionDecision"].clone()
        };
        for path in [
            ".agents/x",
            ".git/rebase-merge/git-rebase-todo",
            ".git/refs/heads/x",
            "deep/s/.git/config",
            "deep/s/.git/hooks/x",
            "deep/s/h/pre-commit",
            "new/.git",
            "new/.git/config",
            "HEAD",
        ] {
            assert_eq!(answer(path), "deny", "{path}");
        }
        for path in ["deep/s/config", "deep/HEAD", ".git/info/exclude"] {
            assert_eq!(answer(path), "allow", "{path}");
        }
    });
}
