//! `private` and `visible` Unix sockets, held by Landlock or by the guard.

use std::os::unix::net::UnixListener;

use crate::*;

const OWN: &str = "import multiprocessing, socket
for name in ['own.sock', '/tmp/own.sock', '\\0own']:
    server = socket.socket(socket.AF_UNIX); server.bind(name); server.listen()
    socket.socket(socket.AF_UNIX).connect(name)
web = socket.create_server(('127.0.0.1', 0)); socket.create_connection(web.getsockname())
with multiprocessing.get_context('forkserver').Pool(1) as pool: print(pool.map(abs, [-1]))";
const HOSTS: &str = "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])";

#[test]
fn private_sockets_are_the_jails_own_and_visible_ones_also_the_hosts() {
    as_each_user(|host| {
        let _servers = ["work/host.sock", "home/.docker/run/docker.sock"].map(|name| {
            let server = UnixListener::bind(host.dir("home/.docker/run").path(name)).unwrap();
            host.mode(name, 0o777);
            server
        });
        host.link("work/link.sock", "work/host.sock");
        // As this kernel has it, with Landlock too old, and with none.
        for fault in ["retval=0:when=99", "retval=2:when=1", "error=ENOSYS"] {
            let run = |mode: &str, program: &str, name: &str| {
                let script =
                    format!("rm -f own.sock; jail run --unix-sockets {mode} -- python3 -c \"{program}\" {name}");
                host.with_fault(&format!("landlock_create_ruleset:{fault}"), &script)
            };
            assert_eq!(run("private", OWN, "").stdout(), "[1]");
            for name in ["host.sock", "link.sock"] {
                run("private", HOSTS, name).fails(EACCES);
                run("visible", HOSTS, name).stdout();
            }
            run("visible --write ~", HOSTS, "~/.docker/run/docker.sock").fails(EACCES);
        }
    });
}

#[test]
fn private_sockets_are_refused_where_nothing_can_hold_them() {
    Machine::new()
        .file("p.toml", "nesting = true")
        .jail(&["--profile", "../p.toml", "--unix-sockets", "private"])
        .sh("true")
        .ends(125, &["cannot keep `private`"]);
}
