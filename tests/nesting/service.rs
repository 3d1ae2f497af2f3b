//! The `service` profile.

use std::net::TcpListener;
use std::os::unix::net::{UnixDatagram, UnixListener};

use crate::support::*;

const SERVICE: [&str; 2] = ["--profile", "service"];

#[test]
fn it_has_its_data_and_the_logins_and_its_jails_have_neither() {
    as_each_user(|host| {
        host.file("data/db", "decoy").file("data/spaces/one/file", "text").file("data/spaces/two/file", "decoy");
        host.file("home/.codex/auth.json", "decoy").file("home/notes", "decoy");
        host.file(
            "site.toml",
            format!("dataDir = '{}'\nworkspacesRoot = '{}'", host.at("data"), host.at("data/spaces")),
        );
        let service = |script: &str| {
            host.jail(&["--profile", "service", "--site", "../site.toml"])
                .env("OPENAI_API_KEY", "decoy")
                .env("PORT", "1")
                .sh(script)
        };
        service("touch ../data/db ~/.codex/auth.json /tmp/new && cat /etc/issue && test \"$PORT$OPENAI_API_KEY\" = 1")
            .stdout();
        service("cat ~/notes").fails(ENOENT);
        service("touch /var/lib/new").fails(EROFS);
        assert_eq!(service("jail run --workspace ../data/spaces/one -- cat file").stdout(), "text");
        for secret in ["../two/file", "../../db", "~/.codex/auth.json"] {
            service(&format!("jail run --workspace ../data/spaces/one --read {} -- cat {secret}", host.at("")))
                .fails("cat:");
        }
    });
}

#[test]
fn it_is_on_the_hosts_network_and_reaches_no_container_engine_and_no_other_process() {
    as_each_user(|host| {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        host.jail(&SERVICE)
            .python(&format!(
                "import socket; socket.create_connection(('127.0.0.1', {}))",
                server.local_addr().unwrap().port()
            ))
            .stdout();

        let _engine = UnixListener::bind(host.dir("run").path("run/docker.sock")).unwrap();
        let connect = format!(
            "import socket; socket.socket(socket.AF_UNIX).connect('{}')",
            host.mode("run/docker.sock", 0o777).at("run/docker.sock")
        );
        let jail = || host.jail(&["--profile", "service", "--write", "../run"]);
        jail().python(&connect).stdout();
        jail().env("DOCKER_HOST", format!("unix://{}", host.at("run/docker.sock"))).python(&connect).fails("Error");

        let other = Background::start(&mut host.command("cat"));
        host.jail(&SERVICE).sh(&format!("kill -0 {}", other.child.id())).fails("No such process");
        host.jail(&[]).sh("setarch -R true").stdout();
        host.jail(&SERVICE).sh("setarch -R true").fails(EPERM);
    });
}

#[test]
fn notifications_are_said_again_by_the_wrapper() {
    let program = "import os, socket
assert os.environ['WATCHDOG_PID'] == str(os.getpid())
socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b'READY=1\\nMAINPID=1\\nWATCHDOG=1', os.environ['NOTIFY_SOCKET'])";
    as_each_user(|host| {
        let manager = UnixDatagram::bind(host.path("notify")).unwrap();
        host.mode("notify", 0o777).file("work/main.py", program);
        host.sh(&format!(
            "NOTIFY_SOCKET={} WATCHDOG_PID=$$ exec jail run --profile service -- python3 main.py",
            host.at("notify")
        ))
        .stdout();
        let mut said = [0; 100];
        let length = manager.set_nonblocking(true).and_then(|()| manager.recv(&mut said)).unwrap();
        assert_eq!(&said[..length], b"READY=1\nWATCHDOG=1");
    });
}

#[test]
fn listening_sockets_are_passed_on() {
    let activate = "import os, socket, sys
for fd in (3, 4): os.dup2(socket.create_server(('127.0.0.1', 0)).detach(), fd); os.set_inheritable(fd, True)
os.execvpe('jail', ['jail', 'run', *sys.argv[1:], '--', 'sh', '-c', 'echo $LISTEN_FDS $((LISTEN_PID == $$)) $LISTEN_PIDFDID $(ls /proc/$$/fd)'],
           dict(os.environ, LISTEN_FDS='2', LISTEN_PIDFDID='77', LISTEN_PID=str(os.getpid())))";
    as_each_user(|host| {
        let activated =
            |flags: &[&str]| host.command("python3").args(["-c", activate]).args(flags).ran().stdout().to_owned();
        assert!(activated(&SERVICE).starts_with("2 1 0 1 2 3 4"));
        assert!(activated(&["--env", "*"]).starts_with("0 0 1 2"));
    });
}
