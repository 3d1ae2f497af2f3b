//! `jail grant`, and requests of a jail that stays.

use crate::*;

#[test]
fn a_started_jail_takes_paths() {
    as_each_user(|host| {
        host.file("data/file", "text").file("home/out/old", "");
        let jail = start(host, &["--audit", "../audit"]);
        let mut earlier = jail.exec(&[]).start("echo; read go; cat ../data/file");
        earlier.line();
        jail.sh("cat ../data/file").fails(ENOENT);
        assert_eq!(jail.grant(&["--read", "../data", "--write", "~/out"]).ends(0, &[]).err, "");
        assert_eq!(earlier.finish().stdout(), "text");
        jail.sh("mkdir ~/out/dir && mv ~/out/old ~/out/dir && echo new > ~/out/new").stdout();
        assert!(host.has("home/out/dir/old") && host.has("home/out/new"));
        jail.sh("echo > ../data/file").cannot_write();
        jail.grant(&["--write", "../data"]).stdout();
        jail.sh("echo new > ../data/file").stdout();
        assert_eq!((host.read("data/file"), host.events("audit", "grant").len()), ("new\n".into(), 3));
    });
}

#[test]
fn a_started_jail_is_as_tight_as_any_until_then() {
    as_each_user(|host| {
        host.file("data/file", "").sh("mkfifo -m 666 ../data/fifo").stdout();
        let jail = start(host, &["--read", "../data"]);
        for script in ["echo > ../data/file", "echo 1<> ../data/fifo", "touch /new", "touch /usr/new"] {
            jail.sh(script).cannot_write();
        }
        let with_device = start(host, &["--read", "/dev/null"]);
        with_device.sh("echo > /dev/null").fails(EACCES);
        with_device.grant(&["--write", "../data"]).ends(1, &["only read grants"]);
    });
}

#[test]
fn a_grant_has_the_limits_of_a_request() {
    as_each_user(|host| {
        host.repository("other")
            .file("home/.ssh/id", "decoy")
            .file("home/.pgpass", "decoy")
            .file("denied/file", "decoy");
        host.file("home/.config/tool/x", "")
            .file("data/file", "text")
            .file("mixed/key", "decoy")
            .link("work/link", "data");
        let jail = start(host, &["--deny", "../denied", "--deny", "../mixed/key"]);
        for (flag, subject, why) in [
            ("--read", "~/.ssh/id", "mandatory"),
            ("--read", "~/.pgpass", "credentials"),
            ("--read", "~/.config", "would open"),
            ("--read", "~", "whole home"),
            ("--read", "/", "whole home"),
            ("--read", "../denied/file", "--deny"),
            ("--read", "../missing", "does not exist"),
            ("--read", "link", "the jail may have made"),
            ("--read", "../mixed", "--ask paths"),
            ("--write", "/usr", "/usr"),
            ("--write", "/etc", "/etc"),
            ("--write", "../other/.git/hooks", "whole repository"),
            ("--allow-host", "10.9.8.7:80", "private"),
            ("--allow-host", "localhost:5432", "loopback"),
            ("--allow-host", "169.254.0.1:80", "link-local"),
            ("--allow-host", ":pip", "name its hosts"),
        ] {
            jail.grant(&[flag, subject]).ends(1, &["cannot grant", why]);
        }
        jail.grant(&["--read", "../data", "--read", "~/.ssh"]).ends(1, &["mandatory"]);
        jail.sh("cat ../data/file ~/.ssh/id ../mixed/key").fails(ENOENT);
        jail.grant(&["--read", "../data", "--read", "~/.config/tool"]).stdout();
        assert_eq!(jail.sh("cat ../data/file; ls ~/.config/tool").stdout(), "textx");
    });
}

#[test]
fn a_link_that_the_jail_puts_in_the_way_leads_no_mount_elsewhere() {
    as_each_user(|host| {
        host.file("home/a/b/file", "text");
        let jail = start(host, &[]);
        jail.sh("ln -s $PWD ~/a").stdout();
        jail.grant(&["--write", "~/a/b"]).ends(1, &["cannot mount it"]);
        assert!(!host.has("work/b"));
        jail.sh("rm ~/a").stdout();
        jail.grant(&["--write", "~/a/b"]).stdout();
        assert_eq!(jail.sh("cat ~/a/b/file").stdout(), "text");
        jail.sh("mv ~/a ~/c").fails(EBUSY);
    });
}

#[test]
fn a_jail_with_no_guard_takes_a_read_grant_with_its_masks() {
    as_each_user(|host| {
        host.file("data/file", "text").file("data/sub/.env", "decoy").file("static.toml", "files.live = false");
        let jail = start(host, &["--profile", "../static.toml", "--deny", "**/.env"]);
        jail.grant(&["--write", "../data"]).ends(1, &["only read grants"]);
        jail.grant(&["--read", "../data"]).stdout();
        assert_eq!(jail.sh("cat ../data/file").stdout(), "text");
        jail.sh("cat ../data/sub/.env").fails(EACCES);
    });
}

#[test]
fn a_nesting_jail_takes_a_write_grant_with_its_pins() {
    as_each_user(|host| {
        host.file("data/sub/key", "decoy").file("nesting.toml", "nesting = true");
        let jail = start(host, &["--profile", "../nesting.toml", "--deny", "../data/sub/key"]);
        jail.grant(&["--write", "../data"]).stdout();
        jail.sh("echo > ../data/new && mv ../data/new ../data/sub && cat ../data/sub/key").fails(EACCES);
        jail.sh("mv ../data/sub ../data/moved").fails(EBUSY);
        assert!(host.has("data/sub/new"));
    });
}

#[test]
fn a_jail_that_neither_stays_nor_asks_takes_none() {
    let host = &Machine::new();
    let jail = NamedJail::new(host.dir("data"));
    let mut running = jail.run(&[]).start("echo; read go");
    running.line();
    jail.grant(&["--read", "../data"]).ends(1, &["takes no grant", "jail start"]);
    jail.grant(&[]).ends(1, &["--allow-host"]);
}

#[test]
fn each_command_of_a_started_jail_hears_of_the_request_and_a_grant_answers_it() {
    as_each_user(|host| {
        host.file("data/file", "text");
        let jail = start(host, &ASK);
        let mut first = jail.exec(&[]).start("cat ../data/file");
        let id = jail.request("read", &host.at("data/file"))["id"].as_str().unwrap().to_owned();
        jail.assert_alive();
        jail.grant(&["--read", "../data"]).stdout();
        assert_eq!(first.finish().ends(0, &[&format!("jail approve {id}")]).out, "text");
        assert_eq!((jail.sh("cat ../data/file").stdout(), jail.requests().len()), ("text", 0));
    });
}

#[test]
fn a_grant_takes_no_other_entry_of_the_policy_along() {
    as_each_user(|host| {
        host.dir("first").file("second/file", "text");
        host.file("later.toml", format!("files.write = [{{ path = '{}', optional = true }}]", host.at("first/out")));
        let jail = start(host, &["--profile", "../later.toml"]);
        jail.grant(&["--write", "../first"]).stdout();
        jail.sh("ln -s ../second/file ../first/out").stdout();
        jail.grant(&["--read", "../second"]).stdout();
        assert_eq!(jail.sh("cat ../second/file").stdout(), "text");
        jail.sh("echo > ../second/file").cannot_write();
    });
}

#[test]
fn an_earlier_grant_whose_file_has_gone_or_changed_is_dropped() {
    as_each_user(|host| {
        host.file("data/gone", "").file("data/changed", "");
        let jail = start(host, &[]);
        jail.grant(&["--write", "../data/gone", "--write", "../data/changed"]).stdout();
        host.sh("cd ../data && rm gone changed && mkdir changed && echo text > changed/file").stdout();
        jail.grant(&["--read", "../data"]).stdout();
        assert_eq!(jail.sh("cat ../data/changed/file").stdout(), "text");
        jail.sh("echo > ../data/changed/file").cannot_write();
    });
}

#[test]
fn a_file_keeps_its_size_for_a_process_in_a_directory_that_is_granted_later() {
    as_each_user(|host| {
        let jail = start(host.file("data/file", "text"), &[]);
        jail.grant(&["--read", "../data/file"]).stdout();
        let mut running = jail.exec(&[]).start("cd ../data; echo; read go; stat -c %s file");
        running.line();
        jail.grant(&["--read", "../data"]).stdout();
        assert_eq!(running.finish().stdout(), "4");
    });
}

#[test]
#[ignore = "needs root"]
fn root_grants_nothing_that_the_jails_user_cannot_read() {
    require_root();
    let host = Machine::new();
    let jail = start(host.file("data/file", "decoy").mode("data/file", 0o600), &[]);
    jail.grant(&["--read", "../data/file"]).ends(1, &["the jail's user cannot read"]);
    host.mode("data/file", 0o644);
    jail.grant(&["--read", "../data/file"]).stdout();
}
