//! The commands of one jail share it, and those of another jail do not.

use std::net::TcpListener;

use crate::*;

/// Starts a server that answers `inside` on `port` of the jail's loopback. It listens before its command ends.
fn serve(jail: &NamedJail, port: u16) {
    let program = format!(
        "import os, socket
server = socket.create_server(('127.0.0.1', {port}))
if os.fork() == 0:
    while True:
        with server.accept()[0] as client: client.sendall(b'inside')"
    );
    jail.exec(&[]).python(&program).stdout();
}

fn client(port: u16) -> String {
    format!("import socket; print(socket.create_connection(('127.0.0.1', {port})).makefile().read())")
}

#[test]
fn files_stay_between_commands() {
    as_each_user(|host| {
        let (jail, other) = (start(host, &[]), start(host, &[]));
        for file in ["/tmp/note", "/dev/shm/note", "~/note"] {
            jail.sh(&format!("echo decoy > {file}")).stdout();
            assert_eq!(jail.sh(&format!("cat {file}")).stdout(), "decoy");
            other.sh(&format!("cat {file}")).fails(ENOENT);
        }
        assert!(!host.has("home/note"));
        jail.sh("echo text > note").stdout();
        assert_eq!((jail.sh("cat note").stdout(), host.read("work/note").as_str()), ("text", "text\n"));
    });
}

#[test]
fn a_command_can_signal_the_processes_of_another() {
    as_each_user(|host| {
        let (jail, other) = (start(host, &[]), start(host, &[]));
        let mut sleeper = jail.exec(&[]).start("echo $$; exec sleep 99");
        let pid = sleeper.line();
        let find = "cat /proc/[0-9]*/comm 2> /dev/null | grep -cx sleep; true";
        eventually("the jail sees it", || jail.sh(find).stdout() == "1");
        assert_eq!(other.sh(find).stdout(), "0");
        jail.sh(&format!("kill {pid}")).stdout();
        sleeper.finish().ends(143, &[]);
    });
}

#[test]
fn a_server_that_one_command_starts_answers_the_next() {
    as_each_user(|host| {
        let (jail, other) = (start(host, &[]), start(host, &[]));
        serve(&jail, 3000);
        for _ in 0..2 {
            assert_eq!(jail.exec(&[]).python(&client(3000)).stdout(), "inside");
        }
        other.exec(&[]).python(&client(3000)).fails("Connection refused");
    });
}

#[test]
fn a_port_is_published_until_the_jail_stops() {
    as_each_user(|host| {
        let jail = NamedJail::new(host);
        let port = loop {
            let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            let ran = jail.try_start(&["--publish", &port.to_string()]);
            // Another test may have taken the port meanwhile.
            if !ran.err.contains("in use") {
                ran.stdout();
                break port;
            }
        };
        serve(&jail, port);
        assert_eq!(host.command("python3").args(["-c", &client(port)]).ran().stdout(), "inside");
        jail.end("stop").stdout();
        eventually("the port is free", || TcpListener::bind(("127.0.0.1", port)).is_ok());
    });
}

#[test]
#[ignore = "needs a cgroup"]
fn the_memory_limit_is_for_all_commands_together() {
    with_cgroups(|host| {
        let hog = "x = b'x' * (60 << 20)";
        let jail = start(host, &["--memory", "100MiB"]);
        jail.exec(&[]).python(hog).stdout();
        jail.sh("head -c 60M /dev/zero > /tmp/held").stdout();
        jail.exec(&[]).python(hog).ends(137, &["memory limit"]);
    });
}

#[test]
#[ignore = "needs a cgroup"]
fn the_task_limit_is_for_all_commands_together() {
    // Its children end when it closes the pipe, and it waits for them.
    let fork_twenty = "import os
read, write = os.pipe()
made = 0
try:
    while made < 20:
        if os.fork() == 0: os.close(write); os.read(read, 1); os._exit(0)
        made += 1
except BlockingIOError: pass
os.close(write)
for _ in range(made): os.wait()
print(made)";
    with_cgroups(|host| {
        let jail = start(host, &["--tasks", "30"]);
        let forks = || jail.exec(&[]).python(fork_twenty).stdout().parse::<u32>().unwrap();
        assert_eq!(forks(), 20);
        jail.sh("for i in $(seq 20); do sleep 999 & done > /dev/null 2>&1").stdout();
        assert!(forks() < 10);
    });
}
