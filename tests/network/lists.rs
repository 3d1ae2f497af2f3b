//! What an entry covers, and what no entry does.

use crate::*;

/// Those of `urls` that answer.
fn reached(jail: JailCommand, urls: &str) -> String {
    jail.sh(&format!("for url in {urls}; do curl -fsk -o /dev/null $url && printf '%s ' $url; done; true"))
        .stdout()
        .to_owned()
}

#[test]
#[ignore = "needs root"]
fn a_name_covers_itself_and_a_wildcard_what_is_beneath() {
    online(|host| {
        let urls = "example.org EXAMPLE.org. badexample.org example.org.evil.test a.example.org b.a.example.org ads.example.org example.org:8080";
        assert_eq!(reached(allowing(host, &["Example.ORG."], &[]), urls), "example.org EXAMPLE.org.");
        assert_eq!(logged(host, "query").iter().find(|line| *line != "query example.org"), None);
        assert_eq!(reached(allowing(host, &["example.org:8080"], &[]), urls), "example.org:8080");
        host.file("p.toml", "network = { allow = ['*.example.org'], deny = ['ADS.example.org'] }");
        assert_eq!(
            reached(allowing(host, &["ads.example.org"], &["--profile", "../p.toml"]), urls),
            "a.example.org b.a.example.org"
        );
        assert_eq!(reached(allowing(host, &["*"], &[]), "other.test other.test:8080 198.18.5.1"), "other.test");
        assert_eq!(
            reached(allowing(host, &["Bücher.test"], &[]), "https://xn--bcher-kva.test"),
            "https://xn--bcher-kva.test"
        );
    });
}

#[test]
#[ignore = "needs root"]
fn a_local_address_opens_only_by_an_entry_with_its_port() {
    online(|host| {
        let urls = "lan.test loop.test own.test 10.9.8.7 localhost localhost:8080 [::1]:8080";
        assert_eq!(reached(allowing(host, &["*"], &[]), urls), "");
        assert_eq!(logged(host, "request"), [""; 0]);
        assert_eq!(
            reached(allowing(host, &["*", "10.9.8.7:80", "localhost:8080"], &[]), urls),
            "lan.test 10.9.8.7 localhost:8080 [::1]:8080"
        );
        allowing(host, &["lan.test"], &[])
            .sh("curl -s lan.test")
            .fails("10.9.8.7 is private; add `--allow-host 10.9.8.7:80`");
    });
}

#[test]
#[ignore = "needs root"]
fn the_hosts_own_address_in_the_range_of_tunnels_is_not_public() {
    online(|host| {
        let urls = "tunnel.test example.org";
        assert_eq!(reached(allowing(host, &["*"], &[]), urls), "example.org");
        assert_eq!(logged(host, "at 198.18.7.1"), [""; 0]);
        assert_eq!(reached(allowing(host, &["*", "198.18.7.1:80"], &[]), urls), urls);
        allowing(host, &["tunnel.test"], &[]).sh("curl -s tunnel.test").fails("198.18.7.1 is the host's own");
    });
}

#[test]
#[ignore = "needs root"]
fn an_inner_jail_reaches_the_names_that_the_outer_one_has_on_its_loopback() {
    online(|host| {
        host.file("p.toml", "nesting = true");
        let inner = |name: &str| {
            let script = format!("jail run --allow-host '*' -- curl -fsS {name}");
            allowing(host, &["example.org", "tunnel.test"], &["--profile", "../p.toml"]).sh(&script)
        };
        assert_eq!(inner("example.org").stdout(), "hello");
        inner("tunnel.test").fails("198.18.7.1 is the host's own");
    });
}

#[test]
#[ignore = "needs root"]
fn a_name_that_changes_its_address_gains_nothing() {
    online(|host| {
        assert_eq!(
            reached(allowing(host, &["rebind.test"], &[]), &"rebind.test ".repeat(6)),
            "rebind.test rebind.test rebind.test"
        );
        assert_eq!(logged(host, "request"), ["request rebind.test / at 198.18.5.1"; 3]);
    });
}

#[test]
#[ignore = "needs root"]
fn a_shared_address_leads_to_no_other_name() {
    let second_request = "import socket
s = socket.create_connection(('example.org', 80))
s.sendall(b'POST / HTTP/1.1\\r\\nHost: example.org\\r\\nTransfer-Encoding: chunked\\r\\n\\r\\n1\\r\\nx\\r\\n0\\r\\n\\r\\n')
s.recv(999); s.sendall(b'GET / HTTP/1.1\\r\\nHost: other.test\\r\\n\\r\\n'); assert s.recv(999)";
    online(|host| {
        host.file("work/second.py", second_request);
        for script in [
            "curl -fsS --connect-to ::example.org: https://other.test/",
            "curl -fsS -H 'Host: other.test' http://example.org/",
            "curl -sS -x example.org:80 -H 'Host: example.org' http://other.test/",
            "python3 second.py",
        ] {
            host.file("net/log", "");
            allowing(host, &["example.org"], &[]).sh(script).fails("refused other.test:");
            assert_eq!(logged(host, "other.test"), [""; 0]);
            allowing(host, &["example.org", "other.test"], &[]).sh(script).stdout();
        }
        allowing(host, &["example.org"], &[])
            .sh("curl -sk https://$(getent hosts example.org | cut -d' ' -f1)/")
            .fails("names no server");
        allowing(host, &["example.org"], &[]).sh("curl -s http://example.org:443/").fails("TLS ClientHello");
    });
}

#[test]
#[ignore = "needs root"]
fn a_refusal_is_named_once_and_audited() {
    online(|host| {
        for hosts in [&[][..], &["example.org"]] {
            let ran = allowing(host, hosts, &["--audit", "../audit"])
                .sh("for i in 1 2 3; do curl -s https://other.test; done");
            assert_eq!(
                ran.ends(6, &[]).err,
                "jail: refused other.test: no rule allows it; add `--allow-host other.test`"
            );
        }
        assert_eq!(host.read("audit").lines().filter(|line| line.contains(r#""host":"other.test""#)).count(), 2);
        assert_eq!(host.read("net/log"), "");
    });
}

#[test]
#[ignore = "needs root"]
fn names_resolve_where_the_hosts_resolv_conf_is_a_link_into_run() {
    online(|host| {
        let prepare = "mount -t tmpfs none /run && mkdir /run/resolve upper scratch && cp resolv.conf /run/resolve && ln -s ../run/resolve/resolv.conf upper &&
            mount -t overlay -o lowerdir=/etc,upperdir=upper,workdir=scratch none /etc";
        std::process::Command::new("sh").args(["-c", prepare]).current_dir(host.path("net")).ran().stdout();
        host.file("broad.toml", "files.mode = 'broad'").file("hosts.toml", "network.mode = 'host'");
        for more in [&[][..], &["--profile", "../broad.toml"], &["--read", "/etc"]] {
            assert_eq!(reached(allowing(host, &["example.org"], more), "example.org other.test"), "example.org");
        }
        assert_eq!(
            reached(allowing(host, &[], &["--profile", "../hosts.toml"]), "other.test lan.test"),
            "other.test lan.test"
        );
    });
}

#[test]
fn explain_and_check_know_the_lists() {
    let host = Machine::new();
    host.file("p.toml", "network = { allow = ['*.example.org', 'localhost:5432'], deny = ['ads.example.org'] }");
    for (target, status, reason) in [
        ("a.example.org:443", 0, "allow *.example.org"),
        ("a.example.org:22", 1, "no rule"),
        ("ads.example.org:443", 1, "deny ads.example.org"),
        ("127.0.0.1:5432", 0, "allow localhost:5432"),
        ("example.org", 2, ""),
    ] {
        assert!(
            host.cli(&["explain", "--profile", "../p.toml", "connect", target])
                .ran()
                .ends(status, &[])
                .out
                .contains(reason)
        );
    }
    for (entry, why) in [
        ("https://example.org", "not a host"),
        ("a*.example.org", "not a host"),
        ("example.org:0", "not a host"),
        (":pipp", "did you mean `:pip`"),
        ("localhost", "needs a port"),
        ("10.0.0.1", "needs a port"),
        ("169.254.0.1:80", "no entry opens"),
        ("[::ffff:169.254.0.1]:80", "no entry opens"),
    ] {
        host.cli(&["check", "--allow-host", entry]).ran().ends(1, &[why]);
    }
    host.cli(&["check", "--profile", "office", "--allow-host", "example.org"]).ran().ends(1, &["only with no network"]);
}
