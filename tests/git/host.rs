//! What the host does during a jail stays as it is, and the jail goes on.

use crate::*;

#[test]
fn the_hosts_changes_are_left_alone() {
    as_each_user(|host| {
        let before = "git switch -qc next; mkdir .claude; echo 1 > .claude/settings.json; git add -A; git commit -qm 1; git switch -q main";
        host.repository("work").sh(before).stdout();
        let change = "echo 1 > .mcp.json; sleep 0.2; rm .mcp.json; echo 2 > .mcp.json; git switch -q next; git sparse-checkout set .claude; sleep 0.2";
        let ran = after(host, &[], change, "cat .mcp.json .claude/settings.json");
        assert_eq!((ran.stdout(), ran.err.as_str()), ("2\n1", ""));
        assert_eq!(host.sh("ls -A; git config core.sparseCheckout").stdout(), ".claude\n.git\n.mcp.json\nREADME\ntrue");
    });
}

#[test]
fn with_no_guard_what_exists_is_mounted_and_what_appears_is_named() {
    as_each_user(|host| {
        host.repository("work").file("static.toml", "files.live = false");
        let jail = || host.jail(&["--profile", "../static.toml"]);
        jail().sh("touch .git/hooks/pre-commit").fails(EROFS);
        jail().sh("echo kept > .mcp.json").ends(0, &[".mcp.json appeared"]);
        assert_eq!(host.read("work/.mcp.json"), "kept\n");
    });
}

#[test]
fn beneath_another_seccomp_listener_there_is_none() {
    let listen = "import ctypes, os, platform, struct, sys
libc = ctypes.CDLL(None)
allow = ctypes.create_string_buffer(struct.pack('HBBI', 6, 0, 0, 0x7fff0000))
libc.prctl(38, 1, 0, 0, 0)
listener = libc.syscall({'x86_64': 317, 'aarch64': 277}[platform.machine()], 1, 8, struct.pack('HP', 1, ctypes.addressof(allow)))
os.set_inheritable(listener, True)
os.execvp('jail', ['jail', 'run', '--report', '../report', '--', 'sh', '-c', 'touch .mcp.json .git/hooks/x'])";
    as_each_user(|host| {
        host.repository("work").command("python3").args(["-c", listen]).ran().ends(1, &[EROFS, ".mcp.json appeared"]);
        assert_eq!(host.json("report")["enforced"]["guard"], "off");
    });
}
