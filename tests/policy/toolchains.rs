//! The add-ons, with the real toolchains that the tests' own `PATH` finds, and a scratch home.

use std::path::{Path, PathBuf};

use crate::support::*;

/// Keeps the add-ons' aliases from standing for any host.
fn offline(host: &Machine) -> &Machine {
    host.file("home/.config/jail/site.toml", "indexes = { pip = [], npm = [], cargo = [] }")
}

/// What `program` prints of its own installation.
fn installation(program: &str, arguments: &[&str]) -> PathBuf {
    std::process::Command::new(program).args(arguments).ran().stdout().into()
}

/// Runs a script in a namespace in which `real` lies at `inside` the scratch home.
fn with_installation(host: &Machine, real: &Path, inside: &str, script: &str) -> Finished {
    let mounted = format!("mount --bind -o ro '{}' {} && {script}", real.display(), host.dir(inside).at(inside));
    host.command("unshare").args([if is_root() { "-m" } else { "-rm" }, "sh", "-c", &mounted]).ran()
}

#[test]
fn a_rust_project_builds_and_passes_its_tests() {
    let host = Machine::new();
    offline(&host).file("work/Cargo.toml", "[package]\nname = 'demo'\nversion = '0.1.0'\nedition = '2021'");
    host.file("work/src/lib.rs", "#[test] fn adds() { assert_eq!(1 + 1, 2) }")
        .file("home/.cargo/credentials.toml", "decoy");
    host.file(
        "home/.cargo/config.toml",
        "[alias]\nexamine = 'test'\n[registries.own]\ntoken = 'decoy'\nindex = 'sparse+https://u:decoy@x.test/'",
    );
    let run = |rest: &str| {
        let script = format!("PATH=~/.rustup/toolchains/stable/bin:$PATH jail run {rest}");
        with_installation(
            &host,
            &installation("rustc", &["--print", "sysroot"]),
            "home/.rustup/toolchains/stable",
            &script,
        )
    };
    run("-- cargo examine").ends(127, &["--profile rust"]);
    assert!(run("--profile rust -- cargo examine").stdout().contains("1 passed"));
    assert_eq!(run("--profile rust -- sh -c 'touch ~/.cargo/cached && grep -r decoy ~/.cargo'").ends(1, &[]).out, "");
    run("--profile rust -- sh -c 'touch ~/.rustup/new'").fails(EROFS);
    assert!(!host.has("home/.cargo/cached"));
}

#[test]
fn a_node_project_passes_its_tests() {
    let host = Machine::new();
    offline(&host).file("work/package.json", r#"{"scripts": {"test": "node --test"}}"#).file("home/.npmrc", "decoy");
    host.file(
        "work/a.test.js",
        "require('node:test')('runs from nvm', () => require('assert').match(process.execPath, /nvm/))",
    );
    let (node, prefix) = (installation("node", &["-p", "process.execPath"]), "home/.nvm/versions/node/v1");
    host.file(format!("{prefix}/etc/npmrc"), "_authToken=decoy").dir(format!("{prefix}/bin"));
    assert!(
        std::process::Command::new("cp").arg(node).arg(host.path(prefix).join("bin/node")).status().unwrap().success()
    );
    let jail = |flags| host.jail(flags).env("PATH", format!("{}/bin:{SYSTEM_PATH}", host.at(prefix)));
    assert!(jail(&["--profile", "node"]).run(&["npm", "test"]).stdout().contains("pass 1"));
    assert_ne!(jail(&[]).run(&["npm", "test"]).status, 0);
    assert_eq!(jail(&["--profile", "node"]).sh("grep -rl decoy ~ --include '*npmrc'").ends(1, &[]).out, "");
}

#[test]
fn a_python_project_passes_its_tests_under_each_manager() {
    as_each_user(|host| {
        offline(host).file(
            "work/test_a.py",
            "import unittest, installed\nclass A(unittest.TestCase):\n  def test(self): self.assertTrue(installed.OK)",
        );
        for prefix in
            ["home/.pyenv/versions/3", "home/.local/share/uv/python/cpython-3", "home/miniforge3", "home/elsewhere"]
        {
            let at = host.at(prefix);
            host.sh(&format!(
                "python3 -m venv --without-pip {at} && echo OK = 1 > $(echo {at}/lib/*/site-packages)/installed.py"
            ))
            .stdout();
            host.file(format!("{prefix}/pip.conf"), "decoy");
            let jail = |flags| host.jail(flags).env("PATH", format!("{at}/bin:{SYSTEM_PATH}"));
            jail(&["--profile", "python"]).sh("python3 -m unittest").ends(0, &["Ran 1 test"]);
            jail(&[]).env("VIRTUAL_ENV", &at).sh("python3 -m unittest").ends(0, &["Ran 1 test"]);
            jail(&[]).sh("python3 -m unittest").fails("No module named");
            jail(&["--profile", "python"]).sh(&format!("cat {at}/pip.conf; touch {at}/new")).fails(EROFS);
        }
    });
}

#[test]
fn a_venv_in_the_workspace_is_writable_and_cannot_name_any_python() {
    as_each_user(|host| {
        for base in ["home/private", "home/.pyenv/versions/3"] {
            host.file(format!("{base}/lib/python3/os.py"), "decoy")
                .file("work/.venv/pyvenv.cfg", format!("home = {}/bin", host.at(base)));
            let ran = host
                .jail(&[])
                .env("VIRTUAL_ENV", host.path("work/.venv"))
                .sh(&format!("touch .venv/new && cat ../{base}/lib/*/os.py"));
            assert_eq!(ran.out == "decoy", base.contains("pyenv"), "{ran:?}");
        }
    });
}
