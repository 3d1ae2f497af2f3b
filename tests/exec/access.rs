//! Only a jail's user, or root, gets in, and only from where the jail was started.

use std::os::unix::process::CommandExt;

use crate::*;

/// A script that sends `jail` the request to end, without the `jail` program.
fn raw_stop(jail: &NamedJail) -> String {
    jail.host.file("work/stop.py", include_str!("stop.py"));
    format!("python3 stop.py {} {}", jail.host.uid(), jail.name)
}

/// Scripts that `sh` runs see the jail's socket, and can do nothing with it. Those on the host can.
fn assert_kept_out(jail: &NamedJail, sh: impl Fn(&str) -> Finished) {
    let (host, name) = (jail.host, &jail.name);
    let mut cat = jail.cat();
    sh(&format!("grep -q @agent-jail/{}/{name} /proc/net/unix", host.uid())).stdout();

    assert!(host.sh("jail ps --json").stdout().contains(name));
    assert!(!sh("jail ps --json").stdout().contains(name));
    assert_eq!(host.sh(&format!("jail exec {name} -- echo entered")).stdout(), "entered");
    assert_eq!(sh(&format!("jail exec {name} -- echo entered")).ends(125, &["jail: "]).out, "");
    for subcommand in ["stop", "kill"] {
        let ran = sh(&format!("jail {subcommand} {name}"));
        assert!(ran.status != 0 && ran.err.contains("jail: "), "{ran:?}");
    }
    assert_eq!(sh(&raw_stop(jail)).stdout(), "asked");
    jail.assert_alive();
    assert_echoes(&mut cat);

    host.sh(&raw_stop(jail)).stdout();
    eventually("the same request from the host ends it", || jail.listing().is_none());
}

#[test]
#[ignore = "needs root"]
fn another_user_is_kept_out() {
    require_root();
    as_each_user(|host| {
        let stranger = ORDINARY + 1;
        assert_kept_out(&start(host, &[]), |script| {
            host.command("sh").args(["-c", script]).uid(stranger).gid(stranger).ran()
        });
    });
}

#[test]
#[ignore = "needs root"]
fn root_gets_into_a_users_jail_as_that_user() {
    require_root();
    let (root, host) = (Machine::new(), Machine::ordinary());
    for subcommand in ["stop", "kill"] {
        let jail = start(&host, &[]);
        assert_eq!(root.cli(&["exec", &jail.name, "--", "id", "-u"]).ran().stdout(), ORDINARY.to_string());
        root.cli(&[subcommand, &jail.name]).ran().stdout();
        eventually("it is gone", || jail.listing().is_none());
    }
}

#[test]
fn a_jail_on_the_hosts_network_is_kept_out() {
    as_each_user(|host| {
        // A nesting jail has no Landlock, which could refuse the connection.
        for nesting in [false, true] {
            host.file("p.toml", format!("nesting = {nesting}\nnetwork.mode = 'host'"));
            let flags = ["--profile", "../p.toml", "--unix-sockets", "visible", "--read", "../bin"];
            assert_kept_out(&start(host, &[]), |script| host.jail(&flags).sh(script));
        }
    });
}

#[test]
fn a_bwrap_sandbox_with_the_hosts_network_and_pids_is_kept_out() {
    as_each_user(|host| {
        assert_kept_out(&start(host, &[]), |script| {
            host.cli(&["bwrap", "--dev-bind", "/", "/", "sh", "-c", script]).ran()
        });
    });
}

#[test]
fn start_and_exec_work_within_one_nesting_jail() {
    as_each_user(|host| {
        let script = "jail start --name inner
            jail exec inner -- sh -c 'echo text > /tmp/note'
            jail exec inner -- cat /tmp/note
            test ! -e /tmp/note
            jail stop inner
            jail exec inner -- true || echo $?";
        host.file("p.toml", "nesting = true");
        let outer =
            |sockets| host.jail(&["--profile", "../p.toml", "--unix-sockets", sockets]).env("PATH", SYSTEM_PATH);
        outer("none").run(&["sh", "-ec", script]).ends(125, &["no Unix socket can be made here"]);
        assert_eq!(outer("visible").run(&["sh", "-ec", script]).stdout(), "text\n125");
    });
}

/// It leaves silent connections open, and sends a socket whose closing would take ten minutes.
const STRANGER: &str = r#"import socket, struct, sys
def connect():
    client = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    client.connect(f"\0agent-jail/{sys.argv[1]}/{sys.argv[2]}")
    return client
server = socket.create_server(("127.0.0.1", 0))
silent = [connect() for _ in range(300)]
lingering = socket.create_connection(server.getsockname())
lingering.setblocking(False)
try:
    while True: lingering.send(bytes(65536))
except BlockingIOError: pass
lingering.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 600))
socket.send_fds(connect(), [b"x"], [lingering.fileno()])
lingering.close()
print("sent", flush=True)
sys.stdin.read()"#;

#[test]
fn a_stranger_cannot_hold_up_the_supervisor() {
    as_each_user(|host| {
        let jail = start(host, &[]);
        // While it is stopped, the stranger's own copy of the socket is closed first.
        let supervisor = jail.supervisor();
        host.sh(&format!("kill -STOP {supervisor}")).stdout();
        let words = ["bwrap", "--dev-bind", "/", "/", "python3", "-c", STRANGER, &host.uid().to_string(), &jail.name];
        let mut stranger = Background::start(&mut host.cli(&words));
        assert_eq!(stranger.line(), "sent");
        host.sh(&format!("kill -CONT {supervisor}")).stdout();
        jail.assert_alive();
        stranger.finish().stdout();
    });
}
