//! `except` and `empty`, and what `hardened` spares.

use crate::support::*;

#[test]
fn hardened_hides_keys_and_spares_the_rest() {
    as_each_user(|host| {
        let hidden = [".env", ".env.local", "key.pem", "id_rsa", "id_work", "id_x.py/.env"];
        let spared = ["certifi/cacert.pem", "id_utils.py", ".env.example"];
        for name in hidden.iter().chain(&spared) {
            host.file(format!("work/{name}"), "text\n");
        }
        let script = format!(
            "for name in {} {}; do cat $name >/dev/null && echo $name; done",
            hidden.join(" "),
            spared.join(" ")
        );
        assert_eq!(host.jail(&["--profile", "hardened"]).sh(&script).stdout(), spared.join("\n"));
        host.jail(&["--profile", "hardened"]).sh("python3 -c 'import id_utils' 2>&1 | grep -q NameError").stdout();
        host.jail(&["--profile", "hardened"]).sh("mv .env .env.sample").fails(EACCES);
    });
}

#[test]
fn an_exception_lifts_no_deny_of_a_site_and_hardeneds_none_of_the_users() {
    let host = Machine::new();
    host.file("work/cacert.pem", "decoy").file("site.toml", "deny = ['**/*.pem']");
    let read = |flags: &[&str]| host.jail(flags).sh("cat cacert.pem");
    read(&["--deny", "*.pem", "--except", "**/cacert.pem"]).stdout();
    read(&["--site", "../site.toml", "--deny", "*.pem", "--except", "cacert.pem"]).fails(EACCES);
    read(&["--profile", "hardened", "--deny", "*.pem"]).fails(EACCES);
    read(&["--deny", "cacert.pem", "--except", "cacert.pem"]).fails(EACCES);
}

#[test]
fn a_jail_cannot_aim_an_exception_at_another_file() {
    as_each_user(|host| {
        let flags = ["--deny", "*.pem", "--except", "fixtures/a.pem"];
        host.dir("work/real");
        after(host, &flags, "echo decoy > real/a.pem", "mv real fixtures; cat fixtures/a.pem").fails(EBUSY);
        host.file("live.toml", "files.live = false");
        host.jail(&[&flags[..], &["--profile", "../live.toml"]].concat()).sh("mv real fixtures").fails(EBUSY);
        host.link("work/fixtures", "work/real").jail(&flags).sh("cat fixtures/a.pem").fails(EACCES);
        host.sh("rm fixtures; mv real fixtures").stdout();
        host.jail(&flags).sh("cat fixtures/a.pem").stdout();
    });
}

#[test]
fn an_empty_file_stays_empty_and_unchanged() {
    as_each_user(|host| {
        host.file("work/.env", "decoy").file("live.toml", "files = { live = false, empty = ['.env'] }");
        for flags in [&["--empty", ".env"][..], &["--empty", "**/.env*"], &["--profile", "../live.toml"]] {
            assert_eq!(host.jail(flags).sh("test -f .env && wc -c < .env").stdout(), "0");
            for change in ["echo x > .env", "rm .env", "mv .env other", "ln .env other"] {
                assert_ne!(host.jail(flags).sh(change).status, 0, "{change}");
            }
        }
        let replace = "echo decoy > new; mv new .env; echo decoy > .env.late";
        assert_eq!(after(host, &["--empty", "**/.env*"], replace, "cat .env .env.late; echo read").stdout(), "read");
        assert_eq!(host.read("work/.env"), "decoy\n");
    });
}

#[test]
fn check_warns_of_a_grant_that_a_glob_cancels() {
    let host = Machine::new();
    host.file("data/ca.pem", "text");
    let (flags, path) = (["--profile", "hardened", "--read", "../data/ca.pem"], host.at("data/ca.pem"));
    host.cli(&["check"]).args(flags).ran().ends(0, &["cancels the grant", &format!("`--except {path}`")]);
    let fixed = [&flags[..], &["--except", &path]].concat();
    assert_eq!(host.cli(&["check"]).args(&fixed).ran().ends(0, &[]).err, "");
    assert_eq!(host.jail(&fixed).sh("cat ../data/ca.pem").stdout(), "text");
}

#[test]
fn check_shows_where_saved_hosts_and_exceptions_came_from() {
    let host = Machine::new();
    host.cli(&["save", "--allow-host", "example.org", "--except", "a.pem", "--empty", ".env"]).ran().stdout();
    let sources = &host.cli(&["check", "--json"]).ran().json()["sources"];
    for list in ["allowedHosts", "except", "empty"] {
        assert!(sources[list][0]["source"].as_str().unwrap().contains(".config/jail/workspaces"), "{sources}");
    }
}
