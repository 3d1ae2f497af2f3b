//! Where a secret's value comes from.

use super::*;

const ROTATED: &str = "rotated-decoy-that-is-longer-than-the-first";

#[test]
#[ignore = "needs root"]
fn a_rotated_token_works_at_once_and_stays_out_of_the_jail() {
    with_api(|host| {
        for from in ["file = '~/keys/token'", "command = ['cat', '~/keys/token']"] {
            host.file("work/from.toml", format!("secrets.TOKEN.from.{from}"));
            host.file("net/token", VALUE).file("home/keys/token", format!("\u{feff}{VALUE}\r\n"));
            let shown: &[&str] = if from.starts_with("file") { &["--read", "~/keys"] } else { &[] };
            let jail = with_secret(host, API, &[&["--profile", "from.toml"], shown].concat()).env("TOKEN", "unused");
            let mut running =
                jail.start(&script("api /; echo; read line; api / -d body; api /echo -i; cat ~/keys/token"));
            assert_eq!(running.line(), "hello");
            host.file("net/token", ROTATED).file("home/keys/new", ROTATED).sh("mv ~/keys/new ~/keys/token").stdout();
            running.say("");
            let ran = running.finish();
            assert!(ran.out.starts_with("bodyHTTP/1.1 200") && !ran.out.contains("decoy"), "{ran:?}");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_source_that_fails_later_leaves_the_answer_as_it_is() {
    with_api(|host| {
        host.file("home/token", ROTATED).file("work/from.toml", "secrets.TOKEN.from.file = '~/token'");
        let jail = with_secret(host, API, &["--profile", "from.toml"]);
        let mut running = jail.start(&script("status /; echo; read line; status /; false"));
        assert_eq!((running.line().trim(), logged(host, "api").len()), ("401", 1));
        host.sh("rm ~/token").stdout();
        running.say("");
        assert_eq!(running.finish().ends(1, &["cannot read the secret TOKEN again"]).out, "401");
    });
}

#[test]
fn a_command_gets_no_variable_that_leads_to_what_a_jail_wrote() {
    let host = Machine::new();
    let plant = format!("open('{}', 'w')", host.at("ran"));
    host.file("work/sitecustomize.py", &plant).file("safe/sitecustomize.py", &plant).file(
        "from.toml",
        "secrets.TOKEN = { hosts = ['example.org'], from.command = ['/usr/bin/python3', '-Bc', 'print(\"decoy-decoy\")'] }",
    );
    for (dir, runs) in [("work", false), ("safe", true)] {
        let jail = host.jail(&["--profile", "../from.toml"]).env("PYTHONPATH", format!("/usr/lib:{}", host.at(dir)));
        jail.run(&["true"]).stdout();
        assert_eq!(host.has("ran"), runs);
    }
}

#[test]
fn a_value_that_cannot_be_used_stops_the_start_and_is_never_shown() {
    let host = Machine::new();
    let refuses = |jail: JailCommand, cause: &str| {
        let ran = jail.run(&["true"]);
        assert!(!ran.ends(125, &[cause]).err.contains("decoy"), "{ran:?}");
    };
    for (flag, cause) in [
        ("TOKEN=decoy@example.org", "takes no value"),
        ("decoy", "needs a name and a host"),
        ("decoy-1@example.org", "no name for a secret"),
        ("TOKEN@*", "cannot be for every host"),
        ("TOKEN@example.org", "the secret TOKEN: no such variable is set"),
    ] {
        refuses(host.jail(&["--secret", flag]), cause);
    }
    let from = |source: &str| {
        host.file("from.toml", format!("[secrets.TOKEN]\nhosts = ['example.org']\nfrom = {{ {source} }}"));
        host.jail(&["--profile", "../from.toml"])
    };
    for (content, cause) in [
        ("\n".to_owned(), "is empty"),
        ("decoy".into(), "fewer than 8"),
        ("decoy-one\ndecoy-two".into(), "not one line"),
        ("decoy".repeat(4000), "limit of 16 KiB"),
    ] {
        host.file("home/token", content);
        refuses(from("file = '~/token'"), cause);
    }
    host.file("home/token", VALUE).link("work/link", "home/token").file("work/get", format!("echo {VALUE}"));
    for (source, cause) in [
        ("file = '~/missing'".to_owned(), "is missing"),
        ("file = 'token'".into(), "is relative"),
        (format!("file = '{}'", host.at("work/link")), "through a link in"),
        (format!("command = ['sh', '{}']", host.at("work/get")), "which the jail can write"),
        ("command = ['./get']".into(), "is not on PATH"),
        ("command = ['sh', '-c', 'echo decoy-decoy | tee /dev/stderr; exit 3']".into(), "exit status: 3"),
        ("command = ['yes', 'decoy']".into(), "limit of 16 KiB"),
        ("command = []".into(), "either a `file`"),
    ] {
        refuses(from(&source), cause);
    }
    assert_eq!(from("file = '~/token'").sh("echo ${#TOKEN}").stdout(), VALUE.len().to_string());
}
