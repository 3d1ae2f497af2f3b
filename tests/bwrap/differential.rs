//! Each script runs with bubblewrap and with `jail bwrap`, and must come to the same.

use crate::support::{Machine, as_each_user};
use crate::{BOTH, with};

/// `status` is what bubblewrap must end with, so that a broken script cannot pass by failing twice.
fn same(status: i32, scripts: &[&str]) {
    as_each_user(|host| {
        let differing: Vec<String> = scripts.iter().filter_map(|script| difference(host, status, script)).collect();
        assert!(differing.is_empty(), "{}", differing.join("\n\n"));
    });
}

fn difference(host: &Machine, status: i32, script: &str) -> Option<String> {
    let [theirs, ours] = BOTH.map(|program| {
        host.file("work/data/file", "content\n")
            .file("work/data/sub/deep", "deep\n")
            .link("work/data/link", "work/data/sub");
        let ran = with(host, program, script);
        let left = host.sh("find . -mindepth 1 -printf '%p %M %U %l\\n' -type f -exec cat {} \\; ; rm -r ./*").out;
        let mut left: Vec<String> = left.lines().map(str::to_owned).collect();
        left.sort();
        // The words of an error are each program's own.
        let errors =
            if ran.err.starts_with("bwrap: ") || ran.err.starts_with("usage: ") { "its own".into() } else { ran.err };
        (ran.status, ran.out, errors, left)
    });
    (theirs != ours || theirs.0 != status).then(|| format!("{script}\nbubblewrap: {theirs:?}\njail:       {ours:?}"))
}

#[test]
fn binds() {
    same(
        0,
        &[
            "$S --bind data /a/b sh -c 'cat /a/b/file; echo new > /a/b/made; stat -c %a /a'",
            "$S --ro-bind data /d sh -c 'cat /d/file; ! touch /d/made'",
            "$S --ro-bind data/file /f --bind data/link /l cat /f /l/deep",
            "$S --bind data /d --ro-bind data/sub /d/sub sh -c 'touch /d/made; ! touch /d/sub/made'",
            "$S --ro-bind data/sub /d/sub --bind data /d touch /d/sub/made",
            "$S --bind data /d --tmpfs /d/new/dir --ro-bind /dev/null /d/mask ls -R /d",
            "$S --bind-try none /a --ro-bind-try none /b --dev-bind-try none /c --ro-bind-try data /d ls /",
            "$S --bind /dev/zero /plain --dev-bind /dev/zero /usable sh -c 'head -c1 /usable | od; ! head -c1 /plain'",
            "$S --bind-fd 3 /d --ro-bind-fd 4 /f sh -c 'touch /d/made; cat /f; ! touch /f' 3<data 4<data/file",
            "$S --bind data /d --tmpfs /d/sub --remount-ro /d sh -c 'touch /d/sub/made; ! touch /d/made'",
            "$S --remount-ro / sh -c '! touch /made'",
            "$B --ro-bind / / sh -c 'ls /; pwd; cat /proc/self/comm; ! touch made /dev/shm/made'",
            "$B --bind / / sh -c 'touch made; mv made data/sub'",
            "$B --ro-bind / / --bind . \"$PWD\" --dev /dev --unshare-pid --proc /proc sh -c 'touch made; echo $$'",
            "$B --dir /gone --tmpfs / $SYSTEM ls /",
            "$S --ro-bind / /host --ro-bind /proc /p --ro-bind /proc/sys /s ls /host/proc/sys /p/sys /s",
        ],
    );
}

#[test]
fn made_files() {
    same(
        0,
        &[
            "$S --dir /a/b --perms 0710 --dir /c/d --perms 0700 --dir /a stat -c '%n %a %u' / /a /a/b /c /c/d",
            "$S --symlink x /a/x --proc /b/x --dev /c/x --tmpfs /d/x --bind data /e/x stat -c %a /a /b /c /d /e",
            "$S --dir a/../b/./c/ --dir ../../up --dir '' ls /",
            "$S --tmpfs /a --perms 1777 --size 1048576 --tmpfs /b sh -c 'stat -c %a /a /b; stat -f -c %b /a /b'",
            "$S --file 3 /a/f --perms 0600 --file 4 /b/f sh -c 'cat /?/f; stat -c %a /? /?/f' 3<<<one 4<<<two",
            "$S --bind data /d --file 3 /d/file true 3<<<replaced",
            "$S --bind-data 3 /a/f --perms 0444 --ro-bind-data 4 /b/f sh -c 'echo more >> /a/f; cat /?/f; stat -c %a /? /?/f; ! chmod 666 /b/f' 3<<<one 4<<<two",
            "$S --bind data /d --perms 000 --ro-bind-data 3 /d/file stat -c '%a %s' /d/file 3</dev/null",
            "$S --symlink ../x /a/l --symlink ../x /a/l readlink /a/l",
            "$S --dir /a/b --symlink /a /abs --symlink ../../../a/b /a/rel --dir /abs/x --tmpfs /a/rel/y find /a -name '[xy]'",
            "$S --dir /a --chmod 0501 /a --bind data /d --chmod 0604 /d/file stat -c %a /a",
            "umask 077; $S --dir /a sh -c 'umask; stat -c %a /a'",
            "$S --dev /dev sh -c 'ls -A /dev /dev/pts; stat -c \"%N %A %t:%T\" /dev/*; echo > /dev/null'",
            "$S --dev /dev python3 -c 'import os; print(os.ttyname(os.openpty()[1]))'",
            "script -qec \"$S --dev /dev sh -c 'test -c /dev/console && tty'\" /dev/null",
            "$S --unshare-ipc --mqueue /q stat -f -c %T /q",
            "$S --unshare-all --proc /proc --dev /dev --tmpfs /t --bind data /d cut '-d ' -f5,6 /proc/self/mountinfo | grep -v ^/proc/",
        ],
    );
}

#[test]
fn namespaces_and_ids() {
    let compare = "for n in cgroup ipc mnt net pid uts; do \
                   [ $(readlink /proc/self/ns/$n) = $($S $F --proc /proc readlink /proc/self/ns/$n) ] || echo $n; done";
    let flags = ["", "ipc", "pid", "net", "uts", "cgroup", "cgroup-try", "user-try", "all", "all --share-net"];
    let scripts = flags.map(|flag| format!("F='{}{flag}'; {compare}", if flag.is_empty() { "" } else { "--unshare-" }));
    same(0, &scripts.each_ref().map(String::as_str));
    same(
        0,
        &[
            "$S id; $S --unshare-user id; $S --unshare-user --uid 12 --gid 34 --bind data /d sh -c 'id; touch /d/made'",
            "$S stat -c %u:%g /usr; $S --unshare-all stat -c %u:%g /usr",
            r#"mkfifo info go; $S --unshare-user --info-fd 3 --userns-block-fd 4 id -u 3>info 4<>go &
               pid=$(grep child-pid info | tr -dc 0-9); echo deny > /proc/$pid/setgroups
               echo "77 $(id -u) 1" > /proc/$pid/uid_map; echo "77 $(id -g) 1" > /proc/$pid/gid_map
               echo > go; wait $!"#,
            "$S --unshare-uts --hostname box uname -n",
            "$S --unshare-pid sh -c 'echo $$ $PPID'; $S --unshare-pid --as-pid-1 sh -c 'echo $$ $PPID'",
            "$S --unshare-net python3 -c 'import socket as s; print(s.if_nameindex()); l = s.create_server((\"127.0.0.1\", 0)); s.create_connection(l.getsockname())'",
            "$S --unshare-user --uid 7 --gid 7 unshare -U true; ! $S --unshare-user --disable-userns unshare -U true",
            "$S --unshare-user --disable-userns --assert-userns-disabled echo held",
            "$S --unshare-user --cap-drop ALL --proc /proc grep -E '^(Cap|NoNewPrivs)' /proc/self/status",
            "$S --unshare-user --cap-drop ALL --cap-add CAP_SETFCAP --cap-add cap_net_raw --cap-add 5 --cap-drop CAP_KILL --proc /proc grep ^Cap /proc/self/status",
            "$S --unshare-user --uid 5 --proc /proc grep ^CapEff /proc/self/status",
            "for F in '' --new-session; do $S $F python3 -c 'import os; print(os.getsid(0) == os.getpid())'; done",
        ],
    );
}

#[test]
fn the_commands_start() {
    same(
        0,
        &[
            "$S --setenv Z 1 --setenv LANG C --unsetenv GIT_CONFIG_SYSTEM env | grep -v ^_=",
            "$S --setenv A 1 --clearenv --setenv B '' env",
            "$S --dir /a --chdir /a printenv PWD; $S --chdir usr sh -c 'pwd -P'",
            "$S --bind . \"$PWD\" pwd; $S --dir \"$HOME\" pwd; $S --setenv HOME /usr pwd; $S pwd",
            "cd data/link; $B --ro-bind / / printenv PWD",
            "$S --argv0 other sh -c 'echo $0'",
            "$S -- printf '[%s]' --help '' 'a b' $'\\xff'",
            "printf 'echo plain $1' > data/s; chmod +x data/s; $S --ro-bind data /d --setenv PATH /none:/d s one",
            "printf -- '--setenv\\0A\\0a b\\0--dir\\0/x' | $S --args 0 --setenv B 2 sh -c 'echo $A $B /?'",
            "echo input | $S cat",
            "$S --unshare-pid --proc /proc --file 4 /f --sync-fd 6 ls /proc/self/fd 4<data/file 5<data/file 6<data/file",
            "$S --proc /proc grep -E '^Sig(Blk|Ign)' /proc/self/status",
            "trap '' CHLD; $S sh -c 'exit 3'; echo $?",
            "$S --unshare-all --info-fd 3 --json-status-fd 4 sh -c 'exit 7' 3>info 4>status; sed -E 's/[0-9]{2,}/N/g' info status; rm info status",
            "mkfifo go; $S --block-fd 3 --bind . /w cat /w/late 3<>go & echo first > late; echo > go; wait $!",
        ],
    );
}

#[test]
fn seccomp_filters() {
    let filter = |call: libc::c_long| {
        let code = format!("0x20,0,0,0, 0x15,0,1,{call}, 6,0,0,0x50001, 6,0,0,0x7fff0000");
        let write = format!("python3 -Sc 'import os, struct; os.write(1, struct.pack(\"HBBI\" * 4, {code}))'");
        // A file, since the writer of a pipe would complain when its filter is not read.
        format!("$({write} >{call}; echo {call})")
    };
    let (no_uname, no_statfs) = (filter(libc::SYS_uname), filter(libc::SYS_statfs));
    let probe = "sh -c 'uname; stat -f -c %T /; true'";
    same(
        0,
        &[
            &format!("$S --seccomp 3 {probe} 3< {no_uname}"),
            &format!("$S --unshare-pid --add-seccomp-fd 3 --add-seccomp-fd 4 {probe} 3< {no_uname} 4< {no_statfs}"),
            &format!(
                "$S --add-seccomp-fd 3 --add-seccomp-fd 4 {probe} 3< {} 4< {no_statfs}",
                filter(libc::SYS_seccomp)
            ),
            &format!("$S --seccomp 3 --seccomp 4 {probe} 3< {no_uname} 4< {no_statfs} 2>/dev/null"),
        ],
    );
    same(
        1,
        &[
            &format!("$S --seccomp 3 --add-seccomp-fd 4 true 3< {no_uname} 4< {no_statfs}"),
            "$S --seccomp 3 true 3<<<short",
            "$S --seccomp 3 true 3<<<garbage",
        ],
    );
}

#[test]
fn exit_statuses() {
    for flags in ["", "--unshare-pid", "--unshare-pid --as-pid-1"] {
        same(42, &[&format!("$S {flags} sh -c 'exit 42'")]);
        same(1, &[&format!("$S {flags} none"), &format!("$S {flags} --ro-bind data /d /d/file")]);
    }
    same(143, &["$S sh -c 'kill $$'", "$S --unshare-pid sh -c 'kill $$'"]);
}

#[test]
fn failures() {
    same(
        1,
        &[
            "$S",
            "$S --no-such-flag true",
            "$S --bind data",
            "$S --bind none /a true",
            "$S --bind '' /a true",
            "$S --bind-try data/file/x /a true",
            "$S --dir /a --bind data/file /a true",
            "$S --bind data/file /a --bind data /a true",
            "$S --ro-bind data /d --dir /d/new true",
            "$S --dir /a --symlink a /l --tmpfs /l true",
            "$S --dir /a --symlink a /l --dir /l true",
            "$S --dir /a --symlink a /l --chmod 700 /l true",
            "$S --symlink f /l --file 3 /l true 3<data/file",
            "$S --symlink /none /l --dir /l/x true",
            "$S --symlink l /l --dir /l/x true",
            "$S --bind data /d --dir /d/link/planted true",
            "$S --symlink a /l --symlink b /l true",
            "$S --dir /a --remount-ro /a true",
            "$S --chmod 700 /none true",
            "$S --dir /$(printf %0300d 0) true",
            "$S --chdir /none true",
            "$S --lock-file /none true",
            "$S --perms 700 --bind data /d true",
            "$S --perms 700 --perms 700 --dir /d true",
            "$S --perms 9 --dir /d true",
            "$S --size 4096 --dir /d true",
            "$S --size 0 --tmpfs /d true",
            "$S --file 77 /f true",
            "$S --args x true",
            "printf -- '--args\\0000\\0' | $S --args 0 true",
            "$S --unshare-user --uid name true",
            "$S --unshare-user --userns-block-fd 0 true",
            "$S --hostname box true",
            "$S --as-pid-1 true",
            "$S --disable-userns true",
            "$S --assert-userns-disabled true",
            "$S --setenv A=B c true",
            "$S --cap-add NET_RAW true",
        ],
    );
}
