//! What few programs do either works, or is refused with its cause.

use crate::*;

#[test]
#[ignore = "needs root"]
fn the_gateway_outlasts_a_server_that_never_closes() {
    let server = "import resource, socket, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
listener, kept = socket.create_server(('', 9)), []
print(flush=True)
while True: kept.append(listener.accept()[0]); kept[-1].sendall(b'x')";
    let client = "import socket
for _ in range(400):
    with socket.create_connection(('example.org', 9), timeout=30) as s: assert s.recv(1) == b'x'";
    online(|host| {
        let mut server = Background::start(Command::new("python3").args(["-c", server]));
        server.line();
        // With this many descriptors, the gateway takes 128 connections.
        host.file("work/client.py", client)
            .sh("ulimit -n 1024; jail run --allow-host example.org:9 -- python3 client.py")
            .stdout();
    });
}

#[test]
#[ignore = "needs root"]
fn a_name_under_home_arpa_is_a_name_like_any() {
    online(|host| assert_eq!(allowing(host, &["nas.home.arpa"], &[]).sh("curl -sS nas.home.arpa").stdout(), "hello"));
}

#[test]
#[ignore = "needs root"]
fn old_tls_and_other_kinds_of_dns_are_named() {
    let query = |kind: u8| {
        format!(
            "import socket; query = b'\\0\\1\\1\\0\\0\\1' + bytes(6) + b'\\7example\\3org\\0\\0' + bytes([{kind}, 0, 1])"
        )
    };
    let over_udp =
        "s = socket.socket(type=socket.SOCK_DGRAM); s.sendto(query, ('127.0.0.1', 53)); exit(s.recv(512)[7] != 1)";
    let over_tcp =
        "s = socket.create_connection(('127.0.0.1', 53)); s.send(bytes([0, len(query)]) + query); s.recv(512)";
    online(|host| {
        let jail = || allowing(host, &["example.org"], &[]);
        jail().python(&format!("{}; {over_udp}", query(1))).stdout();
        jail().python(&format!("{}; {over_udp}", query(33))).fails("no SRV");
        jail().python(&format!("{}; {over_tcp}", query(1))).fails("not over TCP");
        jail().sh("openssl s_client -tls1 -cipher DEFAULT@SECLEVEL=0 example.org:443").fails("older than 1.2");
    });
}
