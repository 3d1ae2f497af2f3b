//! Rules on methods and paths.

use super::*;

const RULES: &str =
    "[[network.rules]]\nhost = 'example.org:8443'\nmethods = ['GET', 'HEAD']\npaths = ['/open/**', '/echo']";

#[test]
#[ignore = "needs root"]
fn only_requests_that_fit_a_rule_reach_the_server() {
    with_api(|host| {
        host.file("work/rules.toml", RULES).file("net/www/open/a", "a").file("net/www/closed", "closed");
        let jail = || with_secret(host, API, &["--profile", "rules.toml", "--audit", "../audit"]);
        let allowed = script("status /open/a; status /open/a -I; status /x/../open/%61?../closed");
        assert_eq!(jail().sh(&allowed).stdout(), "200 200 200");
        assert_eq!(got_the_value(host).last().unwrap(), "GET example.org:8443 /open/%61?../closed");

        let refused =
            r"/closed /open/../closed /open/%2e%2e/closed /open/..%2fclosed /open/%252e%252e/closed /open/..\;/closed";
        let each = script(&format!(
            "for path in {refused}; do status $path; done; status /open/a -X POST; status /echo -X TRACE"
        ));
        assert_eq!(jail().sh(&each).stdout(), ["403"; 8].join(" "));
        assert_eq!(logged(host, "api"), [""; 0]);
        assert_eq!(with_secret(host, API, &[]).sh(&script("api /open/%2e%2e/closed")).stdout(), "closed");

        let ran = jail().sh(&script("api /closed"));
        let why = "GET /closed fits none of the host's rules: GET,HEAD example.org:8443 /open/** /echo (profile, ";
        assert!(ran.stdout().contains(why) && ran.out.contains("rules.toml"), "{ran:?}");
        assert!(host.events("audit", "refused").iter().any(|event| event["rule"].as_str().unwrap().starts_with(why)));
        let overridden = jail()
            .sh(&script("api /echo -H 'X-HTTP-Method-Override: DELETE' -H 'X_Original_URL: /closed' -H 'Kept: 1'"));
        assert!(
            overridden.stdout().contains("Kept")
                && !overridden.out.contains("DELETE")
                && !overridden.out.contains("/closed")
        );
    });
}

#[test]
#[ignore = "needs root"]
fn no_other_entry_leads_around_a_rule() {
    with_api(|host| {
        host.file(
            "work/rules.toml",
            "network.rules = [{ host = 'lan.test', methods = ['HEAD'] }, { host = 'example.org', methods = ['HEAD'] }]",
        );
        let hosts = ["*", "example.org:8080", "10.9.8.7:80"];
        for request in [
            "https://example.org/",
            "http://example.org:8080/",
            "-H 'Host: lan.test' http://10.9.8.7/",
            "-H 'Host: example.org' http://other.test/",
            "--connect-to example.org:443:other.test:443 https://example.org/",
        ] {
            let get = format!("curl -fsS {request}");
            allowing(host, &hosts, &["--profile", "rules.toml"]).sh(&get).fails("rules");
            assert_eq!(allowing(host, &hosts, &[]).sh(&get).stdout(), "hello");
        }
        host.file("work/rules.toml", "network.rules = [{ host = '*.test', methods = ['HEAD'] }]");
        allowing(host, &hosts, &["--profile", "rules.toml"])
            .sh("curl -sS http://10.9.8.7/")
            .fails("*.test, which has rules");
    });
}

#[test]
#[ignore = "needs root"]
fn a_jail_fetches_every_repository_and_pushes_to_one() {
    with_api(|host| {
        publish_repositories(host, &["mine", "theirs"]);
        host.file(
            "work/git.toml",
            "[[network.rules]]\nhost = 'example.org:8443'\npaths = ['/**/info/refs', '/**/git-upload-pack', '/git/mine/git-receive-pack']",
        );
        let push = |name: &str| {
            let clone = format!("git clone -q https://example.org:8443/git/{name} /tmp/r && cd /tmp/r && echo cloned");
            with_secret(host, API, &["--profile", "git.toml"])
                .sh(&format!("{clone} && {COMMIT} --allow-empty && git push -q"))
        };
        assert_eq!(push("mine").stdout(), "cloned");
        let refused = push("theirs");
        assert_eq!(refused.out, "cloned");
        refused.fails("POST /git/theirs/git-receive-pack fits none of the host's rules");
    });
}

#[test]
fn a_bad_rule_is_an_error_at_its_line() {
    let host = Machine::new();
    for (rule, cause) in [
        ("host = '*'", "cannot be for every host"),
        ("host = 'https://example.org'", "is not a host"),
        ("host = 'example.org'\nmethods = []", "no request fits an empty list"),
        ("host = 'example.org'\nmethods = ['GET, HEAD']", "is not an HTTP method"),
        ("host = 'example.org'\npaths = ['repos/**']", "start it with `/`"),
        ("host = 'example.org'\npaths = ['/a[']", "unclosed character class"),
        ("methods = ['GET']", "missing field `host`"),
    ] {
        host.file("work/bad.toml", format!("\n[[network.rules]]\n{rule}"));
        host.jail(&["--profile", "bad.toml"]).run(&["true"]).ends(125, &["bad.toml:2", cause]);
    }
}

#[test]
fn an_export_and_the_hook_open_no_more_than_the_rules() {
    let host = Machine::new();
    host.file("work/rules.toml", RULES);
    let exported = host.sh("jail export srt --profile rules.toml");
    assert!(exported.err.contains("no access to example.org:8443, which has rules"), "{exported:?}");
    let call = r#"{"tool_name": "WebFetch", "tool_input": {"url": "https://example.org:8443/open/../closed"}}"#;
    let answer = host.sh(&format!("echo '{call}' | jail hook --profile rules.toml"));
    assert!(answer.stdout().contains("GET /closed fits none of the host's rules"), "{answer:?}");
}
