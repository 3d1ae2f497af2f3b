//! HTTP in its forms, and echoes in each.

use std::convert::Infallible;
use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::*;

#[test]
#[ignore = "needs root"]
fn an_echo_has_the_placeholder() {
    with_api(|host| {
        for request in ["/echo -i --compressed", "/bytewise", "/unframed", "/echo -I"] {
            let ran = with_secret(host, API, &[]).sh(&script(&format!(r#"echo "$TOKEN"; api {request}"#)));
            let (placeholder, echoed) = ran.stdout().split_once('\n').unwrap();
            assert!(echoed.contains(&format!("Bearer {placeholder}")) && !echoed.contains("decoy"), "{ran:?}");
            assert!(!echoed.contains("gzip") && got_the_value(host).len() == 1, "{ran:?}");
        }
        let basic =
            r#"curl -sS -u "me:$TOKEN" https://example.org:8443/bytewise | cut -c7- | base64 -d; echo " $TOKEN""#;
        let ran = with_secret(host, API, &[]).sh(basic);
        let (echoed, placeholder) = ran.stdout().split_once(' ').unwrap();
        assert_eq!((echoed, got_the_value(host).len()), (&*format!("me:{placeholder}"), 1));
    });
}

#[test]
#[ignore = "needs root"]
fn an_echo_of_an_earlier_request_has_no_secret_in_base64() {
    with_api(|host| {
        for user in ["a", "ab", "abc"] {
            host.sh(&format!("printf {user}:{VALUE} | base64 > ../net/www/stored")).stdout();
            let ran = with_secret(host, API, &[]).sh(&script("api /stored | base64 -d"));
            assert!(ran.stdout().starts_with(&format!("{user}:")) && !ran.out.contains("0123456789"), "{ran:?}");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn one_secret_is_never_read_as_the_base64_of_another() {
    with_api(|host| {
        let both = r#"login=$(printf "$TOKEN::" | base64)
            curl -sS -H "Authorization: Basic $login$KEY" https://example.org:8443/bytewise"#;
        let key = "ZGVjb3kta2V5LTEy";
        let ran = with_secret(host, API, &["--secret", &format!("KEY@{API}")]).env("KEY", key).sh(both);
        assert!(ran.stdout().starts_with("Basic ") && !ran.out.contains(key), "{ran:?}");
    });
}

#[test]
#[ignore = "needs root"]
fn where_a_chunk_ends_says_nothing_of_a_guess() {
    with_api(|host| {
        let chunks = |guess: &str| {
            let send = format!("curl -sS --raw -d '! {guess}' https://example.org:8443/duplex");
            with_secret(host, API, &[]).sh(&send).stdout().replace(guess, "")
        };
        assert_eq!(chunks("decoy-01"), chunks("decoy-0X"));
    });
}

#[test]
#[ignore = "needs root"]
fn a_placeholder_in_a_body_or_a_path_stays_one() {
    with_api(|host| {
        let ran = with_secret(host, API, &[]).sh(r#"curl -sS -d "$TOKEN" "https://example.org:8443/duplex/$TOKEN""#);
        assert!(logged(host, ran.stdout()).len() == 1 && got_the_value(host).is_empty());
    });
}

#[test]
#[ignore = "needs root"]
fn bodies_arrive_whole_and_a_connection_outlasts_the_servers() {
    with_api(|host| {
        // Each line may be the start of the value.
        let same = script(
            "yes decoy-0123 | head -c 5000000 > big; api / -T big | cmp - big && api / -T - < big | cmp - big &&
            api / -0 && api / -I -o /dev/null && api / -H 'If-Modified-Since: Fri, 01 Jan 2100 00:00:00 GMT' &&
            api /unframed -o /dev/null https://example.org:8443/missing && api / https://example.org:8443/",
        );
        let ran = with_secret(host, API, &[]).sh(&same);
        assert!(ran.stdout().starts_with("helloBearer jail_") && ran.out.ends_with("hellohello"), "{ran:?}");
    });
}

const CONNECT: &str = r#"import os, socket, ssl
stream = ssl.create_default_context().wrap_socket(socket.create_connection(("example.org", 8443), 20), server_hostname="example.org")
reader, token = stream.makefile("rb"), os.environ["TOKEN"].encode()
def send(line, headers, body=b""):
    stream.sendall(b"%s HTTP/1.1\r\nHost: example.org:8443\r\nAuthorization: Bearer %s\r\n%s\r\n%s" % (line, token, headers, body))
    status = reader.readline()
    while reader.readline().strip(): pass
    return int(status.split()[1])
"#;

#[test]
#[ignore = "needs root"]
fn a_stream_flows_both_ways_at_once() {
    with_api(|host| {
        // The second piece ends as the value starts.
        let talk = r#"
assert send(b"POST /duplex", b"Transfer-Encoding: chunked\r\n") == 200
for piece in [b"one\n", b"two d", b"three"]:
    stream.sendall(b"%x\r\n%s\r\n" % (len(piece), piece))
    heard = b""
    while heard != piece: heard += reader.read(int(reader.readline(), 16) + 2)[:-2]
print("done")"#;
        assert_eq!(with_secret(host, API, &[]).python(&[CONNECT, talk].concat()).stdout(), "done");
    });
}

#[test]
#[ignore = "needs root"]
fn a_websocket_carries_messages_and_no_secret() {
    with_api(|host| {
        let talk = r#"
assert send(b"GET /socket", b"Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Key: a2V5\r\n") == 101
def message():
    whole = b""
    while True:
        first, size = reader.read(2)
        whole += reader.read(size if size < 126 else int.from_bytes(reader.read(2 if size == 126 else 8), "big"))
        if first in (0x80, 0x81): return whole
assert message() == b"Bearer " + token
stream.sendall(b"\x81\x85\0\0\0\0decoy")
assert message() == b"decoy" * 100_000
print("done")"#;
        assert_eq!(with_secret(host, API, &[]).python(&[CONNECT, talk].concat()).stdout(), "done");
        assert_eq!(got_the_value(host), ["GET example.org:8443 /socket"]);
    });
}

#[test]
#[ignore = "needs root"]
fn a_smuggled_request_is_checked_like_any_other_or_never_arrives() {
    with_api(|host| {
        host.file("work/rule.toml", "network.rules = [{ host = 'example.org:8443', paths = ['/open'] }]");
        let second =
            r#"second = b"GET /closed HTTP/1.1\r\nHost: example.org:8443\r\nAuthorization: %s\r\n\r\n" % token"#;
        for request in [
            r#"b"POST /open", b"Content-Length: 0\r\n", second"#,
            r#"b"GET /open", b"Content-Length: %d\r\n" % len(second), second"#,
            r#"b"POST /open", b"Content-Length: %d\r\nTransfer-Encoding: chunked\r\n" % (5 + len(second)), b"0\r\n\r\n" + second"#,
            r#"b"POST /open", b"Content-Length: 4\r\nTransfer-Encoding: chunked\r\n", b"%x\r\n%s\r\n0\r\n\r\n" % (len(second), second)"#,
            r#"b"POST /open", b"Content-Length: 0\r\nContent-Length: %d\r\n" % len(second), second"#,
            r#"b"POST /open", b"Transfer-Encoding: gzip, chunked\r\n", b"0\r\n\r\n" + second"#,
            r#"b"GET /open", b"Connection: Upgrade\r\nUpgrade: websocket\r\n", second"#,
            r#"b"CONNECT example.org:8443", b"", second"#,
        ] {
            let program =
                format!("{CONNECT}{second}\nprint(send({request}))\ntry: stream.unwrap()\nexcept OSError: pass");
            with_secret(host, API, &["--profile", "rule.toml"]).python(&program).stdout();
        }
        assert!(logged(host, "/closed").is_empty() && logged(host, "POST example.org:8443 /open").len() == 3);
    });
}

/// Answers in HTTP/2 with the request's body. Its `Authorization` comes back in a header and in a trailer.
async fn serve_http2(listener: std::net::TcpListener, config: rustls::ServerConfig) {
    let stream = tokio::net::TcpListener::from_std(listener).unwrap().accept().await.unwrap().0;
    let stream = tokio_rustls::TlsAcceptor::from(Arc::new(config)).accept(stream).await.unwrap();
    let answer = hyper::service::service_fn(async |request: Request<Incoming>| {
        let sent = request.headers()["authorization"].clone();
        let trailers = HeaderMap::from_iter([("late-echo".parse().unwrap(), sent.clone())]);
        let response = Response::builder().status(if sent == VALUE { 200 } else { 401 }).header("echo", sent);
        // This hides its length, with which curl would not wait for the trailers.
        let body = request.into_body().map_frame(|frame| frame);
        Ok::<_, Infallible>(response.body(body.with_trailers(async { Some(Ok(trailers)) })).unwrap())
    });
    let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    let _ = server.serve_connection(TokioIo::new(stream), answer).await;
}

#[test]
#[ignore = "needs root"]
fn http2_has_streams_and_trailers() {
    with_api(|host| {
        let certificate = CertificateDer::from_pem_file(host.path("net/cert.pem")).unwrap();
        let key = PrivateKeyDer::from_pem_file(host.path("net/key.pem")).unwrap();
        #[expect(deprecated, reason = "it takes the one provider that is built in")]
        let mut config =
            rustls::ServerConfig::builder().with_no_client_auth().with_single_cert(vec![certificate], key).unwrap();
        config.alpn_protocols = vec![b"h2".into()];
        let listener = std::net::TcpListener::bind("0.0.0.0:7443").unwrap();
        listener.set_nonblocking(true).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        std::thread::spawn(move || runtime.block_on(serve_http2(listener, config)));
        let three = r#"echo "$TOKEN"; head -c 3M /dev/urandom > big
            curl -sSZ -H "Authorization: $TOKEN" -D - --data-binary @big -o 'out#1' 'https://example.org:7443/[1-3]' &&
            cmp big out1 && cmp big out2 && cmp big out3"#;
        let ran = with_secret(host, "example.org:7443", &[]).sh(three);
        let placeholder = ran.stdout().lines().next().unwrap();
        for line in ["HTTP/2 200".to_owned(), format!("\necho: {placeholder}"), format!("late-echo: {placeholder}")] {
            assert_eq!(ran.out.matches(&line).count(), 3, "{ran:?}");
        }
    });
}
