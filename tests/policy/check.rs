//! `jail check` and `jail explain`.

use serde_json::json;

use crate::support::*;

#[test]
fn check_shows_each_entry_with_its_layer_and_file() {
    let host = Machine::new();
    host.dir("data").file("p.toml", "files.read = ['../data']").file("s.toml", "deny = ['~/.vault', '*.key']");
    let flags = ["--profile", &host.at("p.toml"), "--site", &host.at("s.toml"), "--env", "TOKEN=decoy"];
    let ran = host.cli(&[&["check", "--json"], &flags[..]].concat()).ran();
    for (list, path, layer, source) in [
        ("readable", host.at("data"), "profile", host.at("p.toml")),
        ("readable", "/usr".into(), "baseline", ":minimal".into()),
        ("writable", host.at("work"), "baseline", "the workspace".into()),
        ("denied", host.at("home/.vault"), "mandatory", host.at("s.toml")),
        ("denied", "**/*.key".into(), "mandatory", host.at("s.toml")),
        ("denied", host.at("home/.ssh"), "mandatory", "built in".into()),
    ] {
        assert!(
            ran.json()[list].as_array().unwrap().contains(&json!({ "path": path, "layer": layer, "source": source })),
            "{path}"
        );
        let text = host.cli(&[&["check"], &flags[..]].concat()).ran();
        assert!(
            text.stdout().lines().any(|line| [&path, layer, &source].iter().all(|part| line.contains(*part))),
            "{path}"
        );
        assert!(!text.out.contains("decoy") && !ran.out.contains("decoy"));
    }
}

#[test]
fn check_reports_every_problem_and_warns() {
    let host = Machine::new();
    host.cli(&["check", "--read", "/no/such", "--write", "~/.ssh/x"])
        .ran()
        .ends(1, &["/no/such does not exist", "mandatory deny"]);
    host.cli(&["check", "--read", "/"]).ran().ends(0, &["warning", "a grant of /"]);
    host.file("work/p.toml", "")
        .cli(&["check", "--profile", "p.toml", "--write", "p.toml"])
        .ran()
        .ends(0, &["could write the policy file"]);
    assert_eq!(
        Machine::ordinary().cli(&["check"]).ran().ends(0, &[]).err.contains("warning"),
        !is_root() && host.sh("id -Gn | grep -wE 'docker|lxd'").status == 0
    );
}

#[test]
#[ignore = "needs root"]
fn check_warns_of_a_group_that_is_as_good_as_root() {
    require_root();
    let script = "mount --bind ../group /etc/group && jail check --user daemon";
    Machine::new()
        .file("group", "docker:x:4242:daemon\n")
        .command("unshare")
        .args(["-m", "sh", "-c", script])
        .ran()
        .ends(0, &["`docker` group"]);
}

#[test]
fn check_names_the_line_that_an_enclosing_jail_lacks() {
    let host = Machine::new();
    let data = host.dir("data").at("data");
    host.jail(&["--read", "../bin"])
        .run(&["jail", "check", "--read", &data])
        .ends(1, &["enclosing jail", &format!("read = [\"{data}\"]")]);
    host.jail(&["--read", "../bin", "--read", &data])
        .run(&["jail", "check", "--write", &data])
        .ends(0, &[&format!("write = [\"{data}\"]")]);
}

#[test]
#[ignore = "needs root"]
fn check_names_the_line_that_an_enclosing_unit_lacks() {
    let host = Machine::new();
    let data = host.dir("data").at("data");
    require_root();
    // What ProtectHome=tmpfs does.
    let script = format!("mount -t tmpfs -o ro none {data} && INVOCATION_ID=1 jail check --read {data}/papers");
    host.command("unshare")
        .args(["-m", "sh", "-c", &script])
        .ran()
        .ends(1, &[&format!("BindReadOnlyPaths={data}/papers")]);
}

#[test]
fn explain_gives_the_decision_and_its_rule() {
    let host = Machine::new();
    host.dir("data").link("work/out", "home/.ssh");
    for (question, path, status, rule) in [
        ("write", "new/file", 0, "the workspace"),
        ("read", "../data/x", 0, "--read"),
        ("write", "../data/x", 1, "--read"),
        ("read", "deep/a.env", 1, "deny *.env (profile, --deny)"),
        ("read", "out/id", 1, "mandatory"),
        ("write", ".mcp.json", 1, "protect"),
        ("read", "/etc/shadow", 1, "no rule"),
        ("read", "~/notes", 1, "of its own"),
    ] {
        let explain = |more: &[&str]| {
            host.cli(&[&["explain", "--read", "../data", "--deny", "*.env", question, path], more].concat()).ran()
        };
        assert!(explain(&[]).ends(status, &[]).out.contains(rule), "{path}");
        assert_eq!(explain(&["--json"]).json()["allowed"], status == 0);
    }
    host.cli(&["explain", "--profile", "nonesuch", "read", "x"]).ran().ends(2, &["unknown profile"]);
    host.cli(&["explain", "eat", "x"]).ran().ends(2, &[]);
}

#[test]
fn explain_does_not_tell_whether_a_denied_path_exists() {
    let host = Machine::new();
    let paths = ["~/.ssh/id", "~/notes", "a.env", "secret/link", "~/link/file", "secret/link/../../file"];
    let answers = || {
        paths.map(|path| {
            host.cli(&["explain", "--json", "--deny", "*.env", "--deny", "secret", "read", path])
                .ran()
                .ends(1, &[])
                .json()
        })
    };
    let before = answers();
    host.file("home/.ssh/id", "").file("home/notes", "").file("work/a.env", "").file("work/file", "");
    host.link("work/secret/link", "work/file").link("home/link", "work");
    assert_eq!(answers(), before);
}
