//! The network by name. Each test has a network namespace of its own, with no route out.

#[path = "../support/mod.rs"]
mod support;

mod asking;
mod clients;
mod indexes;
mod lists;
mod relaying;
mod secrets;
mod unusual;

use std::process::Command;

use rustix::thread::UnshareFlags;
use support::*;

/// Runs `test` as each user, beside the servers of `servers.py`. They serve `net/www` and write `net/log`.
fn online(test: impl Fn(&Machine) + Sync) {
    online_as(&[Machine::new, Machine::ordinary], test);
}

fn online_as(users: &[fn() -> Machine], test: impl Fn(&Machine) + Sync) {
    require_root();
    for make in users {
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let host = make();
                let _servers = isolate(&host);
                test(&host);
            });
        });
    }
}

/// Moves this thread, and so all that it starts, into new namespaces.
fn isolate(host: &Machine) -> Background {
    #[allow(deprecated, reason = "its hazard is unsharing descriptors, which this does not")]
    rustix::thread::unshare(UnshareFlags::NEWNET | UnshareFlags::NEWNS).unwrap();
    host.file("net/www/index.html", "hello")
        .file("net/log", "")
        .file("net/resolv.conf", "nameserver 127.0.0.1\nsearch .\n");
    let names = ["example.org", "*.example.org", "other.test", "xn--bcher-kva.test"]
        .map(|name| format!("DNS:{name}"))
        .join(",");
    let script = format!(
        "mount --make-rprivate / && mount --bind resolv.conf /etc/resolv.conf && ip link set lo up &&
        ip route add local 198.18.5.1 dev lo &&
        for address in 198.18.7.1 10.9.8.7 203.0.113.7; do ip address add $address dev lo; done &&
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -subj /CN=test -addext subjectAltName={names} -addext basicConstraints=CA:FALSE"
    );
    Command::new("sh").args(["-c", &script]).current_dir(host.path("net")).ran().stdout();
    let mut python = Command::new("/usr/bin/python3");
    let mut servers = Background::start(python.args(["-c", include_str!("servers.py"), &host.at("net")]));
    assert_eq!(servers.line(), "ready");
    servers
}

/// A jail that may reach `hosts`, and trusts the servers' certificate as the caller does.
fn allowing(host: &Machine, hosts: &[&str], more: &[&str]) -> JailCommand {
    let flags: Vec<&str> = hosts.iter().flat_map(|entry| ["--allow-host", entry]).chain(more.iter().copied()).collect();
    trusting(host, host.jail(&flags))
}

fn trusting(host: &Machine, jail: JailCommand) -> JailCommand {
    let variables =
        ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "PIP_CERT", "CARGO_HTTP_CAINFO"];
    variables.iter().fold(jail, |jail, name| jail.env(name, host.path("net/cert.pem")))
}

/// The lines of the servers' log that have `word`.
fn logged(host: &Machine, word: &str) -> Vec<String> {
    host.read("net/log").lines().filter(|line| line.contains(word)).map(String::from).collect()
}
