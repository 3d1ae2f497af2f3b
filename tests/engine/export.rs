//! `jail export`

use serde_json::json;

use crate::support::*;

fn export(host: &Host, format: &str, flags: &[&str]) -> Ran {
    host.cli(&["export", format]).args(flags).ran()
}

#[test]
fn what_a_format_cannot_say_is_stricter_or_named() {
    let host = Host::new();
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

#[test]
fn a_name_is_never_read_as_a_glob_that_grants() {
    let host = Host::new();
    let ran = export(host.dir("[a-z]"), "srt", &["--write", "../[a-z]"]);
    assert_eq!(ran.ends(0, &["stricter: no access"]).json()["filesystem"]["allowWrite"], json!([host.at("work")]));
}

#[test]
fn systemd_accepts_the_directives_and_reads_names_as_text() {
    let host = Host::new();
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
