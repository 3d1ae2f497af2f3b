//! Secrets and rules on requests, against the server of `api.py`.

mod clients;
mod destinations;
mod holding;
mod indexes;
mod protocols;
mod rules;
mod sources;

use crate::*;

const VALUE: &str = "decoy-0123456789-abcdefghijklmn";
const API: &str = "example.org:8443";
/// Shell functions. `api PATH` sends the token, and `status PATH` prints only the answer's status.
const FUNCTIONS: &str = r#"
    api() { path=$1; shift; curl -sS --path-as-is -H "Authorization: Bearer $TOKEN" "$@" "https://example.org:8443$path"; }
    status() { api "$@" -o /dev/null -w '%{http_code} '; }"#;

/// As an ordinary user.
fn with_api(test: impl Fn(&Machine) + Sync) {
    with_api_as(&[Machine::ordinary], test);
}

fn with_api_as_each_user(test: impl Fn(&Machine) + Sync) {
    with_api_as(&[Machine::new, Machine::ordinary], test);
}

fn with_api_as(users: &[fn() -> Machine], test: impl Fn(&Machine) + Sync) {
    online_as(users, |host| {
        let other = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout untrusted-key.pem \
            -out untrusted-cert.pem -subj /CN=other -addext subjectAltName=DNS:example.org -addext basicConstraints=CA:FALSE";
        Command::new("sh").args(["-c", other]).current_dir(host.file("net/token", VALUE).path("net")).ran().stdout();
        let mut python = Command::new("/usr/bin/python3");
        let mut server = Background::start(python.args(["-c", include_str!("../api.py"), &host.at("net")]));
        assert_eq!(server.line(), "ready");
        test(host);
    });
}

/// A jail whose caller has the value in `TOKEN`, and that may send it to `entry`.
fn with_secret(host: &Machine, entry: &str, more: &[&str]) -> JailCommand {
    allowing(host, &[], &[&["--secret", &format!("TOKEN@{entry}")], more].concat()).env("TOKEN", VALUE)
}

fn script(text: &str) -> String {
    format!("{FUNCTIONS}\n{text}")
}

/// The requests that had the value, since the last time.
fn got_the_value(host: &Machine) -> Vec<String> {
    let lines = logged(host, VALUE);
    host.file("net/log", "");
    lines.iter().map(|line| line.trim_start_matches("api ").replace(&format!(" [{VALUE}]"), "")).collect()
}

/// Makes bare repositories under `/git`, each with one commit.
fn publish_repositories(host: &Machine, names: &[&str]) {
    let make = "git init -q -b main source && echo hello > source/README && git -C source add . &&
        git -C source -c user.name=Test -c user.email=test@example.org commit -qm first &&
        for name; do git clone -q --bare source git/$name; done";
    Command::new("sh").args(["-c", make, "sh"]).args(names).current_dir(host.path("net")).ran().stdout();
}

const COMMIT: &str = "git -c user.name=Test -c user.email=test@example.org commit -qm second";
