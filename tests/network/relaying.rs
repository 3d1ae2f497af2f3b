//! What passes through the gateway arrives whole, and the gateway itself is confined.

use rustix::process::{Pid, Signal, kill_process};

use crate::*;

#[test]
#[ignore = "needs root"]
fn a_client_that_closes_its_sending_side_gets_the_whole_reply() {
    let program = "import socket
s = socket.create_connection(('example.org', 7)); s.sendall(b'x' * 20_000_000); s.shutdown(socket.SHUT_WR)
print(len(s.makefile('rb').read()))";
    online(|host| assert_eq!(allowing(host, &["example.org:7"], &[]).python(program).stdout(), "20000000"));
}

#[test]
#[ignore = "needs root"]
fn what_a_command_sends_just_before_it_ends_arrives() {
    online(|host| {
        allowing(host, &["localhost:7"], &[]).run(&["bash", "-c", "printf 12345 > /dev/tcp/127.0.0.1/7"]).stdout();
        eventually("the server has it", || logged(host, "counted") == ["counted 5"]);
    });
}

#[test]
#[ignore = "needs root"]
fn bodies_and_websockets_pass_on_port_80() {
    let upgrade = "import socket
s = socket.create_connection(('example.org', 80)); f = s.makefile('rb')
s.sendall(b'GET /socket HTTP/1.1\\r\\nHost: example.org\\r\\nUpgrade: websocket\\r\\n\\r\\n'); f.readline(); f.readline()
s.sendall(b'not http\\n'); print(f.readline().decode())";
    online(|host| {
        let post = "head -c 3000000 /dev/urandom > /tmp/in; cat /tmp/in /tmp/in > /tmp/twice; for coding in '' chunked; do
            curl -sS -H \"Transfer-Encoding: $coding\" --data-binary @/tmp/in example.org example.org | cmp - /tmp/twice || exit; done";
        allowing(host, &["example.org"], &[]).sh(post).stdout();
        assert_eq!(allowing(host, &["example.org"], &[]).python(upgrade).stdout(), "NOT HTTP");
    });
}

#[test]
#[ignore = "needs root"]
fn a_server_in_the_jail_is_reached_from_inside_and_when_published() {
    online(|host| {
        host.file("work/index.html", "inside");
        let serve = |port, address| {
            format!(
                "python3 -u -m http.server -b {address} {port} 2> /dev/null | {{ read up; curl -s localhost:{port}; echo; cat > /dev/null; }} & read end"
            )
        };
        for (flags, port, address) in [
            (&[][..], 8080, "127.0.0.1"),
            (&["--publish", "3000"], 3000, "127.0.0.1"),
            (&["--publish", "3001"], 3001, "::1"),
        ] {
            let mut jail = allowing(host, &["example.org:8080"], flags).start(&serve(port, address));
            assert_eq!(jail.line(), "inside");
            assert_eq!(host.sh(&format!("curl -s 127.0.0.1:{port}")).stdout() == "inside", !flags.is_empty());
            assert_ne!(host.sh(&format!("curl -s 10.9.8.7:{port}")).out, "inside");
        }
        host.jail(&["--publish", "8080"]).sh("true").ends(125, &["cannot publish port 8080", "in use"]);
    });
}

#[test]
#[ignore = "needs root"]
fn a_profile_publishes_a_port_under_another_number_also_a_low_one() {
    online(|host| {
        host.file("work/index.html", "inside");
        host.file("web.toml", "[network]\npublish = [3000, \"3080:81\"]\n");
        let bind = |port| format!("python3 -c 'import socket; socket.create_server((\"127.0.0.1\", {port}))'");
        let serve = "python3 -u -m http.server 80 2> /dev/null | { read up; echo up; cat > /dev/null; } & read end";
        let flags = ["--profile", &host.at("web.toml"), "--publish", "3080:80"];
        host.jail(&["--publish", "3000"]).sh(&bind(80)).ends(1, &["Permission denied"]);
        host.jail(&flags).sh(&bind(79)).ends(1, &["Permission denied"]);
        assert_eq!(
            host.cli(&["check", "--json"]).args(flags).ran().json()["publish"].to_string(),
            r#"[3000,"3080:80"]"#
        );

        let setting = "cat /proc/sys/net/ipv4/ip_unprivileged_port_start";
        let before = host.sh(setting).out;
        let mut jail = host.jail(&flags).start(serve);
        assert_eq!(jail.line(), "up");
        assert_eq!(host.sh("curl -s 127.0.0.1:3080").stdout(), "inside");
        assert_eq!(host.sh(setting).out, before);
    });
}

#[test]
fn a_published_port_that_cannot_work_is_refused() {
    let host = Machine::new();
    for bad in ["0", "65536", "80:", "1:2:3", "0.0.0.0:80", "web"] {
        host.file("web.toml", format!("[network]\npublish = [\"{bad}\"]\n"));
        host.jail(&["--profile", &host.at("web.toml")]).sh("true").ends(125, &["web.toml", bad, "HOSTPORT:PORT"]);
    }
    for allowed in ["localhost:8080", "localhost:3000"] {
        let flags = ["--publish", "8080:3000", "--allow-host", allowed];
        host.jail(&flags).sh("true").ends(125, &["both published and allowed"]);
    }
    host.file("web.toml", "[network]\nmode = \"host\"\npublish = [3000]\n");
    host.jail(&["--profile", &host.at("web.toml")]).sh("true").ends(125, &["web.toml", "host's network"]);
}

#[test]
#[ignore = "needs root"]
fn the_hosts_proxies_are_used_and_their_password_stays_outside() {
    online(|host| {
        let proxy = "http://user:decoy%40@10.9.8.7:3128";
        let jail = || {
            allowing(host, &["*.example.org", "lan.test"], &["--env", "*"])
                .env("HTTPS_PROXY", proxy)
                .env("http_proxy", proxy)
        };
        // Only the proxy can resolve this one.
        assert_eq!(
            jail().sh("curl -sS https://unknown.example.org http://a.example.org/x; env | grep decoy; true").stdout(),
            "hellohello"
        );
        let expected = [
            "proxy CONNECT unknown.example.org:443",
            "proxy CONNECT a.example.org:80",
            "proxy GET http://a.example.org/x",
        ];
        assert_eq!(logged(host, "proxy"), expected);
        assert_eq!(
            jail().env("NO_PROXY", "x.test, .example.org").sh("curl -sS https://a.example.org").stdout(),
            "hello"
        );
        jail().sh("curl -s lan.test").fails("is private");
        assert_eq!(logged(host, "proxy"), expected);
        let unusable = jail().env("HTTPS_PROXY", "socks5://user:decoy@10.9.8.7").sh("true");
        assert!(!unusable.ends(125, &["HTTPS_PROXY"]).err.contains("decoy"));
    });
}

#[test]
#[ignore = "needs root"]
fn the_gateway_is_confined_and_without_it_there_is_no_network() {
    online(|host| {
        let mut jail = allowing(host, &["example.org"], &[])
            .start("echo; read go; curl -s example.org; echo; read go; curl -s example.org");
        jail.line();
        assert_eq!(children(jail.child.id()).len(), 1, "it starts only when it is needed");
        jail.say("go");
        assert_eq!(jail.line(), "hello");
        let status = |pid: &u32| std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let gateway = children(jail.child.id()).into_iter().find(|pid| status(pid).contains("jail-gateway")).unwrap();
        assert!(
            ["Seccomp:\t2", "NoNewPrivs:\t1", "CapPrm:\t0000000000000400"]
                .iter()
                .all(|line| status(&gateway).contains(line))
        );
        assert!(!status(&gateway).contains("Uid:\t0"));
        kill_process(Pid::from_raw(gateway as i32).unwrap(), Signal::KILL).unwrap();
        eventually("it is gone", || children(jail.child.id()).len() == 1);
        jail.finish().fails("no network any more");
    });
}

#[test]
#[ignore = "needs root"]
fn the_gateway_has_none_of_the_callers_variables() {
    online(|host| {
        let mut jail =
            allowing(host, &["example.org"], &[]).env("SECRET", "decoy").start("curl -s example.org; echo; read go");
        assert_eq!(jail.line(), "hello");
        let read = |pid: u32, file| {
            String::from_utf8_lossy(&std::fs::read(format!("/proc/{pid}/{file}")).unwrap()).into_owned()
        };
        let relay = children(jail.child.id()).into_iter().find(|pid| read(*pid, "comm") == "jail-gateway\n").unwrap();
        assert!(read(jail.child.id(), "environ").contains("decoy"));
        assert!(!read(relay, "environ").contains("decoy"));
    });
}
