//! Caches last for their workspace, and for no other.

use crate::support::*;

const PYTHON: [&str; 2] = ["--profile", "python"];

fn stored(host: &Machine) -> usize {
    host.path("home/.cache/jail/workspaces").read_dir().map_or(0, Iterator::count)
}

fn has_mark(host: &Machine, flags: &[&str]) -> bool {
    host.jail(&[&PYTHON, flags].concat()).sh("test -e ~/.cache/mark && echo yes; true").stdout() == "yes"
}

fn mark(host: &Machine, flags: &[&str]) {
    host.jail(&[&PYTHON, flags].concat()).sh("echo > ~/.cache/mark").stdout();
}

#[test]
fn a_cache_is_shared_with_neither_the_host_nor_another_workspace() {
    as_each_user(|host| {
        host.file("home/.cache/pip/hosts", "decoy").dir("other");
        host.jail(&PYTHON).sh("cat ~/.cache/pip/hosts").fails(ENOENT);
        mark(host, &[]);
        assert!(has_mark(host, &[]) && !host.has("home/.cache/mark"));
        assert!(!has_mark(host, &["--workspace", "../other"]));
        assert!(!has_mark(host, &["--read", "."]), "a jail that cannot write the workspace has it");
        host.jail(&[]).sh("test -e ~/.cache/mark").ends(1, &[]);
        host.jail(&["--write", "~"]).sh("ls ~/.cache/jail/workspaces").fails(EACCES);
        host.sh("cd .. && mv work old && mkdir work").stdout();
        assert!(!has_mark(host, &[]), "a new directory at the same path has it");
    });
}

#[test]
fn a_grant_in_the_cache_directory_leaves_the_tools_own_caches() {
    as_each_user(|host| {
        host.file("home/.cache/models/a", "model");
        let jail = || host.jail(&["--profile", "python", "--read", "~/.cache/models"]);
        jail().sh("echo kept > ~/.cache/pip/a").stdout();
        assert_eq!(jail().sh("cat ~/.cache/pip/a ~/.cache/models/a").stdout(), "kept\nmodel");
    });
}

#[test]
fn what_a_jail_plants_at_a_mount_point_reaches_nothing() {
    as_each_user(|host| {
        host.file("victim/file", "whole");
        let rust = || host.jail(&["--profile", "rust"]);
        rust().sh(&format!("cd ~/.cargo; ln -s {0} bin; ln -s {0}/file config.toml", host.at("victim"))).stdout();
        host.file("home/.cargo/bin/tool", "").file("home/.cargo/config.toml", "[alias]\nx = 'test'");
        assert_eq!(rust().sh("ls ~/.cargo/bin; head -1 ~/.cargo/config.toml").stdout(), "tool\n[alias]");
        assert_eq!(host.sh("ls ../victim; cat ../victim/file").stdout(), "file\nwhole");
    });
}

#[test]
fn a_cache_counts_towards_the_disk_limit() {
    let host = Machine::new();
    let fill = "for i in $(seq 12); do head -c 4M /dev/zero > ~/.cache/$i; done";
    host.jail(&["--profile", "python", "--disk", "200M"]).sh(&format!("{fill}; rm ~/.cache/*")).stdout();
    assert!(host.jail(&["--profile", "python", "--disk", "16M"]).sh(fill).err.contains("disk limit"));
}

#[test]
fn clean_removes_any_tree_and_follows_no_link() {
    as_each_user(|host| {
        host.file("victim/file", "").dir("other");
        mark(host, &["--workspace", "../other"]);
        let program = format!(
            "import os\nos.chdir(os.path.expanduser('~/.cache')); os.symlink('{}', 'link')
os.makedirs('closed/inner'); os.chmod('closed/inner', 0); os.chmod('closed', 0o500)
for _ in range(60): os.mkdir('d' * 100); os.chdir('d' * 100)",
            host.at("victim")
        );
        host.jail(&PYTHON).python(&program).stdout();
        let mut running = host.jail(&PYTHON).start("echo; read go");
        running.line();
        host.cli(&["clean"]).ran().ends(1, &["a running jail"]);
        running.finish();
        host.cli(&["clean"]).ran().stdout();
        assert!(stored(host) == 1 && host.has("victim/file"));
        host.cli(&["clean", "--all"]).ran().stdout();
        assert_eq!(stored(host), 0);
    });
}

#[test]
fn a_cache_goes_after_thirty_days_with_no_use() {
    let host = Machine::new();
    host.dir("other");
    for (days, stays) in [(29, true), (31, false)] {
        mark(&host, &[]);
        host.sh(&format!("touch -d '{days} days ago' ~/.cache/jail/workspaces/*")).stdout();
        mark(&host, &["--workspace", "../other"]);
        assert_eq!((stored(&host), has_mark(&host, &[])), (1 + usize::from(stays), stays));
    }
}

#[test]
fn a_jail_starts_where_no_cache_can_be_stored() {
    let host = Machine::new();
    host.file("home/.cache", "not a directory");
    host.jail(&PYTHON).sh("echo > ~/.cache/mark").ends(0, &["this jail starts with empty ones"]);
}

#[test]
fn an_add_on_allows_private_sockets_unless_the_user_chose() {
    let host = Machine::new();
    host.file("none.toml", "network.unixSockets = 'none'");
    for (flags, mode) in [
        (&["--profile", "go"][..], "private"),
        (&["--profile", "../none.toml", "--profile", "node"], "none"),
        (&["--profile", "python", "--profile", "office"], "private"),
        (&["--profile", "service", "--profile", "python"], "visible"),
        (&["--profile", "claude", "--profile", "python"], "none"),
    ] {
        assert_eq!(host.cli(&["check", "--json"]).args(flags).ran().json()["unixSockets"], mode, "{flags:?}");
    }
}
