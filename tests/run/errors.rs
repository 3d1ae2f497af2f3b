//! A start that fails says why and what to do, and the command never runs.

use crate::support::*;

#[test]
fn bad_flags_are_named() {
    as_each_user(|host| {
        host.file("work/file", "");
        for (flags, words) in [
            (&["--read", "/no/such"][..], &["--read", "/no/such does not exist", "create it"][..]),
            (&["--workspace", "file"], &["is not a directory"]),
            (&["--memory", "lots"], &["--memory", "512MiB"]),
            (&["--memory", "512"], &["too small", "512MiB"]),
            (&["--cpu", "0"], &["--cpu", "200%"]),
            (&["--tasks=-1"], &["--tasks", "whole number"]),
            (&["--timeout", "soon"], &["--timeout", "30s"]),
            (&["--env", "=x"], &["--env", "not a valid variable"]),
            (&["--name", "a/b"], &["not a valid name"]),
            (&["--read", "/proc/1"], &["/proc of its own"]),
            (&["--read", "*.txt"], &["only `deny`"]),
            (&["--deny", "."], &["denies the workspace"]),
            (&["--profile", "ofice"], &["unknown profile", "did you mean `office`"]),
            (&["--report", "/no/such/report"], &["cannot write /no/such/report"]),
            (&["--no-such-flag"], &["--no-such-flag"]),
        ] {
            host.jail(flags).sh("touch ran").ends(125, words);
        }
        assert!(!host.has("work/ran"));
    });
}

#[test]
fn a_failed_start_has_a_report() {
    let host = Machine::new();
    for flags in [["--read", "/no/such"], ["--profile", "nonesuch"]] {
        host.file("report", "stale").jail(&[&flags[..], &["--report", "../report"]].concat()).sh("true").ends(125, &[]);
        assert_eq!(host.json("report")["outcome"], "setupFailed");
    }
}

#[test]
fn a_report_is_not_written_through_a_planted_link_nor_forged() {
    as_each_user(|host| {
        host.file("home/.bashrc", "mine").link("work/report", "home/.bashrc");
        for flags in
            [&["--report", "report"][..], &["--report", "report", "--profile", "nonesuch"], &["--audit", "report"]]
        {
            host.jail(flags).sh("true").ends(125, &[]);
        }
        assert_eq!(host.read("home/.bashrc"), "mine");
        host.jail(&["--report", "own"]).sh("rm own; echo '{}' > own; exit 7").ends(7, &[]);
        assert_eq!(host.json("work/own")["exitCode"], 7);
    });
}

#[test]
fn a_program_that_cannot_run_gives_126_or_127() {
    as_each_user(|host| {
        host.file("work/plain", "echo text")
            .file("home/tools/tool", "#!/bin/sh\necho ran")
            .mode("home/tools/tool", 0o755);
        host.jail(&[]).run(&["no-such-program"]).ends(127, &["no-such-program", "not found"]);
        host.jail(&[]).run(&["./plain"]).ends(126, &[EACCES]);
        assert_eq!(host.mode("work/plain", 0o755).jail(&[]).run(&["./plain"]).stdout(), "text");

        let tool = |flags| host.jail(flags).env("PATH", host.at("home/tools")).run(&["tool"]);
        tool(&[]).ends(127, &["is in the hidden home", "--read ~/tools"]);
        assert_eq!(tool(&["--read", "~/tools"]).stdout(), "ran");
        host.file("work/script", format!("#!{}", host.at("home/tools/tool"))).mode("work/script", 0o755);
        host.jail(&[]).run(&["./script"]).ends(127, &["--read ~/tools"]);
    });
}

#[test]
fn an_absent_kernel_feature_is_named() {
    as_each_user(|host| {
        for (call, errno, words) in [
            ("clone3", "ENOSYS", ["namespaces", "Linux 5.15"]),
            ("clone3", "EINVAL", ["namespaces", "CONFIG_USER_NS"]),
            ("seccomp", "EINVAL", ["seccomp filter", "CONFIG_SECCOMP_FILTER"]),
            ("fsopen", "ENOSYS", ["root", "Linux 5.15"]),
            ("close_range", "ENOSYS", ["descriptors", "Linux 5.15"]),
        ] {
            host.with_fault(&format!("{call}:error={errno}"), "jail run -- touch ran").ends(125, &words);
        }
        assert!(!host.has("work/ran"));
    });
}

#[test]
fn doctor_says_what_holds() {
    as_each_user(|host| {
        let health = |ran: &Finished, check: &str| {
            ran.json()["findings"].as_array().unwrap().iter().find(|found| found["check"] == check).unwrap()["health"]
                .clone()
        };
        assert_eq!(health(host.cli(&["doctor", "--json"]).ran().ends(0, &[]), "namespaces"), "ok");
        assert_eq!(
            health(host.with_fault("clone3:error=EPERM", "jail doctor --json").ends(1, &[]), "namespaces"),
            "broken"
        );
        assert_eq!(
            health(&host.with_fault("landlock_create_ruleset:error=ENOSYS", "jail doctor --json"), "landlock"),
            "limited"
        );
    });
}

#[test]
fn jail_log_turns_on_a_debug_log_without_the_values_of_variables() {
    let host = Machine::new();
    let run = |level| host.jail(&["--env", "TOKEN=decoy"]).env("JAIL_LOG", level).sh("true");
    assert_eq!(run("off").ends(0, &[]).err, "");
    assert!(!run("debug").ends(0, &["TOKEN", "bind-mount /usr", "the jail has ended"]).err.contains("decoy"));
    run("jail=loud").ends(0, &["JAIL_LOG"]);
}
