//! `jail export`

use serde_json::json;

use crate::support::*;

fn export(host: &Machine, format: &str, flags: &[&str]) -> Finished {
    host.cli(&["export", format]).args(flags).ran()
}

#[test]
fn what_a_format_cannot_say_is_stricter_or_named() {
    let host = Machine::new();
    let flags = ["--allow-host", "example.org", "--allow-host", "*", "--deny", "*.env", "--disk", "1GiB"];
    for format in ["srt", "claude"] {
        let ran = export(&host, format, &flags);
        let settings = ran.ends(0, &["stricter: `*` is left out", "not enforced: deny globs", "disk"]).json();
        let settings = settings.get("sandbox").unwrap_or(&settings);
        assert_eq!(settings["network"]["allowedDomains"], json!(["example.org:80", "example.org:443"]));
        assert!(settings["filesystem"]["denyRead"].as_array().unwrap().contains(&json!(host.at("work/**/*.env"))));
    }
    let ran = export(&host, "codex", &flags);
    let profile: toml::Table = ran.ends(0, &["stricter: no network", "disk"]).out.parse().unwrap();
    assert_eq!(profile["permissions"]["jail"]["network"]["enabled"].as_bool(), Some(false));
    let ran = export(&host, "systemd", &flags);
    assert!(ran.ends(0, &["stricter: no network", "not enforced: the disk limit"]).out.contains("PrivateNetwork=yes"));
    export(&host, "srt", &["--read", "missing"]).ends(1, &["does not exist"]);
}

#[track_caller]
fn lists(list: &serde_json::Value, entry: String) -> bool {
    list.as_array().unwrap().contains(&entry.into())
}

#[test]
fn claude_is_denied_all_of_a_directory_with_a_grant_in_it_unless_that_is_the_workspace() {
    let host = Machine::new();
    host.dir("work/private/open").dir("work/ci/out");
    let rule = |tool: &str, path: &str| format!("{tool}(/{})", host.at(path));
    let flags = ["--deny", "private", "--read", "private/open", "--protect", "ci", "--write", "ci/out"];
    let ran = export(&host, "claude", &flags);
    let notes = ["private", "ci"].map(|dir| format!("stricter: all of {}/{dir} is", host.at("work")));
    let denied = &ran.ends(0, &[&notes[0], &notes[1]]).json()["permissions"]["deny"];
    assert!(lists(denied, rule("Read", "work/private")) && lists(denied, rule("Edit", "work/private")));
    assert!(lists(denied, rule("Edit", "work/ci")) && !lists(denied, rule("Read", "work/ci")));

    host.dir("all/mine").file("site.toml", format!("workspacesRoot = '{}'", host.at("all")));
    let ran = export(&host, "claude", &["--site", "../site.toml", "--workspace", "../all/mine"]);
    let note = format!("not enforced: {} holds the workspace", host.at("all"));
    assert!(!lists(&ran.ends(0, &[&note]).json()["permissions"]["deny"], rule("Read", "all")));
}

#[test]
fn a_deny_is_kept_where_it_is_writable_in_sys_or_behind_a_link() {
    let host = Machine::new();
    host.dir("shelf").dir("work/v1").link("work/current", "work/v1");
    let flags = ["--read=../shelf", "--deny=../shelf/a", "--deny=later", "--deny=/sys/kernel", "--deny=current/*.key"];
    let files = &export(&host, "srt", &flags).json()["filesystem"];
    assert!(lists(&files["denyWrite"], host.at("work/later")) && !lists(&files["denyWrite"], host.at("shelf/a")));
    assert!(lists(&files["denyRead"], "/sys/kernel".into()) && lists(&files["denyRead"], host.at("work/v1/*.key")));

    let closed = r#"InaccessiblePaths="-/sys/kernel""#;
    assert!(export(&host, "systemd", &flags).ends(0, &["not enforced: /sys is readable"]).out.contains(closed));
    assert!(!export(&host, "systemd", &[]).stdout().contains(closed));
}

#[test]
fn a_name_is_never_read_as_a_glob_that_grants() {
    let host = Machine::new();
    let ran = export(host.dir("[a-z]"), "srt", &["--write", "../[a-z]"]);
    assert_eq!(ran.ends(0, &["stricter: no access"]).json()["filesystem"]["allowWrite"], json!([host.at("work")]));
}

#[test]
fn systemd_accepts_the_directives_and_reads_names_as_text() {
    let host = Machine::new();
    host.dir("a %h \"b\": \\c").dir("line\nExecStartPre=x").file("work/prod.env", "");
    for profile in ["command", "service"] {
        let flags = ["--profile", profile, "--read", "../a %h \"b\": \\c", "--deny", "*.env", "--timeout", "90s"];
        let ran = export(&host, "systemd", &flags);
        host.file("work/test.service", format!("{}\nExecStart=/bin/true\n", ran.stdout()));
        assert_eq!(host.sh("systemd-analyze verify ./test.service 2>&1").stdout(), "");
        let read = host.sh("SYSTEMD_LOG_LEVEL=debug systemd-analyze verify ./test.service 2>&1");
        for part in [host.at("a %h \"b\": \\c"), format!("InaccessiblePaths: -{}", host.at("work/prod.env"))] {
            assert!(read.stdout().contains(&part), "no {part}");
        }
        assert!(ran.out.contains("RuntimeMaxSec=90000ms"));
    }
    export(&host, "systemd", &["--read", "../line\nExecStartPre=x"]).ends(1, &["control character"]);
}
