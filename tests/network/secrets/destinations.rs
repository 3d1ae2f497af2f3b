//! A secret goes to its own host, and nowhere else.

use super::*;

#[test]
#[ignore = "needs root"]
fn a_redirect_and_a_second_host_on_the_same_address_get_the_placeholder() {
    with_api(|host| {
        let jail = || with_secret(host, API, &["--allow-host", "other.test:8443"]);
        let ran = jail().sh(&script(r#"echo "$TOKEN"; api /redirect --location-trusted"#));
        let placeholder = ran.stdout().strip_suffix("\nwho?").unwrap();
        assert_eq!(logged(host, placeholder), [format!("api GET other.test:8443 /index.html [{placeholder}]")]);
        assert_eq!(got_the_value(host), ["GET example.org:8443 /redirect"]);

        // Its Host alone, over a connection to the other.
        let named = r#"curl -sS -H "Authorization: $TOKEN" -H 'Host: example.org:8443' https://other.test:8443/"#;
        assert_eq!(jail().sh(named).stdout(), "who?");
        for other in ["-H 'Host: other.test:8443'", "-H 'Host: example.org:1'", "--request-target https://other.test/"]
        {
            let ran = jail().sh(&script(&format!("api / {other} -w %{{http_code}}")));
            assert!(ran.out.contains("names another host") && ran.out.ends_with("403"), "{ran:?}");
        }
        let other_name = r#"curl -sSk -H "Authorization: $TOKEN" -H 'Host: example.org:8443' \
            --connect-to other.test:8443:example.org:8443 https://other.test:8443/"#;
        jail().sh(other_name).fails("its TLS ClientHello names other.test");
        assert_eq!(got_the_value(host), [""; 0]);
    });
}

#[test]
#[ignore = "needs root"]
fn a_server_with_a_wrong_certificate_gets_nothing() {
    with_api(|host| {
        for (target, cause) in [("example.org:9443", "UnknownIssuer"), ("wrong.test:8443", "not valid for name")] {
            let get = format!(r#"curl -sSk -w %{{http_code}} -H "Authorization: $TOKEN" https://{target}/"#);
            let ran = with_secret(host, target, &[]).sh(&get);
            assert!(ran.stdout().contains(cause) && ran.out.ends_with("502"), "{ran:?}");
            assert_eq!(logged(host, "api"), [""; 0]);
        }
        // A file that the jail could have written makes nothing trusted.
        let get = r#"curl -sSk -H "Authorization: $TOKEN" https://example.org:9443/"#;
        host.file("work/cert.pem", host.read("net/untrusted-cert.pem"));
        let trusting = |file| with_secret(host, "example.org:9443", &[]).env("SSL_CERT_FILE", host.path(file)).sh(get);
        assert!(trusting("work/cert.pem").stdout().contains("UnknownIssuer"));
        assert_eq!(trusting("net/untrusted-cert.pem").stdout(), "hello");
    });
}

#[test]
#[ignore = "needs root"]
fn plain_http_gets_a_secret_only_at_an_address_that_the_policy_names() {
    with_api(|host| {
        let get = |entry: &str, more| {
            with_secret(host, entry, more).sh(&format!(r#"curl -fsS -H "Authorization: $TOKEN" http://{entry}/"#))
        };
        get("example.org:8081", &[]).fails("TOKEN is not sent to example.org:8081 over plain HTTP");
        assert_eq!(got_the_value(host), [""; 0]);
        assert_eq!(get("localhost:8081", &[]).stdout(), "hello");
        assert_eq!(get("lan.test:8081", &["--allow-host", "10.9.8.7:8081"]).stdout(), "hello");
        assert!(get("lan.test:8081", &[]).err.contains("10.9.8.7 is private"));
    });
}

#[test]
#[ignore = "needs root"]
fn each_jail_has_its_own_authority_for_only_those_hosts() {
    with_api(|host| {
        let issuers = "for name in example.org other.test; do
            curl -sv https://$name:8443/ 2>&1 | grep -o 'issuer: CN=[a-z]*'; done";
        let ran = with_secret(host, API, &["--allow-host", "other.test:8443"]).sh(issuers);
        assert_eq!(ran.stdout(), "issuer: CN=jail\nissuer: CN=test");
        let show = "tac $NODE_EXTRA_CA_CERTS | sed /BEGIN/q | tac | openssl x509 -noout -pubkey -ext nameConstraints";
        let [one, other] = [(); 2].map(|()| with_secret(host, API, &[]).sh(show));
        let constraints: Vec<&str> =
            one.stdout().lines().skip_while(|line| !line.contains("X509v3")).map(str::trim).collect();
        let expected =
            ["X509v3 Name Constraints: critical", "Permitted:", "DNS:example.org", "IP:0.0.0.0/255.255.255.255"];
        assert_eq!(constraints, expected);
        assert_ne!(one.out, other.out);
    });
}

#[test]
#[ignore = "needs root"]
fn a_secret_goes_through_the_hosts_proxy() {
    with_api(|host| {
        let proxy = "http://user:decoy%40@127.0.0.1:3128";
        let jail = || with_secret(host, "example.org", &[]).env("HTTPS_PROXY", proxy).env("HTTP_PROXY", proxy);
        assert_eq!(jail().sh(r#"curl -fsS -H "Authorization: $TOKEN" https://example.org/"#).stdout(), "hello");
        assert_eq!(logged(host, "proxy"), ["proxy CONNECT example.org:443"]);
        assert_eq!(got_the_value(host), [format!("authorization {VALUE}")]);
        assert_eq!(jail().sh(r#"curl -fsS -H "Authorization: $TOKEN" http://example.org/a?b"#).stdout(), "hello");
        assert_eq!(logged(host, "proxy GET"), ["proxy GET http://example.org/a?b"]);
    });
}
