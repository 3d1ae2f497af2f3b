//! The policy holds for every command, and each is told what was refused.

use crate::*;

#[test]
fn git_hooks_are_protected_from_every_command() {
    as_each_user(|host| {
        let jail = start(host.repository("work"), &[]);
        jail.sh("touch new && git add new && git commit -qm new && git init -q later").stdout();
        for hook in [".git/hooks/pre-commit", "later/.git/hooks/pre-commit", ".git/hooks/pre-commit"] {
            jail.sh(&format!("touch {hook}")).ends(1, &[EROFS, &format!("refused to change {hook}")]);
            assert!(!host.has(&format!("work/{hook}")));
        }
        start(host, &["--write", ".git/hooks"]).sh("touch .git/hooks/pre-commit").stdout();
    });
}

#[test]
fn a_deny_glob_holds_for_a_file_that_appears_between_commands() {
    as_each_user(|host| {
        let (guarded, open) = (start(host, &["--deny", "*.env"]), start(host, &[]));
        guarded.assert_alive();
        host.file("work/late.env", "decoy").file("work/late.txt", "text");
        assert_eq!(open.sh("cat late.env").stdout(), "decoy");
        assert_eq!(guarded.sh("cat late.txt").stdout(), "text");
        guarded.sh("cat late.env").fails(EACCES);
    });
}

#[test]
fn the_guard_serves_what_stays_when_no_client_is_left() {
    as_each_user(|host| {
        let jail = start(host.file("work/a.env", "decoy"), &["--deny", "*.env"]);
        jail.sh("{ until test -e go; do sleep 0.05; done; cat a.env; mv new result; } > new 2>&1 &").stdout();
        host.file("work/go", "");
        eventually("it has tried", || host.has("work/result"));
        assert!(host.read("work/result").contains(EACCES));
    });
}

#[test]
fn a_command_is_as_confined_as_under_run() {
    as_each_user(|host| {
        let state =
            "grep -E '^(Uid|Gid|Groups|Cap|NoNewPrivs|Seccomp:)' /proc/self/status; cat ~/notes 2>&1; ulimit -c";
        let under_run = host.file("home/notes", "decoy").jail(&[]).sh(state);
        assert!(host.sh(state).stdout().contains("decoy") && under_run.stdout().contains(ENOENT));
        let jail = start(host, &[]);
        assert_eq!(jail.sh(state).stdout(), under_run.out);
        jail.sh("unshare -U true").fails(EPERM);
    });
}

#[test]
fn a_refusal_is_named_to_each_running_command_and_again_to_each_new_one() {
    as_each_user(|host| {
        let jail = start(host, &[]);
        for (probe, notice) in
            [("getent hosts other.test", "refused other.test"), ("touch .mcp.json", "refused to change .mcp.json")]
        {
            let mut other = jail.cat();
            for _ in 0..2 {
                let ran = jail.sh(&format!("{probe}; {probe}; false"));
                assert_eq!(ran.ends(1, &[]).err.matches(notice).count(), 1, "{ran:?}");
            }
            other.signal(rustix::process::Signal::TERM);
            eventually("it has ended", || other.child.try_wait().unwrap().is_some());
            other.finish().ends(143, &[notice]);
            assert_eq!(jail.sh("true").ends(0, &[]).err, "");
        }
    });
}

#[test]
fn the_audit_log_records_a_commands_refusals() {
    as_each_user(|host| {
        let jail = start(host, &["--audit", "../audit"]);
        jail.sh("getent hosts other.test; true").stdout();
        jail.end("stop").stdout();
        let events: Vec<Value> = host.read("audit").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert_eq!(events[0]["event"], "start");
        assert!(events.iter().any(|event| event["event"] == "refused" && event["host"] == "other.test"));
        assert!(events.iter().all(|event| event["jail"] == jail.name));
    });
}

/// Commits new content for a protected file to the branch `side`, without touching the file.
const PLANT: &str = "blob=$(echo planted | git hash-object -w --stdin); export GIT_INDEX_FILE=/tmp/index
    git read-tree HEAD; git update-index --add --cacheinfo 100644,$blob,.mcp.json
    git branch side $(git commit-tree -p HEAD -m side $(git write-tree))";

#[test]
fn its_commits_are_not_the_hosts_in_a_repository_that_the_host_made_after_the_start() {
    as_each_user(|host| {
        host.repository("work");
        let jail = start(host, &[]);
        host.repository("work/late");
        host.sh(
            "cd late; git switch -qc hosts; echo hosts > .mcp.json; git add -A; git commit -qm x; git switch -q main",
        )
        .stdout();
        jail.exec(&["--cwd", "late"]).run(&["sh", "-ec", PLANT]).stdout();
        jail.end("stop").stdout();
        let switch = |branch| host.sh(&format!("cd late; jail run -- git switch -q {branch}; cat .mcp.json")).out;
        assert_eq!(switch("hosts"), "hosts");
        assert_eq!(switch("side"), "hosts");
    });
}

#[test]
fn what_the_host_commits_while_the_jail_has_no_process_is_the_hosts() {
    as_each_user(|host| {
        host.repository("work");
        let jail = start(host, &[]);
        jail.exec(&[]).run(&["sh", "-ec", PLANT]).stdout();
        // The supervisor answers this after it has closed the record.
        jail.assert_alive();
        host.sh("git switch -qc hosts; echo hosts > .mcp.json; git add -A; git commit -qm x; git switch -q main")
            .stdout();
        assert_eq!(jail.sh("git switch -q hosts; cat .mcp.json").stdout(), "hosts");
        assert_eq!(jail.sh("git switch -q side; cat .mcp.json").stdout(), "hosts");
    });
}
