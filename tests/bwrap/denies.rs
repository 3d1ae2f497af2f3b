//! The mandatory denies. bubblewrap runs each probe too, to show that it works.

use crate::support::{Machine, as_each_user, require_root};
use crate::{ours, with};

const SITE: &str = "home/.config/jail/site.toml";

fn with_secrets(host: &Machine) -> &Machine {
    host.file("home/.ssh/id", "decoy").file("home/.codex/auth.json", "decoy").file("home/notes", "plain")
}

/// The `cat` in `script` prints the decoy under bubblewrap. Under `jail bwrap` it runs too, and gets nothing.
#[track_caller]
fn hidden(host: &Machine, script: &str) {
    // A masked file reads as empty, so `cat` copies its input first, to show that it ran.
    let script = format!("exec <<< started; {}", script.replace("cat ", "cat - "));
    assert_eq!(with(host, "bwrap", &script).stdout(), "started\ndecoy", "{script}");
    let ran = ours(host, &script);
    assert!(ran.out == "started" && !ran.err.contains("bwrap:"), "{script}: {ran:?}");
}

#[test]
fn a_deny_holds_under_any_destination() {
    as_each_user(|host| {
        with_secrets(host).link("work/to-home", "home");
        for (flags, home) in [
            ("--ro-bind / /", "$HOME"),
            ("--dev-bind / /", "$HOME"),
            ("--ro-bind / /host", "/host$HOME"),
            ("--bind $HOME /h", "/h"),
            ("--ro-bind $TOP /a/b", "/a/b/home"),
            ("--ro-bind to-home /h", "/h"),
            ("--ro-bind-try ../work/../home /h", "/h"),
            ("--bind-fd 3 /h", "/h"),
            ("--bind /proc/self/fd/3 /h", "/h"),
            ("--ro-bind $HOME /a --ro-bind $HOME /b", "/b"),
            ("--dir /real --symlink real /link --bind $HOME /link/h", "/real/h"),
        ] {
            let cat = |file| format!("$S {flags} cat {home}/{file} 3<$HOME");
            hidden(host, &cat(".ssh/id"));
            hidden(host, &cat(".codex/auth.json"));
            assert_eq!(ours(host, &cat("notes")).stdout(), "plain");
        }
    });
}

#[test]
fn a_deny_holds_for_the_target_of_a_link() {
    as_each_user(|host| {
        host.file("store/keys/id", "decoy").link("home/.ssh", "store/keys");
        hidden(host, "$S --ro-bind $TOP/store /s cat /s/keys/id");
        ours(host, "$S --bind $HOME /h rm /h/.ssh").fails("busy");
    });
}

#[test]
fn a_deny_holds_where_the_host_has_mounted_the_files_again() {
    as_each_user(|host| {
        with_secrets(host).dir("again").file("key", "");
        let outer = "bwrap --dev-bind / / --bind ~ $TOP/again --bind ~/.ssh/id $TOP/key";
        hidden(host, &format!("{outer} $B --ro-bind / / cat $TOP/again/.ssh/id"));
        hidden(host, &format!("{outer} $S --ro-bind $TOP /t cat /t/key"));
        assert_eq!(ours(host, &format!("{outer} $S --bind $TOP/again /h cat /h/notes")).stdout(), "plain");
        ours(host, "bwrap --dev-bind / / --ro-bind /dev/null ~/.codex/auth.json $S --dev /dev true").stdout();
    });
}

#[test]
fn binding_a_denied_path_is_an_error() {
    as_each_user(|host| {
        with_secrets(host).link("work/to-key", "home/.ssh/id");
        for flags in [
            "--bind ~/.ssh /k",
            "--ro-bind-try ~/.ssh/id /k",
            "--ro-bind to-key /k",
            "--ro-bind-fd 3 /k",
            "--ro-bind ~/.ssh ~/.ssh",
        ] {
            ours(host, &format!("$S {flags} true 3<~/.ssh")).ends(1, &["mandatory deny", ".ssh"]);
        }
    });
}

#[test]
fn the_caller_may_cover_or_protect_a_denied_path_too() {
    as_each_user(|host| {
        with_secrets(host);
        for flags in
            ["--tmpfs ~/.ssh", "--ro-bind /dev/null ~/.ssh/id", "--ro-bind ~/.ssh ~/.ssh", "--tmpfs ~/.ssh/a/b"]
        {
            assert_eq!(ours(host, &format!("$B --bind / / {flags} cat ~/.ssh/id ~/notes")).out, "plain", "{flags}");
        }
    });
}

#[test]
fn a_denied_path_cannot_be_changed_or_moved_away() {
    as_each_user(|host| {
        with_secrets(host).file("home/other/file", "");
        for flags in ["--bind / /", "--bind $HOME $HOME"] {
            for change in
                ["mv .codex moved", "mv .ssh moved", "rm .codex/auth.json", "echo > .codex/auth.json", "touch .ssh/new"]
            {
                let ran = ours(host, &format!("$S {flags} --chdir ~ sh -c '{change}'"));
                assert!(ran.status != 0 && !ran.err.contains("bwrap:"), "{flags}: {change}: {ran:?}");
            }
            // `ln` fails across a border between mounts, which `mv` would hide.
            ours(host, &format!("$S {flags} --chdir ~ sh -c 'mv other o; mv o other; ln notes .codex/n; rm .codex/n'"))
                .stdout();
        }
        assert_eq!(host.read("home/.codex/auth.json"), "decoy");
        with(host, "bwrap", "$B --bind / / mv ~/.codex ~/moved").stdout();
    });
}

#[test]
fn a_namespace_of_the_commands_own_does_not_free_a_denied_path() {
    as_each_user(|host| {
        with_secrets(host);
        // The inner sandbox has the home only as a descriptor, and so no mount on anything in it.
        let rename = r#"python3 -c 'import os; os.rename(".ssh", "moved", src_dir_fd=3, dst_dir_fd=3)'"#;
        host.file("work/inner", format!("exec bwrap --unshare-user $1 {rename} 3</h"));
        let outer = |program: &str, flags: &str| {
            format!("{program} $SYSTEM --proc /proc --dir /tmp --ro-bind inner /inner {flags} sh /inner \"$SYSTEM\"")
        };
        ours(host, &outer("$B", "--bind ~ /h")).fails("pivot_root");
        assert!(host.has("home/.ssh/id"));
        // `srt` needs this much.
        ours(host, "$S --proc /proc --bind ~ /h --uid 7 --unshare-user unshare -Umpf true").stdout();
        ours(host, &outer("$B", "--ro-bind ~ /h")).fails("Read-only");
        ours(host, &outer("bwrap", "--unshare-user --uid 7 --bind ~ /h --tmpfs /h/.ssh")).stdout();
        assert!(host.has("home/moved/id"));
    });
}

#[test]
#[ignore = "needs root"]
fn root_cannot_unmount_a_mask_or_go_round_it() {
    require_root();
    let host = Machine::new();
    with_secrets(&host);
    hidden(&host, "$B --ro-bind / / sh -c 'umount ~/.ssh; cat ~/.ssh/id'");
    hidden(
        &host,
        "$B --ro-bind / / unshare -Urm sh -c 'umount ~/.ssh; cat ~/.ssh/id' || $B --bind / / unshare -Urm sh -c 'umount ~/.ssh; cat ~/.ssh/id'",
    );
    hidden(&host, "$B --ro-bind / / cat /proc/$$/root$HOME/.ssh/id; true");
    ours(&host, "$B --ro-bind / / --cap-add ALL true").ends(1, &["CAP_SYS_ADMIN"]);
    ours(&host, "$S --cap-add CAP_SYS_ADMIN --dir /t mount -t tmpfs none /t").stdout();
}

#[test]
fn a_site_adds_paths_and_globs_and_its_file_is_protected() {
    as_each_user(|host| {
        host.file("home/.aws/key", "decoy").file("work/a/prod.env", "decoy").file("work/a/code", "plain");
        host.file("store/b/x.key", "decoy");
        host.file(SITE, format!("deny = ['~/.aws', '**/*.env', '{}/**/*.key', '/proc/version']", host.at("store")));
        hidden(host, "$S --ro-bind ~ /h cat /h/.aws/key");
        hidden(host, "$S --bind . /w cat /w/a/prod.env");
        hidden(host, "$B --ro-bind / / cat a/prod.env");
        hidden(host, "$B --ro-bind / / cat $TOP/store/b/x.key");
        hidden(host, "$S --unshare-pid --proc /p sh -c 'cat /p/version | sed s/^Linux.*/decoy/'");
        assert_eq!(ours(host, "$S --bind . /w cat /w/a/code").stdout(), "plain");
        ours(host, "$S --bind a/prod.env /f true").ends(1, &["mandatory deny"]);
        ours(host, "$S --bind ~ /h sh -c 'echo > /h/.config/jail/site.toml'").fails("Read-only");
        ours(host, "$S --bind ~ /h mv /h/.config /h/moved").fails("busy");
        host.file(SITE, "deni = []");
        ours(host, "$S true").ends(1, &["site.toml", "deni"]);
    });
}

#[test]
fn of_all_workspaces_only_its_own_shows() {
    as_each_user(|host| {
        host.file("all/mine/src/file", "plain").file("all/other/file", "decoy");
        host.file(SITE, format!("workspacesRoot = '{}'", host.at("all")));
        let flags = "cd $TOP/all/mine/src; $B --ro-bind / / --bind $TOP/all/mine $TOP/all/mine";
        hidden(host, &format!("{flags} cat ../../other/file"));
        assert_eq!(ours(host, &format!("{flags} sh -c 'touch ../made; cat file'")).stdout(), "plain");
        assert!(host.has("all/mine/made"));
        ours(host, "cd $TOP/all/mine; $B --ro-bind / / touch more").fails("Read-only");
        ours(host, "cd $TOP/all/mine; $S --bind ../other /o true").ends(1, &["mandatory deny"]);
    });
}
