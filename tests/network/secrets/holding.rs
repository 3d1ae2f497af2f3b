//! Nothing in a jail, and nothing that `jail` writes, holds a secret.

use std::fs;

use serde_json::json;

use super::*;

#[test]
#[ignore = "needs root"]
fn nothing_that_the_jail_can_read_has_the_value() {
    with_api_as_each_user(|host| {
        host.file("work/token", VALUE)
            .file("work/file.toml", format!("secrets.TOKEN.from.file = '{}'", host.at("work/token")));
        let flags = ["--profile", "file.toml", "--env", "*", "--audit", "../audit", "--report", "../report"];
        // The system's programs are the host's own, and so hold nothing new. The pattern is not the value.
        let search = script(
            "api /; grep -rlsD skip 'decoy-012345678[9]' . ~ /etc /run /tmp /var /dev/shm /proc/*/environ /proc/*/cmdline; true",
        );
        let copy = format!("https://me:{VALUE}@example.org");
        let ran = with_secret(host, API, &flags).env("COPY", &copy).env("JAIL_LOG", "debug").sh(&search);
        assert_eq!(ran.stdout(), "hello");
        assert!(![ran.err.clone(), host.read("audit"), host.read("report")].concat().contains("decoy"));
        let found = allowing(host, &[API], &["--env", "*"]).env("COPY", &copy).sh(&search);
        assert!(found.out.contains("./token") && found.out.contains("/environ"), "{found:?}");
    });
}

#[test]
#[ignore = "needs root"]
fn the_audit_log_has_each_request_that_used_a_secret() {
    with_api_as_each_user(|host| {
        let requests = script("api /a?query; api /a?query; api /b -X DELETE; curl -s https://example.org:8443/none");
        with_secret(host, API, &["--audit", "../audit"]).sh(&requests).stdout();
        let used = host.events("audit", "secret");
        let seen = Vec::from_iter(
            used.iter().map(|event| json!(["secrets", "method", "host", "port", "path"].map(|key| &event[key]))),
        );
        let expected = |method, path| json!([["TOKEN"], method, "example.org", 8443, path]);
        assert_eq!(seen, [expected("GET", "/a"), expected("GET", "/a"), expected("DELETE", "/b")]);
    });
}

#[test]
#[ignore = "needs root"]
fn a_confined_process_holds_the_secrets_and_starts_anew_if_it_dies() {
    with_api_as_each_user(|host| {
        let jail = NamedJail::new(host);
        let mut running = trusting(host, jail.run(&["--secret", &format!("TOKEN@{API}")]))
            .env("TOKEN", VALUE)
            .start(&script("api /; echo; read line; api /; echo"));
        assert_eq!(running.line(), "hello");
        let supervisor = jail.supervisor();
        let read = |pid: &str, file: &str| {
            String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).unwrap()).into_owned()
        };
        assert_eq!(read(&supervisor.to_string(), "coredump_filter").trim(), "00000000");
        let children = Command::new("pgrep").args(["-P", &supervisor.to_string()]).ran();
        assert!(children.stdout().lines().all(|pid| !read(pid, "environ").contains(VALUE)));

        let holder = children.stdout().lines().find(|pid| read(pid, "comm") == "jail-secrets\n").unwrap();
        let status = read(holder, "status");
        for line in ["NoNewPrivs:\t1", "Seccomp:\t2", "CapPrm:\t0000000000000000"] {
            assert!(status.contains(line), "{status}");
        }
        assert!(!status.contains("Uid:\t0\t"), "{status}");
        assert_ne!(host.sh(&format!("[ $(id -u) != 0 ] && cat /proc/{holder}/maps")).status, 0, "it is not dumpable");
        let pid = rustix::process::Pid::from_raw(holder.parse().unwrap()).unwrap();
        rustix::process::kill_process(pid, rustix::process::Signal::KILL).unwrap();
        eventually("it has died", || read(holder, "status").contains("zombie"));
        running.say("");
        assert_eq!(running.line(), "hello");
    });
}

#[test]
#[ignore = "needs root"]
fn a_jail_that_stays_has_one_placeholder_whatever_a_command_passes() {
    with_api_as_each_user(|host| {
        let jail = NamedJail::new(host);
        let start = format!(
            "SSL_CERT_FILE={} TOKEN={VALUE} jail start --name {} --secret TOKEN@{API}",
            host.at("net/cert.pem"),
            jail.name
        );
        host.sh(&start).stdout();
        let show = script(r#"api /; echo " $TOKEN""#);
        let (plain, passed) = (jail.sh(&show), jail.exec(&["--env", "TOKEN"]).env("TOKEN", VALUE).sh(&show));
        assert!(plain.stdout().starts_with("hello jail_") && plain.out == passed.out, "{plain:?} {passed:?}");
    });
}

#[test]
fn check_explain_and_save_say_where_a_secret_goes() {
    let host = Machine::new();
    host.file(
        "work/api.toml",
        "secrets.KEY = { hosts = ['*.example.org'], from.command = ['touch', 'decoy-argument'] }
        network.rules = [{ host = 'api.example.org', methods = ['get'], paths = ['/v1/**'] }]",
    );
    let jail =
        |words: &str| host.sh(&format!("TOKEN={VALUE} jail {words} --profile api.toml --secret TOKEN@other.test"));
    let check = jail("check --json");
    let entries = |list: &str| {
        Vec::from_iter(check.json()["sources"][list].as_array().unwrap().iter().map(|item| item["entry"].clone()))
    };
    let key = "KEY to *.example.org, from the command touch";
    assert_eq!(entries("secrets"), [key, "TOKEN to other.test, from your variable"]);
    assert_eq!(entries("rules"), ["GET api.example.org /v1/**"]);
    let explained = jail("explain connect api.example.org:443");
    assert!(
        explained.stdout().contains("\n  only for GET api.example.org /v1/** (profile, ")
            && explained.out.contains(key)
    );
    assert!(!explained.out.contains("TOKEN"));
    for ran in [check, explained, jail("check"), jail("check --spec")] {
        assert!(!ran.stdout().contains("decoy") && !ran.err.contains("decoy"), "{ran:?}");
    }
    assert_ne!(
        jail("check --json").json()["revision"],
        host.sh("jail check --json --profile api.toml").json()["revision"]
    );

    host.sh("jail save --secret TOKEN@other.test").stdout();
    assert!(host.sh(&format!("TOKEN={VALUE} jail run -- printenv TOKEN")).stdout().starts_with("jail_"));
}
