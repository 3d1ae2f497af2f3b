//! `:pip`, `:npm` and `:cargo`, with the real tools set to mirrors.

use crate::*;

/// Lists a wheel in the index, with its file on `server`.
pub fn publish_wheel(host: &Host, name: &str, server: &str) {
    let wheel = format!("{name}-1-py3-none-any.whl");
    host.file(format!("net/www/simple/{name}/index.html"), format!("<a href='{server}/{wheel}'>{wheel}</a>"));
    for (file, text) in [
        ("METADATA", format!("Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")),
        ("WHEEL", "Wheel-Version: 1.0\n".into()),
        ("RECORD", String::new()),
    ] {
        host.file(format!("wheel/{name}-1.dist-info/{file}"), text);
    }
    host.sh(&format!("cd ../wheel && printf hello > {name}.txt && python3 -m zipfile -c ../net/www/{wheel} {name}*"))
        .stdout();
}

const INSTALL: &str = "python3 -m pip -q install --retries 0 -t /tmp/lib demo && cat /tmp/lib/demo.txt";

#[test]
fn pip_stands_for_the_users_mirror_and_its_download_host() {
    online(|host| {
        ["pip", "demo"].iter().for_each(|name| publish_wheel(host, name, "https://files.example.org"));
        host.file(
            "home/.config/pip/pip.conf",
            "[global]\nindex-url = http://user:decoy@lan.test:8080/simple\ntrusted-host = lan.test",
        );
        // The workspace has no say.
        host.file("work/pip/__main__.py", "print('global.index-url=https://other.test')")
            .file("work/pip/__init__.py", "");
        let jail = || allowing(host, &[], &["--profile", "python"]);
        assert!(!jail().sh("env").stdout().contains("decoy") && logged(host, "").is_empty());
        for _ in 0..2 {
            assert_eq!(jail().sh(&format!("cd /tmp; {INSTALL}")).stdout(), "hello");
        }
        assert_eq!(logged(host, "/pip-1").len(), 1, "the answer is cached");
        jail().sh("curl -s https://other.test").fails("refused other.test");
        jail().sh("curl -s http://lan.test").fails("refused lan.test:80");
    });
}

#[test]
fn an_index_cannot_lead_to_the_lan_and_a_site_file_overrides_it() {
    online(|host| {
        ["pip", "demo"].iter().for_each(|name| publish_wheel(host, name, "http://lan.test"));
        let jail = |more| allowing(host, &[":pip"], more).env("PIP_INDEX_URL", "https://example.org/simple");
        jail(&[]).sh(INSTALL).fails("10.9.8.7 is private");
        assert_eq!(logged(host, "at 10.9.8.7"), [""; 0]);
        host.file("site.toml", "indexes.pip = ['example.org', 'lan.test', '10.9.8.7:80']");
        assert_eq!(
            jail(&["--site", "../site.toml"]).sh(&format!("PIP_TRUSTED_HOST=lan.test {INSTALL}")).stdout(),
            "hello"
        );
    });
}

#[test]
fn npm_stands_for_the_users_registry() {
    online(|host| {
        host.file("package/package.json", r#"{"name": "ms", "version": "1.0.0"}"#)
            .sh("tar -C .. -czf ../net/www/ms.tgz package")
            .stdout();
        let version = serde_json::json!({ "name": "ms", "version": "1.0.0", "dist": { "tarball": "https://files.example.org/ms.tgz" } });
        host.file(
            "net/www/ms",
            serde_json::json!({ "name": "ms", "dist-tags": { "latest": "1.0.0" }, "versions": { "1.0.0": version } })
                .to_string(),
        );
        host.file(
            "home/.npmrc",
            format!(
                "registry=https://example.org/\n//example.org/:_authToken=decoy\ncafile={}",
                host.at("net/cert.pem")
            ),
        );
        let ran = allowing(host, &[], &["--profile", "node"])
            .sh("npm install --no-audit --no-update-notifier ms && ls node_modules && env");
        assert!(ran.stdout().contains("\nms\n") && !ran.out.contains("decoy"));
    });
}

#[test]
fn cargo_stands_for_the_source_that_replaces_its_default() {
    online(|host| {
        let sysroot = std::process::Command::new("rustc").args(["--print", "sysroot"]).ran();
        let toolchain = host.dir("home/.rustup/toolchains/stable").at("home/.rustup/toolchains/stable");
        std::process::Command::new("mount").args(["--bind", "-o", "ro", sysroot.stdout(), &toolchain]).ran().stdout();
        host.file("cfg-if-1.0.0/Cargo.toml", "[package]\nname = 'cfg-if'\nversion = '1.0.0'")
            .file("cfg-if-1.0.0/src/lib.rs", "");
        let sum = host.sh(
            "tar -C .. -czf ../net/www/cfg-if.crate cfg-if-1.0.0 && sha256sum < ../net/www/cfg-if.crate | cut -c-64",
        );
        let listing =
            serde_json::json!({ "name": "cfg-if", "vers": "1.0.0", "deps": [], "features": {}, "cksum": sum.stdout() });
        host.file("net/www/cf/g-/cfg-if", listing.to_string())
            .file("net/www/config.json", r#"{"dl": "https://files.example.org/{crate}.crate"}"#);
        host.file(
            "home/.cargo/config.toml",
            "[source.crates-io]\nreplace-with = 'mirror'\n[source.mirror]\nregistry = 'sparse+https://example.org/'",
        );
        let jail = allowing(host, &[], &["--profile", "rust"]).env("PATH", format!("{toolchain}/bin:{SYSTEM_PATH}"));
        let ran = jail.sh("cargo init --lib --vcs none && echo 'cfg-if = \"1\"' >> Cargo.toml && cargo fetch");
        std::process::Command::new("umount").arg(&toolchain).ran().stdout();
        ran.ends(0, &["Downloaded cfg-if"]);
    });
}
