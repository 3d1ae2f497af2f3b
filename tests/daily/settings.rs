//! The user's and the distribution's settings, as programs in a jail find them.

use crate::support::*;

#[test]
fn a_shell_knows_that_it_is_jailed_and_has_the_users_settings() {
    as_each_user(|host| {
        host.repository("work").sh("git config --global alias.last 'log -1 --format=\"%s\"'").stdout();
        host.sh("git config --global alias.send 'push https://me:decoy@example.org/a'").stdout();
        host.sh("git config --global alias.list '!KEY=decoy gh pr list'; git config --global alias.both '!git last && git last'").stdout();
        let name = format!("day_{}", std::process::id());
        let jail = host.jail(&["--name", &name]).env("SHELL", "/bin/bash").env("EDITOR", "nano");
        let ran = jail.sh("echo $JAIL_NAME $(uname -n) $SHELL $EDITOR $(git both); getent hosts $(uname -n) >&2 && ! grep decoy ~/.gitconfig");
        assert_eq!(ran.stdout(), format!("{name} jail-{} /bin/bash nano first first", name.replace('_', "-")));
    });
}

#[test]
fn a_conditional_include_sets_the_address_as_on_the_host() {
    let host = Machine::new();
    host.repository("work").file("home/work.inc", "[user]\nemail = work@example.org");
    host.sh("git remote add origin https://example.org/team/a.git; git checkout -qb topic/a").stdout();
    for (condition, holds) in [
        ("hasconfig:remote.*.url:https://example.org/team/**", true),
        ("hasconfig:remote.*.url:https://example.org/other/**", false),
        ("onbranch:topic/", true),
        ("onbranch:main", false),
    ] {
        host.file(
            "home/.gitconfig",
            format!("[user]\nemail = own@example.org\n[includeIf \"{condition}\"]\npath = work.inc"),
        );
        let outside = host.sh("git config user.email");
        assert_eq!(outside.stdout().starts_with("work"), holds);
        assert_eq!(host.jail(&[]).sh("git config user.email").stdout(), outside.stdout());
    }
}

#[test]
fn man_finds_its_settings() {
    let host = Machine::new();
    host.file("work/demo.1", ".TH DEMO 1\n.SH NAME\ndemo \\- shows a page\n");
    assert!(host.jail(&[]).sh("man -l demo.1").stdout().contains("shows a page"));
}

#[test]
#[ignore = "needs root"]
fn ssh_takes_the_systems_included_files_in_broad_mode() {
    require_root();
    let host = Machine::new();
    host.file("included/a.conf", "Host demo\nPort 2200\n").file("broad.toml", "files.mode = 'broad'");
    let script = "mount --bind ../included /etc/ssh/ssh_config.d && jail run --profile ../broad.toml -- ssh -G demo";
    assert!(host.command("unshare").args(["-m", "sh", "-c", script]).ran().stdout().contains("port 2200"));
}

#[test]
#[ignore = "needs root"]
fn root_clones_a_read_grant_and_keeps_setgid_directories() {
    require_root();
    let host = Machine::new();
    host.repository("source").dir("work/shared").mode("work/shared", 0o2775);
    let script =
        "git clone -q ../source /tmp/clone && cp -a shared copy && git init -q --shared new && stat -c %a copy";
    assert_eq!(host.jail(&["--read", "../source"]).sh(script).stdout(), "2775");
    host.jail(&[]).sh("cp /bin/true program; chmod g+s program").fails(EPERM);
}

#[test]
fn the_time_limit_does_not_wait_for_a_reader_that_takes_nothing() {
    let host = Machine::new();
    let mut jail = Background::start(&mut host.jail(&["--timeout", "1s"]).command(&["yes"]));
    eventually("jail has ended", || jail.child.try_wait().unwrap().is_some());
    jail.finish().ends(124, &["time limit"]);
}

#[test]
fn mavens_mirror_reaches_the_jail_however_it_is_written() {
    let host = Machine::new();
    host.file("home/.config/jail/site.toml", "indexes.maven = []");
    let settings =
        |url: &str| format!("<settings>\r\n<mirrors><mirror><id>a</id><url>{url}</url></mirror></mirrors></settings>");
    let jail = || host.jail(&["--profile", "java"]).env("MIRROR", "m.test");
    for url in ["\r\n https://me:decoy@m.test/r ", "<![CDATA[https://m.test/r]]>", "https://${env.MIRROR}/r"] {
        host.file("home/.m2/settings.xml", format!("\u{feff}{}", settings(url)));
        assert!(jail().sh("cat ~/.m2/settings.xml").stdout().contains("<url>https://m.test/r</url>"), "{url}");
    }
    let wide: Vec<u8> = settings("https://m.test/r").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for content in [wide, settings("${mirror}").into()] {
        host.file("home/.m2/settings.xml", content);
        jail().sh("getent hosts m.test").ends(2, &["settings.xml are ignored"]);
    }
}
