//! A grant of the home leaves its credentials, its start-up files and `jail`'s own files out.

use crate::support::*;

#[test]
fn credentials_are_denied_unless_they_are_named() {
    let files = [
        ".aws/credentials",
        ".netrc",
        ".git-credentials",
        ".config/gh/hosts.yml",
        ".kube/config",
        ".docker/config.json",
        ".npmrc",
        ".pypirc",
    ];
    as_each_user(|host| {
        host.file("home/notes", "text").file("home/moved/gh/hosts.yml", "decoy");
        for file in files {
            let read = format!("cat ~/notes ~/{file}");
            host.file(format!("home/{file}"), "decoy");
            for grant in [["--read", "~"], ["--write", ".."], ["--workspace", "~"]] {
                host.jail(&grant).sh(&read).fails(EACCES);
            }
        }
        // Where the package is installed, its site file denies the others for good.
        for path in ["~/.git-credentials", "~/.npmrc", "~/.pypirc"] {
            let read = format!("cat ~/notes {path}");
            assert_eq!(host.jail(&["--read", "~", "--read", path]).sh(&read).stdout(), "textdecoy");
        }
        host.jail(&["--read", "~"])
            .env("XDG_CONFIG_HOME", host.path("home/moved"))
            .sh("cat ~/moved/gh/*.yml ~/moved/gh/hosts.yml")
            .fails(EACCES);
    });
}

#[test]
fn start_up_files_are_protected_unless_they_are_named() {
    as_each_user(|host| {
        host.file("home/.bashrc", "").file("home/.claude/settings.json", "").dir("home/.config");
        for file in [".bashrc", ".gitconfig", ".claude/settings.json", ".zshenv"] {
            let (path, write) = (format!("~/{file}"), format!("echo >> ~/other && echo >> ~/{file}"));
            host.jail(&["--write", "~"]).sh(&write).ends(2, &[EROFS, "--write"]);
            host.jail(&["--write", "~", "--write", &path]).sh(&write).stdout();
        }
        host.jail(&["--write", "~"]).sh("mkdir -p ~/c/systemd && mv -T ~/c ~/.config").fails(EBUSY);
    });
}

#[test]
fn no_jail_writes_jails_own_files() {
    as_each_user(|host| {
        for (dir, file) in [(".config", "site.toml"), (".cache", "indexes"), (".local/state", "repositories")] {
            let (grant, own) = (format!("~/{dir}"), format!("~/{dir}/jail"));
            let write = |name| format!("mkdir -p {grant}/{name} && echo >> {grant}/{name}/{file}");
            host.dir(format!("home/{dir}")).jail(&["--write", &grant]).sh(&write("other")).stdout();
            for _ in ["missing", "there"] {
                host.jail(&["--write", &grant]).sh(&write("jail")).cannot_write();
                host.dir(format!("home/{dir}/jail"));
            }
            host.jail(&["--write", &own]).sh("true").ends(125, &["no jail can write"]);
            host.jail(&["--workspace", &own]).sh("true").ends(125, &["no jail can write"]);
        }
    });
}

#[test]
#[ignore = "needs root"]
fn broad_mode_hides_a_home_that_lies_elsewhere() {
    require_root();
    let host = Machine::new();
    host.file("broad.toml", "files.mode = 'broad'")
        .file("passwd", "root:x:0:0::/root:/bin/sh\nother:x:4321:4321::/mnt/other:/bin/false\n");
    let script = "mount --bind ../passwd /etc/passwd && mount -t tmpfs none /mnt && cd /mnt && mkdir other data && echo decoy > other/notes && echo text > data/notes
        cd - > /dev/null && jail run --profile ../broad.toml -- cat /mnt/data/notes /mnt/other/notes";
    let ran = host.command("unshare").args(["-m", "sh", "-c", script]).ran();
    assert_eq!(ran.ends(1, &[ENOENT]).out, "text");
}
