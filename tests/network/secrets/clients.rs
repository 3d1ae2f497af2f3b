//! Unchanged programs use a secret.

use super::*;

fn succeeds_only_with_the_secret(host: &Machine, flags: &[&str], script: &str) {
    let ran = with_secret(host, API, flags).sh(script);
    assert_eq!((ran.stdout(), &*ran.err), ("hello", ""), "{script}");
    assert!(!got_the_value(host).is_empty());
    let without = allowing(host, &[API], &[flags, &["--env", "TOKEN=something-else"]].concat()).sh(script);
    assert!(without.out.trim() != "hello" && got_the_value(host).is_empty(), "{without:?}");
}

#[test]
#[ignore = "needs root"]
fn curl_python_and_node() {
    with_api_as_each_user(|host| {
        for script in [
            r#"curl -sS -H "Authorization: Bearer $TOKEN" https://example.org:8443/"#,
            r#"curl -sS -u "me:$TOKEN" https://example.org:8443/"#,
            // With none of the variables, it takes the system's bundle.
            r#"env -i curl -sS -u "me:$TOKEN" https://example.org:8443/"#,
            r#"python3 -c 'import os, ssl, urllib.request as u
tls = ssl.create_default_context(); tls.verify_flags |= ssl.VERIFY_X509_STRICT
request = u.Request("https://example.org:8443/", headers={"Authorization": os.environ["TOKEN"]})
print(u.urlopen(request, context=tls).read().decode())'"#,
            r#"node -e 'fetch("https://example.org:8443/", { headers: { authorization: process.env.TOKEN } })
                .then(answer => answer.text()).then(console.log)'"#,
        ] {
            succeeds_only_with_the_secret(host, &[], script);
        }
    });
}

#[test]
#[ignore = "needs root"]
fn requests_and_httpx() {
    with_api(|host| {
        let copy = r#"cd "$0"/target/venv/lib/python3*/site-packages &&
            cp -r requests urllib3 idna certifi charset_normalizer httpx httpcore h11 anyio typing_extensions.py "$1""#;
        let lib = host.dir("work/lib").at("work/lib");
        Command::new("sh").args(["-c", copy, env!("CARGO_MANIFEST_DIR"), &lib]).ran().stdout();
        for module in ["requests", "httpx"] {
            let get = format!(r#"{module}.get("https://example.org:8443/", auth=("me", os.environ["TOKEN"])).text"#);
            let script = format!("PYTHONPATH=lib /usr/bin/python3 -c 'import os, {module}; print({get})'");
            succeeds_only_with_the_secret(host, &[], &script);
        }
    });
}

#[test]
#[ignore = "needs root"]
fn git_clones_and_pushes_with_no_set_up() {
    with_api(|host| {
        publish_repositories(host, &["app"]);
        // It sends a pack over 1 MiB in chunks.
        let script = format!(
            "git clone -q https://example.org:8443/git/app /tmp/app && cd /tmp/app && head -c 3M /dev/urandom > big &&
            git add big && {COMMIT} && git push -q && cat README"
        );
        succeeds_only_with_the_secret(host, &[], &script);
        let log = Command::new("git").args(["log", "--format=%s"]).current_dir(host.path("net/git/app")).ran();
        assert_eq!(log.stdout(), "second\nfirst");
    });
}

const GO: &str = r#"package main
import ("io"; "net/http"; "os")
func main() {
    request, _ := http.NewRequest("GET", "https://example.org:8443/", nil)
    request.SetBasicAuth("me", os.Getenv("TOKEN"))
    answer, err := http.DefaultClient.Do(request)
    if err != nil { panic(err) }
    io.Copy(os.Stdout, answer.Body)
}"#;

const JAVA: &str = r#"import java.net.http.*;
class Get {
    public static void main(String[] words) throws Exception {
        var request = HttpRequest.newBuilder(java.net.URI.create("https://example.org:8443/"))
            .header("Authorization", "Bearer " + System.getenv("TOKEN")).build();
        System.out.print(HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString()).body());
    }
}"#;

#[test]
#[ignore = "slow, needs root: it compiles Go and Java"]
fn go_and_java() {
    with_api(|host| {
        host.file("work/get.go", GO).file("work/Get.java", JAVA).sh("go build get.go && javac Get.java").stdout();
        succeeds_only_with_the_secret(host, &[], "./get");
        succeeds_only_with_the_secret(host, &[], "java Get");
        // A store in the newer format, as a JDK of the user's has it.
        let other = "keytool -importcert -noprompt -storetype pkcs12 -storepass changeit -file ../net/untrusted-cert.pem \
            -keystore ../jdk/lib/security/cacerts";
        host.dir("jdk/lib/security").sh(other).stdout();
        let (home, java) = (
            format!("JAVA_HOME={}", host.at("jdk")),
            "java -Djavax.net.ssl.trustStore=../jdk/lib/security/cacerts Get",
        );
        succeeds_only_with_the_secret(host, &["--read", "../jdk", "--env", &home], java);
        let count = "keytool -list -cacerts -storepass changeit 2>/dev/null | grep -c trustedCertEntry";
        let outside: usize = host.sh(count).stdout().parse().unwrap();
        // The authority, and the servers' certificate.
        assert_eq!(with_secret(host, API, &["--profile", "java"]).sh(count).stdout(), (outside + 2).to_string());
    });
}
