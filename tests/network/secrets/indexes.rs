//! `:pip`, `:npm` and `:cargo` with the logins of the user's own tools.

use super::*;
use crate::indexes::{install_uv, publish_crate, publish_package, publish_wheel, with_cargo};

const INDEX: &str = "https://example.org:8443";
/// Succeeds if the jail's variables and files have no trace of the value.
const NO_TRACE: &str = "! grep -rsD skip 'decoy-012345678[9]' ~ /etc/pip.conf /etc/uv /run /tmp /proc/self/environ";

#[test]
#[ignore = "slow, needs root: it starts a package tool several times"]
fn pip_and_uv_download_with_a_login_from_an_address_netrc_or_a_variable() {
    with_api(|host| {
        install_uv(host);
        ["pip", "demo"].iter().for_each(|name| publish_wheel(host, name, INDEX));
        let jail = || allowing(host, &[], &["--profile", "python"]);
        let install = |tool: &str| {
            format!("{tool} install -q --no-cache-dir --target /tmp/lib demo && cat /tmp/lib/demo.txt && {NO_TRACE}")
        };
        let (pip, uv) = (install("python3 -m pip --no-input"), install("uv pip"));
        let ran = jail().env("PIP_INDEX_URL", format!("https://me:{VALUE}@example.org:8443/simple")).sh(&pip);
        assert_eq!(ran.stdout(), "hello");
        assert!(!ran.err.contains("jail:"), "{ran:?}");

        let named = || jail().env("UV_DEFAULT_INDEX", format!("my-index={INDEX}/simple"));
        assert_ne!(named().sh(&uv).status, 0);
        assert_eq!(
            named().env("UV_INDEX_MY_INDEX_USERNAME", "me").env("UV_INDEX_MY_INDEX_PASSWORD", VALUE).sh(&uv).stdout(),
            "hello"
        );
        host.file("home/.netrc", format!("machine example.org\r\n  login me\r\n  password {VALUE}\r\n"));
        assert_eq!(named().sh(&uv).stdout(), "hello");
    });
}

#[test]
#[ignore = "slow, needs root: it starts a package tool several times"]
fn npm_downloads_with_its_token_and_can_do_nothing_else_with_it() {
    with_api(|host| {
        ["ms", "@corp/x"].iter().for_each(|name| publish_package(host, name, INDEX));
        let settings = format!("registry={INDEX}/\n//example.org:8443/:_authToken=${{NPM_TOKEN}}\n");
        host.file("home/.npmrc", &settings).file("work/.npmrc", &settings);
        let jail = || allowing(host, &[], &["--profile", "node"]).env("NPM_TOKEN", VALUE);
        let ran = jail().sh(&format!("npm install -s --no-audit @corp/x && ls node_modules/@corp && {NO_TRACE}"));
        assert_eq!((ran.stdout(), &*ran.err), ("x", ""));
        got_the_value(host);
        let others = "for request in /ms '/ms -X PUT' '/ms -X DELETE' '/ms -X GET -d x' /-/whoami /%2d/whoami /x/../-/whoami \
            '/-/tokens;.tgz' /api/user /api/projects/1/archive.zip; do curl -so /dev/null --path-as-is -w '%{http_code} ' https://example.org:8443$request; done";
        assert_eq!(jail().sh(others).stdout(), "200 401 401 401 401 401 401 401 401 401");
        assert_eq!(got_the_value(host), ["GET example.org:8443 /ms"]);
        let echoed = jail().sh("curl -si --compressed https://example.org:8443/echo");
        assert!(echoed.stdout().to_lowercase().contains("authorization: bearer ") && !echoed.out.contains("decoy"));
        assert!(!echoed.out.contains("gzip"));
    });
}

#[test]
#[ignore = "slow, needs root: it starts a package tool several times"]
fn cargo_downloads_from_a_registry_that_requires_its_token() {
    with_api(|host| {
        publish_crate(host, &format!(r#"{{"dl": "{INDEX}/{{crate}}.crate", "auth-required": true}}"#));
        let settings =
            format!("[source.crates-io]\nreplace-with = 'my-corp'\n[registries.my-corp]\nindex = 'sparse+{INDEX}/'");
        host.file("home/.cargo/config.toml", settings)
            .file("home/.cargo/credentials.toml", format!("[registries.my-corp]\ntoken = '{VALUE}'"));
        let ran = with_cargo(host, "! grep -rs 'decoy-012345678[9]' ~/.cargo /proc/self/environ");
        assert!(!ran.ends(0, &["Downloaded cfg-if"]).err.contains("jail:"), "{ran:?}");
    });
}
