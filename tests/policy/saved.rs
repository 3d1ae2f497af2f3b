//! `jail save`, and the user's `default` profile.

use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::support::*;

fn save(host: &Machine, flags: &[&str]) -> Finished {
    host.cli(&["save"]).args(flags).ran()
}

fn check(host: &Machine, flags: &[&str]) -> Value {
    host.cli(&["check", "--json"]).args(flags).ran().json()
}

#[test]
fn saved_flags_give_the_policy_that_the_flags_gave() {
    let host = Machine::new();
    host.file("data/a \"b\"\n[c]", "").file("work/src/main.c", "").file("web.toml", "env.set.WEB = '1'");
    let (odd, profile) = (host.at("data/a \"b\"\n[c]"), "../web.toml");
    let lists = [
        vec!["--profile", "hardened", "--profile", profile, "--read", &odd, "--write", "../data", "--protect", "src"],
        vec!["--deny", "*.key", "--deny", "~/notes", "--allow-host", "example.org:22", "--publish", "8080:80"],
        vec!["--publish", "3000", "--unix-sockets", "private", "--env", "A=x=\"y\"", "--env", "B=1", "--env", "B"],
        vec!["--memory", "1.5G", "--cpu", "150%", "--tasks", "99", "--disk", "3GB", "--timeout", "90.5"],
    ];
    let (plain, expected) = (check(&host, &[])["revision"].clone(), check(&host, &lists.concat())["revision"].clone());
    assert_ne!(plain, expected);
    for flags in lists.iter().chain(&lists) {
        save(&host, flags).ends(0, &["flags are in"]);
    }
    assert_eq!(check(&host, &[])["revision"], expected);
    assert_eq!(check(&host, &["--no-saved"])["revision"], plain);
    assert_eq!(check(&host, &["--workspace", "src"])["publish"].to_string(), "[]");

    save(&host, &["--no-saved"]).ends(0, &["no saved flags"]);
    assert_eq!(check(&host, &[])["revision"], plain);
}

#[test]
fn a_jail_obeys_the_default_then_what_is_saved_then_its_flags() {
    as_each_user(|host| {
        host.file(
            "home/.config/jail/profiles/default.toml",
            "env.set = { A = 'default', B = 'default', C = 'default' }",
        );
        host.file("work/secret", "decoy");
        save(host, &["--env", "B=saved", "--env", "C=saved", "--deny", "secret"]).ends(0, &[]);
        let show = "echo $A $B $C; cat secret 2> /dev/null; true";
        assert_eq!(host.jail(&["--env", "C=flag"]).sh(show).stdout(), "default saved flag");
        assert_eq!(host.jail(&["--no-saved"]).sh(show).stdout().trim(), "decoy");
        assert!(host.cli(&["explain", "read", "secret"]).ran().out.contains("/.config/jail/workspaces/"));
    });
}

#[test]
fn no_jail_can_change_what_is_saved() {
    as_each_user(|host| {
        save(host, &["--write", "~", "--env", "TOKEN=decoy"]).ends(0, &[]);
        let file =
            std::fs::read_dir(host.path("home/.config/jail/workspaces")).unwrap().next().unwrap().unwrap().path();
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        let before = std::fs::read(&file).unwrap();
        let script = format!(
            "echo > ~/control && echo allowed; echo >> {}; mkdir ~/.config/jail/profiles && echo made; true",
            file.display()
        );
        assert_eq!(host.jail(&[]).sh(&script).stdout(), "allowed");
        assert_eq!(std::fs::read(&file).unwrap(), before);
    });
}

#[test]
fn what_cannot_be_saved_is_refused_and_loses_nothing() {
    let host = Machine::new();
    host.file("work/jail.toml", "").file("outer.toml", "extends = ['work/jail.toml']").file("work/sub/file", "");
    save(&host, &["--deny", "secret"]).ends(0, &[]);
    let before = check(&host, &[])["revision"].clone();
    for (flags, cause) in [
        (&["--profile", "./jail.toml"][..], "where a jail can write"),
        (&["--profile", "../outer.toml"], "where a jail can write"),
        (&["--no-saved", "--read", "missing"], "missing"),
        (&["--profile", "pyhton"], "pyhton"),
        (&["--site", "../site.toml"], "--site"),
        (&["--user", "nobody"], "--user"),
        (&["--workspace", "sub", "--read", "sub/file"], "would start at the workspace"),
    ] {
        save(&host, flags).ends(1, &[cause]);
        assert_eq!(check(&host, &[])["revision"], before);
    }
}
