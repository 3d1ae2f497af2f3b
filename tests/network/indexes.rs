//! `:pip`, `:npm` and `:cargo`, with the real tools set to mirrors.

use serde_json::json;

use crate::*;

/// Lists a wheel in the index, with its file on `server`.
pub fn publish_wheel(host: &Machine, name: &str, server: &str) {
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

/// Lists an npm package in the registry, with its file on `server`.
pub fn publish_package(host: &Machine, name: &str, server: &str) {
    let file = format!("{}.tgz", name.replace(['@', '/'], ""));
    let version = json!({ "name": name, "version": "1.0.0", "dist": { "tarball": format!("{server}/{file}") } });
    host.file("package/package.json", version.to_string())
        .sh(&format!("tar -C .. -czf ../net/www/{file} package"))
        .stdout();
    let listing = json!({ "name": name, "dist-tags": { "latest": "1.0.0" }, "versions": { "1.0.0": version } });
    host.file(format!("net/www/{name}"), listing.to_string());
}

/// Puts the real uv on the host's `PATH`.
pub fn install_uv(host: &Machine) {
    let uv = concat!(env!("CARGO_MANIFEST_DIR"), "/target/venv/bin/uv");
    std::fs::hard_link(uv, host.path("bin/uv"))
        .or_else(|_| std::fs::copy(uv, host.path("bin/uv")).map(drop))
        .expect(uv);
}

/// Makes the system's pip fail to start, as if it were not installed, for this test alone.
fn remove_pip(host: &Machine) {
    let hide = "for python in /usr/bin/python3 /usr/local/bin/python3; do
        for module in pip ensurepip; do
            dir=$($python -c \"import $module; print($module.__path__[0])\") && mount --bind \"$0\" \"$dir\"
        done; done; true";
    std::process::Command::new("sh").args(["-c", hide, &host.dir("empty").at("empty")]).ran().stdout();
    assert_ne!(host.sh("python3 -m pip --version || pip --version").status, 0);
}

const UV_INSTALL: &str = "uv pip install -q --target /tmp/lib demo && cat /tmp/lib/demo.txt";
const VIEW: &str = "npm view --no-update-notifier --fetch-retries 0 @corp/x version";
const INSTALL: &str = "python3 -m pip -q install --retries 0 -t /tmp/lib demo && cat /tmp/lib/demo.txt";

#[test]
#[ignore = "needs root"]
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
#[ignore = "needs root"]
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
#[ignore = "needs root"]
fn npm_stands_for_the_users_registry() {
    online(|host| {
        publish_package(host, "ms", "https://files.example.org");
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

/// The default registry is public, and that of `@corp` is on the LAN.
fn use_a_scope(host: &Machine) {
    publish_package(host, "ms", "https://example.org");
    publish_package(host, "@corp/x", "http://lan.test:8080");
    let settings = r#"registry = https://example.org/ ; a comment
@corp:registry="http://user:decoy@lan.test:8080/"
//lan.test:8080/:_authToken=decoy
cafile=${NODE_EXTRA_CA_CERTS}"#;
    host.file("home/.npmrc", settings);
}

/// Which servers were asked for `@corp/x`, since the last time.
fn asked_for_the_scope(host: &Machine) -> Vec<String> {
    let servers = logged(host, "/@corp").iter().filter_map(|line| line.split(' ').nth(1)).map(String::from).collect();
    host.file("net/log", "");
    servers
}

#[test]
#[ignore = "needs root"]
fn a_scopes_registry_is_asked_on_the_lan_and_through_a_shell() {
    online(|host| {
        use_a_scope(host);
        let jail = || allowing(host, &[], &["--profile", "node"]);
        let ran = jail().sh(VIEW);
        assert_eq!((ran.stdout(), &*ran.err), ("1.0.0", ""));
        assert_eq!(asked_for_the_scope(host), ["lan.test:8080"]);
        let seen = jail().run(&["grep", "-ahi", "", "/proc/self/environ", &host.at("home/.npmrc")]);
        assert!(!seen.stdout().contains("decoy") && !seen.out.to_lowercase().contains("npm_config_@"), "{seen:?}");
        jail().sh("curl -s http://lan.test").fails("refused lan.test:80");
    });
}

#[test]
#[ignore = "slow, needs root: it starts npm, pip and uv under each kind of grant"]
fn the_settings_hold_under_every_grant_of_the_home() {
    online(|host| {
        use_a_scope(host);
        install_uv(host);
        ["pip", "demo"].iter().for_each(|name| publish_wheel(host, name, "https://files.example.org"));
        host.file("home/.config/pip/pip.conf", "[install]\nindex_url: https://user:decoy@example.org/simple")
            .file("home/.config/uv/uv.toml", "index-url = 'http://user:decoy@lan.test:8080/simple'")
            .file("broad.toml", "files.mode = 'broad'");
        let script = format!(
            "export npm_config_cache=/tmp/npm UV_CACHE_DIR=/tmp/uv; {VIEW} && {INSTALL} && rm -r /tmp/lib && {UV_INSTALL} &&
            ! grep -rs decoy ~ /run /etc/pip.conf /etc/uv /proc/self/environ"
        );
        for grant in [["--read", "~"], ["--write", "~"], ["--read", "/"], ["--profile", "../broad.toml"]] {
            let flags = [&["--profile", "node", "--profile", "python"][..], &grant].concat();
            assert_eq!(allowing(host, &[], &flags).sh(&script).stdout(), "1.0.0\nhellohello", "{grant:?}");
            assert!(!logged(host, "lan.test:8080 /simple/demo").is_empty(), "{grant:?}");
            assert_eq!(asked_for_the_scope(host), ["lan.test:8080"]);
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_file_that_is_granted_by_name_is_not_replaced() {
    online(|host| {
        host.file("dotfiles/npmrc", "registry=https://example.org/\n//example.org/:_authToken=own")
            .link("home/.npmrc", "dotfiles/npmrc")
            .file("home/.pip/pip.conf", "[global]\nindex-url = https://user:own@example.org/simple");
        let script = "cat ~/.npmrc; echo; python3 -m pip config list";
        let shown = |grants| allowing(host, &[":npm", ":pip"], grants).sh(script).stdout().to_owned();
        let plain = shown(&[]);
        assert!(plain.contains("registry=\"https://example.org/\"") && !plain.contains("own"), "{plain}");
        assert!(plain.ends_with("index-url='https://example.org/simple'"), "{plain}");
        let granted = shown(&["--read", "~/.npmrc", "--read", "~/.pip/pip.conf"]);
        assert!(granted.contains("_authToken=own") && granted.ends_with("user:own@example.org/simple'"), "{granted}");
    });
}

#[test]
#[ignore = "needs root"]
fn a_file_that_a_jail_can_write_chooses_no_host() {
    online(|host| {
        host.file("home/.npmrc", "registry=https://other.test/");
        let explain = |grants: &[&str]| {
            let mut command = host.cli(&["explain", "--allow-host", ":npm"]);
            command.args(grants).args(["connect", "other.test:443"]).ran().status
        };
        assert_eq!(explain(&[]), 0);
        // A grant of the home leaves the file denied.
        assert_eq!(explain(&["--write", "~"]), 0);
        assert_eq!(explain(&["--write", "~/.npmrc"]), 1);
    });
}

#[test]
#[ignore = "needs root"]
fn uv_uses_its_own_index_on_a_host_with_no_pip() {
    online(|host| {
        install_uv(host);
        remove_pip(host);
        ["pip", "demo"].iter().for_each(|name| publish_wheel(host, name, "http://files.example.org"));
        let (uv, pip) = ("home/.config/uv/uv.toml", "home/.config/pip/pip.conf");
        let lan = "http://user:decoy@lan.test:8080/simple";
        // From pip's file, then from uv's own, then from a variable.
        for (file, settings, variable, server) in [
            (pip, "[global]\nindex-url =\n    http://other.test/simple".to_owned(), "", "other.test"),
            (uv, format!("[[index]]\nname = 'corp'\nurl = '{lan}'\ndefault = true"), "", "lan.test:8080"),
            ("unused", String::new(), "http://user:decoy@example.org/simple", "example.org"),
        ] {
            host.file(file, settings).file("net/log", "");
            let jail = allowing(host, &[], &["--profile", "python"]).env("UV_DEFAULT_INDEX", variable);
            let ran = jail.sh(&format!("{UV_INSTALL} && ! env | grep INDEX && ! grep decoy /etc/uv/uv.toml"));
            assert_eq!((ran.stdout(), &*ran.err), ("hello", ""));
            assert_eq!(logged(host, "/simple/demo").len(), 1);
            assert_eq!(logged(host, &format!("{server} /simple/demo")).len(), 1);
        }
    });
}

#[test]
#[ignore = "needs root"]
fn what_cannot_be_learnt_is_said_when_the_network_is_used() {
    online(|host| {
        remove_pip(host);
        host.file("home/.config/pip/pip.conf", "[global]\nindex-url = https://example.org/simple?key=decoy")
            .file("home/.config/uv/uv.toml", "index-url = 'decoy");
        let jail = || allowing(host, &[":pip"], &[]);
        assert_eq!(jail().sh("grep 'example.org/simple$' /etc/pip.conf").ends(0, &[]).err, "");
        // The second time from the cache.
        for _ in 0..2 {
            let ran = jail().sh("curl -fsS https://example.org");
            ran.ends(0, &["pip or uv is not installed", "--allow-host", "uv.toml are ignored"]);
            assert!(ran.out == "hello" && !ran.err.contains("decoy"), "{ran:?}");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_pip_that_requires_a_virtual_environment_still_shows_its_hosts() {
    online(|host| {
        publish_wheel(host, "pip", "https://files.example.org");
        host.file("home/.config/pip/pip.conf", "[global]\nindex-url = https://example.org/simple");
        let jail = allowing(host, &[":pip"], &[]).env("PIP_REQUIRE_VIRTUALENV", "true");
        let ran = jail.sh("grep index-url /etc/pip.conf && curl -fsS https://files.example.org");
        assert_eq!((ran.stdout(), &*ran.err), ("index-url = https://example.org/simple\nhello", ""));
    });
}

/// The engine is a script, which fails its self-test with the last line that it prints.
#[test]
#[ignore = "needs root"]
fn an_engines_commands_get_the_settings() {
    online(|host| {
        use_a_scope(host);
        let script = format!(
            "#!/bin/sh\ncase $* in --version) exit; esac; jail engine-side run sh -c '{VIEW}; cat ~/.npmrc' | xargs; exit 1\n"
        );
        host.file("bin/codex", script).mode("bin/codex", 0o755);
        let ran = host
            .cli(&["engine", "codex", "--profile", "node"])
            .env("NODE_EXTRA_CA_CERTS", host.path("net/cert.pem"))
            .ran();
        assert!(!ran.ends(125, &["said: 1.0.0 @corp:registry"]).err.contains("decoy"));
        assert!(asked_for_the_scope(host).iter().all(|server| server == "lan.test:8080"));
    });
}

/// Lists `cfg-if` in a registry that has this `config`.
pub fn publish_crate(host: &Machine, config: &str) {
    host.file("cfg-if-1.0.0/Cargo.toml", "[package]\nname = 'cfg-if'\nversion = '1.0.0'")
        .file("cfg-if-1.0.0/src/lib.rs", "");
    let sum = host
        .sh("tar -C .. -czf ../net/www/cfg-if.crate cfg-if-1.0.0 && sha256sum < ../net/www/cfg-if.crate | cut -c-64");
    let listing = json!({ "name": "cfg-if", "vers": "1.0.0", "deps": [], "features": {}, "cksum": sum.stdout() });
    host.file("net/www/cf/g-/cfg-if", listing.to_string()).file("net/www/config.json", config);
}

/// Has the real cargo fetch that crate in a jail, and then runs `script` there.
pub fn with_cargo(host: &Machine, script: &str) -> Finished {
    let sysroot = std::process::Command::new("rustc").args(["--print", "sysroot"]).ran();
    let toolchain = host.dir("home/.rustup/toolchains/stable").at("home/.rustup/toolchains/stable");
    std::process::Command::new("mount").args(["--bind", "-o", "ro", sysroot.stdout(), &toolchain]).ran().stdout();
    let jail = allowing(host, &[], &["--profile", "rust"]).env("PATH", format!("{toolchain}/bin:{SYSTEM_PATH}"));
    let ran = jail
        .sh(&format!("cargo init --lib --vcs none && echo 'cfg-if = \"1\"' >> Cargo.toml && cargo fetch && {script}"));
    std::process::Command::new("umount").arg(&toolchain).ran().stdout();
    ran
}

#[test]
#[ignore = "needs root"]
fn cargo_stands_for_the_source_that_replaces_its_default() {
    online(|host| {
        publish_crate(host, r#"{"dl": "https://files.example.org/{crate}.crate"}"#);
        host.file(
            "home/.cargo/config.toml",
            "[source.crates-io]\nreplace-with = 'mirror'\n[source.mirror]\nregistry = 'sparse+https://example.org/'",
        );
        with_cargo(host, "true").ends(0, &["Downloaded cfg-if"]);
    });
}
