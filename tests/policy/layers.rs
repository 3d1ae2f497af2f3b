//! The three layers, the two modes, and the exceptions to the mandatory denies.

use crate::support::*;

/// A service's data with two workspaces, and the site file that says so.
fn service(host: &Machine) -> &Machine {
    host.file("srv/db", "decoy").file("srv/spaces/one/file", "text").file("srv/spaces/two/file", "decoy");
    host.file("handbook/page", "text").file("skills/skill", "text").file("home/.aws/credentials", "decoy");
    let [data, spaces, skills, handbook] = ["srv", "srv/spaces", "skills", "handbook"].map(|dir| host.at(dir));
    let site = format!(
        "deny = ['~/.aws']\ndataDir = '{data}'\nworkspacesRoot = '{spaces}'\nbaseline = ['{skills}']\nknowledgeRoots.handbook = '{handbook}'"
    );
    host.file("home/.config/jail/site.toml", site)
}

#[test]
fn a_jail_sees_its_own_workspace_and_no_other() {
    as_each_user(|host| {
        let all = service(host).at("");
        let jail = |more: &[&str]| host.jail(&[&["--workspace", "../srv/spaces/one"], more].concat());
        for grants in [&[][..], &["--write", &all], &["--read", "/"]] {
            assert_eq!(jail(grants).sh("touch new && cat file").stdout(), "text");
            jail(grants).sh("cat ../two/file").fails(ENOENT);
            jail(grants).sh("cat ../../db").fails(ENOENT);
        }
        for grant in ["../srv", "../srv/db", "../srv/spaces", "../srv/spaces/two", "~/.aws/credentials"] {
            jail(&["--read", grant]).sh("true").ends(125, &["mandatory deny", "site.toml"]);
        }
        for workspace in ["../srv", "../srv/spaces", "~/.aws"] {
            host.jail(&["--workspace", workspace]).sh("true").ends(125, &["mandatory deny"]);
        }
    });
}

#[test]
fn the_service_owns_its_data_and_an_engine_its_login() {
    as_each_user(|host| {
        service(host).file("owner.toml", "ownsData = true").file("engine.toml", "logins = ['codex']");
        host.file("home/.codex/auth.json", "token")
            .file("home/.codex/config.toml", "")
            .file("home/.claude/.credentials.json", "decoy");
        assert_eq!(
            host.jail(&["--profile", "../owner.toml"]).sh("touch ../srv/new; cat ../srv/spaces/two/file").stdout(),
            "decoy"
        );
        let engine = || host.jail(&["--profile", "../engine.toml", "--read", "~"]);
        assert_eq!(engine().sh("cd ~/.codex; cat auth.json; printf fresh > new; mv new auth.json").stdout(), "token");
        assert_eq!(host.read("home/.codex/auth.json"), "fresh");
        engine().sh("echo x > ~/.codex/config.toml").fails(EROFS);
        engine().sh("cat ~/.claude/.credentials.json").fails(EACCES);
        engine().sh("cat ~/.aws/credentials").fails(EACCES);
    });
}

#[test]
fn a_servers_stored_json_works_unchanged() {
    as_each_user(|host| {
        service(host).dir("out").file("handbook/private", "decoy");
        let files = serde_json::json!({ "files": {
            "mode": "restricted",
            "read": [{ "knowledgeRootId": "handbook" }, { "path": ":minimal" }],
            "write": [{ "path": host.at("out") }, { "path": ":workspace_roots" }, { "path": ":tmpdir" }],
            "deny": [{ "path": host.at("handbook/private") }],
        }});
        let jail = || host.file("agent.json", files.to_string()).jail(&["--profile", "../agent.json"]);
        assert_eq!(
            jail().sh("touch ../out/new new /tmp/new; cat ../handbook/page ../skills/skill").stdout(),
            "texttext"
        );
        jail().sh("cat ../handbook/private").fails(EACCES);
        jail().sh("touch ../skills/skill").cannot_write();
        host.jail(&[]).sh("cat ../handbook/page").fails(ENOENT);
    });
}

#[test]
fn broad_mode_shows_all_but_the_homes_and_the_denies() {
    as_each_user(|host| {
        host.file("home/notes", "decoy")
            .file("broad.toml", "files = { mode = 'broad', deny = ['/etc/shells', '/etc/apt/**/*.conf*'] }");
        let jail = || host.jail(&["--profile", "../broad.toml"]);
        jail().sh("cat /etc/issue && ls /var/lib /etc/apt && whoami && touch new ~/new /tmp/new").stdout();
        jail().sh("cat /etc/shells").fails(EACCES);
        jail().sh("ls /etc/apt/apt.conf.d").fails(EACCES);
        jail().sh("cat ~/notes").fails(ENOENT);
        jail().sh("touch /var/lib/new").fails(EROFS);
        assert_eq!(jail().sh("find /home /root /run -mindepth 1").stdout(), "");
    });
}

#[test]
fn on_one_path_the_stricter_rule_wins_in_any_order() {
    as_each_user(|host| {
        host.file("data/file", "decoy");
        let jail = |first, second| host.jail(&[first, "../data", second, "../data"]);
        jail("--write", "--read").sh("touch ../data/file").stdout();
        jail("--protect", "--write").sh("grep -q decoy ../data/file && touch ../data/file").cannot_write();
        jail("--deny", "--protect").sh("cat ../data/file").fails(ENOENT);
        host.jail(&["--read", "."]).sh("touch new").fails(EROFS);
        host.jail(&["--deny", "/etc"]).sh("cat /etc/passwd /etc/services").fails(ENOENT);
    });
}

#[test]
fn a_ceiling_lowers_a_default_and_refuses_more() {
    let host = Machine::new();
    host.file("a.toml", "limits = { memory = '1GiB', timeout = '1h' }").file("b.toml", "limits.memory = '2GiB'");
    let check = |flags: &[&str]| {
        host.cli(&[&["check", "--json", "--site", "../a.toml", "--site", "../b.toml"], flags].concat()).ran()
    };
    let limits = check(&[]).json()["limits"].clone();
    assert_eq!((limits["memory"]["value"].as_u64(), limits["timeout"].as_f64()), (Some(1 << 30), Some(3600.0)));
    assert_eq!(check(&["--memory", "1MiB"]).json()["limits"]["memory"]["value"], 1 << 20);
    check(&["--memory", "1500MiB"]).ends(1, &["--memory", "above the ceiling of 1GiB", "a.toml"]);
}

#[test]
fn a_linked_secret_is_denied_by_both_names() {
    as_each_user(|host| {
        host.file("home/dotfiles/ssh/id", "decoy")
            .file("home/dotfiles/vimrc", "text")
            .link("home/.ssh", "home/dotfiles/ssh");
        for grant in ["~/dotfiles", "~"] {
            assert_eq!(host.jail(&["--read", grant]).sh("cat ~/dotfiles/vimrc").stdout(), "text");
            host.jail(&["--read", grant]).sh("cat ~/dotfiles/ssh/id").fails(EACCES);
            host.jail(&["--read", grant]).sh("cat ~/.ssh/id").fails("cat:");
        }
        host.jail(&["--read", "~/dotfiles/ssh"]).sh("true").ends(125, &["mandatory deny"]);
    });
}

#[test]
fn a_dangling_or_nested_deny_starts_and_holds() {
    as_each_user(|host| {
        host.link("work/dangling", "work/target").file("work/a/b/c", "decoy");
        let jail = || host.jail(&["--deny", "dangling", "--deny", "a", "--deny", "a/b/c", "--deny", "a/missing"]);
        jail().sh("echo x > dangling").fails("dangling");
        jail().sh("cat a/b/c").fails(EACCES);
        assert!(!host.has("work/target"));
    });
}

#[test]
fn a_planted_link_leads_no_grant_out() {
    as_each_user(|host| {
        host.file("home/env/pyvenv.cfg", "decoy")
            .file("work/real/file", "text")
            .file("p.toml", "files.read = ['.venv']");
        host.jail(&[]).sh("ln -s ~/env .venv; ln -s real inside").stdout();
        host.jail(&[]).env("VIRTUAL_ENV", host.path("work/.venv")).sh("cat .venv/pyvenv.cfg").fails(ENOENT);
        host.jail(&["--protect", ".venv"]).sh("cat .venv/pyvenv.cfg").fails(ENOENT);
        for flags in [["--read", ".venv"], ["--write", ".venv/pyvenv.cfg"], ["--profile", "../p.toml"]] {
            host.jail(&flags).sh("true").ends(125, &["a link out of a writable place"]);
        }
        assert_eq!(host.jail(&["--read", "inside"]).sh("cat inside/file").stdout(), "text");
        assert_eq!(
            host.jail(&[]).env("VIRTUAL_ENV", host.path("home/env")).sh("cat .venv/pyvenv.cfg").stdout(),
            "decoy"
        );
    });
}

#[test]
fn what_steers_an_engine_or_a_jail_is_protected_until_a_write_rule_lifts_it() {
    as_each_user(|host| {
        let files = [".claude/settings.json", ".codex/config.toml", ".mcp.json", "conf/agent.toml"];
        for file in files {
            host.file(format!("work/{file}"), "");
        }
        for file in files {
            let jail = |more: &[&str]| host.jail(&[&["--profile", "conf/agent.toml"], more].concat());
            jail(&["--write", "."]).sh(&format!("cat {file} && echo >> {file}")).fails(EROFS);
            jail(&[]).sh(&format!("mv {} moved", file.split('/').next().unwrap())).fails(EBUSY);
            jail(&["--write", file]).sh(&format!("echo >> {file}")).stdout();
        }
    });
}

#[test]
fn a_jail_keeps_its_rules_when_another_ends_and_sees_what_the_host_saves() {
    as_each_user(|host| {
        host.repository("work").file("work/secret", "decoy").file("data/file", "old\n");
        let flags = ["--deny", "secret", "--read", "../data"];
        let mut jail =
            host.jail(&flags).start("cat ../data/file; read go; cat ../data/file secret; touch .git/hooks/x");
        assert_eq!(jail.line(), "old");
        host.jail(&flags).sh("true").stdout();
        assert_eq!(
            host.sh("echo new > ../data/next; mv ../data/next ../data/file; git status --porcelain --ignored").stdout(),
            "?? secret"
        );
        assert_eq!(jail.finish().ends(1, &[EACCES, EROFS]).out, "new");
        assert_eq!(host.sh("ls -A").stdout(), ".git\nREADME\nsecret");
    });
}

#[test]
fn a_planted_link_lifts_no_protection_and_no_deny() {
    as_each_user(|host| {
        host.repository("work").file("work/private/key", "decoy");
        host.jail(&[]).sh("ln -s .git/hooks out; ln -s private/key notes").stdout();
        host.jail(&["--write", "out"]).sh("touch out/pre-commit").ends(125, &["a link to a protected or denied path"]);
        host.jail(&["--deny", "private", "--read", "notes"]).sh("cat notes").ends(125, &["protected or denied"]);
        host.jail(&["--deny", "private", "--protect", "notes"]).sh("cat notes").fails(EACCES);
        assert_eq!(host.jail(&["--deny", "private", "--read", "private/key"]).sh("cat notes").stdout(), "decoy");
    });
}
