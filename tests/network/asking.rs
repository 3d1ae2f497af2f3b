//! Requests for hosts, and the programs that follow requests. One of those sees every jail of its network namespace.

use serde_json::{Value, json};

use crate::*;

const CURL: &str = "curl -fsS https://example.org/";

fn asking<'a>(host: &'a Machine, flags: &[&str], script: &str) -> (NamedJail<'a>, Background) {
    let jail = NamedJail::new(host);
    let running = trusting(host, jail.run(&[&["--ask", "hosts"], flags].concat())).start(script);
    (jail, running)
}

fn waits_for_the_answer(host: &Machine, script: &str, program: &str) {
    host.file("net/log", "").file("brief.toml", "ask = { hosts = true, timeout = '100ms' }");
    let (jail, mut running) = asking(host, &[], script);
    jail.reject("connect", "example.org");
    running.finish().fails("refused example.org: the request was rejected");
    allowing(host, &[], &["--profile", "../brief.toml"]).sh(script).fails("nobody answered within 100ms");

    let (jail, mut running) = asking(host, &[], script);
    let request = jail.request("connect", "example.org");
    assert_eq!([&request["kind"], &request["program"], &request["covers"]], ["host", program, "ports 80 and 443"]);
    assert_eq!(host.read("net/log"), "");
    jail.approve("connect", "example.org");
    let ran = running.finish();
    assert!(ran.stdout().ends_with("hello") && ran.err.contains("jail approve"), "{ran:?}");
}

#[test]
#[ignore = "needs root"]
fn curl_waits_for_the_answer() {
    online(|host| waits_for_the_answer(host, &format!("{CURL} && {CURL}"), "curl"));
}

mod clients {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn pip_and_git_wait_for_the_answer() {
        online(|host| {
            crate::indexes::publish_wheel(host, "demo", "");
            let pip = "python3 -m pip -q install --retries 0 -i https://example.org/simple -t /tmp/lib demo && cat /tmp/lib/demo.txt";
            waits_for_the_answer(host, pip, "python3");
            let publish =
                "cd ../source && echo hello > README && git commit -qam x && git clone -q --bare . ../net/www/repo &&
                git -C ../net/www/repo update-server-info";
            host.repository("source").sh(publish).stdout();
            waits_for_the_answer(
                host,
                "git clone -q https://example.org/repo /tmp/r && cat /tmp/r/README",
                "git-remote-http",
            );
        });
    }
}

#[test]
#[ignore = "needs root"]
fn a_connection_to_another_port_or_to_an_address_waits() {
    online(|host| {
        Command::new("ip").args(["route", "add", "local", "198.51.100.9", "dev", "lo"]).ran().stdout();
        for sockets in ["none", "private"] {
            let script =
                "for to in example.org:8080 198.51.100.9:8080 example.org:7 example.org:8080; do curl -fsS $to; done";
            let (jail, mut running) = asking(host, &["--allow-host", "example.org", "--unix-sockets", sockets], script);
            assert_eq!(jail.request("connect", "example.org:8080")["program"], "curl");
            jail.approve("connect", "example.org:8080");
            jail.approve("connect", "198.51.100.9:8080");
            jail.reject("connect", "example.org:7");
            assert_eq!(running.finish().stdout(), "hellohellohello");
        }
        assert_eq!(logged(host, "counted"), [""; 0]);
    });
}

#[test]
#[ignore = "needs root"]
fn denied_names_and_local_addresses_are_never_offered() {
    online(|host| {
        host.file("p.toml", "network.deny = ['*.example.org', 'other.test:8080']");
        let closed = "ads.example.org 10.9.8.7 localhost:8080 203.0.113.7 198.18.0.9 [fd00::1]";
        let script = format!("for to in {closed} lan.test other.test:8080; do curl -fsS $to; done");
        let (jail, mut running) = asking(host, &["--profile", "../p.toml", "--allow-host", "other.test"], &script);
        // Only the look-up shows where a name leads, so it is refused after the approval.
        jail.approve("connect", "lan.test");
        running.finish().fails("10.9.8.7 is private");
        assert_eq!(logged(host, "request"), [""; 0]);
    });
}

#[test]
#[ignore = "needs root"]
fn always_saves_the_host() {
    online(|host| {
        let (jail, mut running) = asking(host, &[], CURL);
        jail.answer(&["approve", "--always"], "connect", "example.org").stdout();
        assert_eq!(running.finish().stdout(), "hello");
        assert_eq!(allowing(host, &[], &[]).sh(CURL).stdout(), "hello");
    });
}

#[test]
#[ignore = "needs root"]
fn a_started_jail_takes_hosts() {
    online(|host| {
        host.file("broad.toml", "files.mode = 'broad'\nnetwork.deny = ['ads.example.org']");
        for is_used_first in [false, true] {
            let jail = start(host, &["--profile", "../broad.toml"]);
            if is_used_first {
                jail.sh("curl -fsS a.example.org").fails("refused a.example.org");
            }
            jail.grant(&["--allow-host", "ads.example.org"]).ends(1, &["deny ads.example.org"]);
            jail.grant(&["--allow-host", "*.example.org"]).stdout();
            assert_eq!(jail.sh("curl -fsS a.example.org").stdout(), "hello");
            jail.sh("curl -fsS ads.example.org || curl -fsS a.example.org:8080")
                .fails("--allow-host a.example.org:8080");
            jail.grant(&["--allow-host", "a.example.org:8080"]).stdout();
            assert_eq!(jail.sh("curl -fsS a.example.org:8080").stdout(), "hello");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_flood_of_names_leaves_a_few_requests_and_little_memory() {
    let flood = "import socket, sys
resolver = socket.socket(socket.AF_INET, socket.SOCK_DGRAM); resolver.connect(('127.0.0.1', 53))
for number in range(int(sys.argv[1])):
    resolver.send(b'\\0\\1\\1\\0\\0\\1' + bytes(6) + b'\\x07n%06d\\x04test\\0\\0\\1\\0\\1' % number)
    if number >= 20: resolver.recv(99)
print('sent', flush=True); sys.stdin.read()";
    let names = std::env::var("JAIL_TEST_TRIES").unwrap_or("100000".into());
    online(|host| {
        host.file("work/flood.py", flood).file("long.toml", "ask.timeout = '1h'");
        let (jail, mut running) = asking(host, &["--profile", "../long.toml"], &format!("python3 flood.py {names}"));
        assert_eq!(running.line(), "sent");
        assert_eq!(jail.requests().len(), 5);
        let status = std::fs::read_to_string(format!("/proc/{}/status", running.child.id())).unwrap();
        let private = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.trim().strip_suffix(" kB"));
        eprintln!("the supervisor has {private:?} KiB after {names} names");
        assert!(private.unwrap().parse::<u64>().unwrap() < 8 << 10, "{status}");
        assert_eq!((running.finish().err.matches("jail approve").count(), host.read("net/log")), (5, String::new()));
    });
}

#[test]
#[ignore = "needs root"]
fn a_program_follows_the_requests_and_its_death_refuses_them() {
    online(|host| {
        host.file("data/file", "decoy").file("long.toml", "ask = { paths = true, timeout = '1h' }");
        let mut follower = Background::start(&mut host.cli(&["requests", "--follow", "--json"]));
        let script = format!("{CURL}; echo; curl -fsS other.test & cat ../data/file; wait; false");
        let (jail, mut running) = asking(host, &["--profile", "../long.toml", "--audit", "../audit"], &script);
        let request: Value = serde_json::from_str(&follower.line()).unwrap();
        assert_eq!([&request["jail"], &request["subject"]], [&jail.name, "example.org"]);
        host.cli(&["approve", request["id"].as_str().unwrap()]).ran().stdout();
        assert_eq!(running.line(), "hello");
        let _ = [follower.line(), follower.line()];

        // A person who only watches can stop that, and answer.
        let mut watcher = Background::start(&mut host.cli(&["requests", "--follow"]));
        assert!(watcher.line().contains(&jail.name));
        drop(watcher);
        assert_eq!(jail.requests().len(), 2);

        drop(follower);
        running.finish().fails("the approving program has gone");
        let answers = host.events("audit", "answer");
        assert_eq!(
            json!(Vec::from_iter(answers.iter().map(|answer| &answer["approved"]))),
            json!([true, false, false])
        );
    });
}

#[test]
#[ignore = "needs root"]
fn a_follower_ends_with_the_program_that_reads_it() {
    online(|host| {
        host.file("long.toml", "ask.timeout = '1h'");
        let (_jail, mut running) = asking(host, &["--profile", "../long.toml"], CURL);
        host.sh("jail requests --follow --json | head -n 1").stdout();
        running.finish().fails("the approving program has gone");
    });
}
