//! Unchanged programs reach an allowed host, and no other.

use crate::*;

fn reaches_only_what_is_allowed(host: &Machine, entry: &str, script: &str) {
    assert!(allowing(host, &[entry], &["--read", "../keys"]).sh(script).stdout().ends_with("hello"), "{script}");
    host.file("net/log", "");
    allowing(host, &["other.test"], &["--read", "../keys"]).sh(script).fails("refused example.org");
    assert_eq!(host.read("net/log"), "");
}

#[test]
#[ignore = "needs root"]
fn curl_python_and_node() {
    online(|host| {
        host.dir("keys");
        for script in [
            "curl -fsS https://example.org/",
            "curl -fsS http://example.org/",
            "python3 -c 'import urllib.request as u; print(u.urlopen(\"https://example.org\").read().decode())'",
            "node -e 'fetch(\"https://example.org\").then(r => r.text()).then(console.log)'",
        ] {
            reaches_only_what_is_allowed(host, "example.org", script);
        }
    });
}

#[test]
#[ignore = "needs root"]
fn pip() {
    online(|host| {
        crate::indexes::publish_wheel(host.dir("keys"), "demo", "");
        let script = "python3 -m pip -q install --retries 0 -i https://example.org/simple -t /tmp/lib demo && cat /tmp/lib/demo.txt";
        reaches_only_what_is_allowed(host, "example.org", script);
    });
}

#[test]
#[ignore = "needs root"]
fn git_over_https_and_ssh() {
    online(|host| {
        let net = host.repository("source").dir("keys").at("net");
        let prepare =
            "cd ../source && echo hello > README && git commit -qam x && git clone -q --bare . ../net/www/repo &&
            git -C ../net/www/repo update-server-info";
        host.sh(prepare).stdout();
        let config = format!("HostKey {net}/host_key\nAuthorizedKeysFile {}\nStrictModes no\n", host.at("keys/id.pub"));
        host.file("net/sshd_config", config)
            .file("net/passwd", format!("git:*:{0}:{0}::{net}:/bin/sh\nsshd:*:9:9::/:/bin/false\n", host.uid()));
        let accounts = "ssh-keygen -q -t ed25519 -N '' -f host_key && cp host_key ../keys/id && cp host_key.pub ../keys/id.pub &&
            mount --bind passwd /etc/passwd && mount -t tmpfs none /run && mkdir -m 755 /run/sshd && chmod 644 ../keys/id";
        std::process::Command::new("sh").args(["-c", accounts]).current_dir(&net).ran().stdout();

        reaches_only_what_is_allowed(
            host,
            "example.org",
            "git clone -q https://example.org/repo /tmp/r && cat /tmp/r/README",
        );
        let fetch = format!(
            "install -m 600 ../keys/id /tmp/id; export GIT_SSH_COMMAND='ssh -i /tmp/id -o StrictHostKeyChecking=no'; \
             git init -q /tmp/r && cd /tmp/r && git fetch -q git@example.org:{net}/www/repo main && git show FETCH_HEAD:README"
        );
        reaches_only_what_is_allowed(host, "example.org:22", &fetch);
        allowing(host, &["example.org"], &["--read", "../keys"]).sh(&fetch).fails("add `--allow-host example.org:22`");
    });
}
