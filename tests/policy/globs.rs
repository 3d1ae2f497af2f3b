//! Deny globs, and the `hardened` add-on.

use crate::support::*;

fn readable(host: &Machine, flags: &[&str]) -> String {
    host.jail(flags).sh("echo $(grep -Rls text . ../data | sort)").stdout().to_owned()
}

#[test]
fn a_glob_matches_names_anywhere_or_paths_from_the_workspace() {
    as_each_user(|host| {
        for file in [
            "work/a.env",
            "work/A.ENV",
            "work/d/b.env/x",
            "work/c/k.key",
            "work/d/c/k.key",
            "work/[id]/x",
            "data/e.env",
        ] {
            host.file(file, "text");
        }
        let left = |deny| readable(host, &["--read", "../data", "--read", "d/b.env/x", "--deny", deny]);
        for glob in ["*.env", "**/*.env"] {
            assert_eq!(left(glob), "./A.ENV ./[id]/x ./c/k.key ./d/c/k.key");
        }
        assert_eq!(left("c/*.key"), "../data/e.env ./A.ENV ./[id]/x ./a.env ./d/b.env/x ./d/c/k.key");
        assert_eq!(left("{c,d}/**"), "../data/e.env ./A.ENV ./[id]/x ./a.env");
        assert!(!left("[id]").contains("[id]"));
        host.jail(&["--deny", "c/*.key"]).sh("mv c moved").fails(EBUSY);
    });
}

#[test]
fn a_deny_covers_whole_names_only() {
    let host = Machine::new();
    assert_eq!(readable(host.file("work/a/b", "text").file("work/a/bc", "text"), &["--deny", "a/b"]), "./a/bc");
}

#[test]
fn a_matching_link_takes_its_target_along_but_never_the_system() {
    let host = Machine::new();
    host.file("work/real", "text")
        .link("work/.env", "work/real")
        .link("work/bin.env", "/usr/bin")
        .link("work/all.env", "work");
    assert_eq!(readable(&host, &["--deny", "*.env"]), "");
}

#[test]
fn a_hostile_glob_ends() {
    let host = Machine::new();
    host.file(format!("work/{}", vec!["a".repeat(200); 10].join("/")), "text");
    for glob in ["*a".repeat(60) + "b", "**/a*/".repeat(20) + "b", "{a,aa}".repeat(60) + "b"] {
        assert_ne!(readable(&host, &["--deny", &glob]), "");
    }
    host.jail(&["--deny", &"{".repeat(2000)]).sh("true").ends(125, &["limit of 64"]);
}

#[test]
fn five_thousand_denied_paths_hold() {
    let host = Machine::new();
    let names: Vec<String> = (0..5000).map(|number| format!("d{}/f{number}", number % 50)).collect();
    for name in &names {
        host.file(format!("work/{name}"), "text");
    }
    host.file("work/open", "text").file("p.toml", format!("files.deny = {names:?}"));
    assert_eq!(readable(&host, &["--profile", "../p.toml"]), "./open");
}

#[test]
fn hardened_hides_secrets_and_the_machine_and_breaks_nothing() {
    as_each_user(|host| {
        for file in [".env.local", "a/.ssh/x", "a/tls.pem", "id_rsa", "open"] {
            host.file(format!("work/{file}"), "text");
        }
        let hardened = ["--profile", "hardened"];
        assert_eq!(readable(host, &hardened), "./open");
        for probe in ["ls /sys/devices/system/cpu", "cat /proc/cmdline", "cat /proc/partitions", "ls /dev/full"] {
            host.jail(&[]).sh(probe).stdout();
            assert_ne!(host.jail(&hardened).sh(probe).status, 0, "{probe}");
        }
        host.jail(&hardened)
            .sh("cat /etc/ssl/certs/*.pem > /dev/null && ps && free && nproc && python3 -c 'import os; os.cpu_count()'")
            .stdout();
    });
}
