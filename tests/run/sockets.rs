//! R3 and R4 with no network granted: nothing outside is reachable.

use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use crate::support::*;

const PROFILES: [&[&str]; 2] = [&[], &["--profile", "office"]];

fn connect(family: &str, address: &str) -> String {
    format!("import socket; socket.socket(socket.{family}).connect({address})")
}

#[test]
fn the_hosts_loopback_is_out_of_reach() {
    as_each_user(|host| {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let probe = connect("AF_INET", &format!("('127.0.0.1', {})", server.local_addr().unwrap().port()));
        host.command("python3").args(["-c", &probe]).ran().stdout();
        host.jail(&[]).python(&probe).fails("Connection refused");
        assert_eq!(host.jail(&[]).python("import socket; print(socket.if_nameindex())").stdout(), "[(1, 'lo')]");

        let server = UdpSocket::bind("127.0.0.1:0").unwrap();
        let port = server.local_addr().unwrap().port();
        let send = |word: &str| {
            format!("import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(b'{word}', ('127.0.0.1', {port}))")
        };
        host.jail(&[]).python(&send("jailed")).stdout();
        host.command("python3").args(["-c", &send("free")]).ran().stdout();
        assert_eq!(server.recv(&mut [0; 16]).unwrap(), "free".len());
    });
}

#[test]
fn a_host_socket_is_out_of_reach_even_in_the_workspace() {
    as_each_user(|host| {
        host.dir("run");
        for name in ["run/docker.sock", "work/agent.sock"] {
            let _server = UnixListener::bind(host.path(name)).unwrap();
            let probe = connect("AF_UNIX", &format!("'{}'", host.mode(name, 0o777).at(name)));
            host.command("python3").args(["-c", &probe]).ran().stdout();
            for profile in PROFILES {
                host.jail(&[profile, &["--write", "../run"]].concat()).python(&probe).fails(EPERM);
            }
        }
    });
}

#[test]
fn an_abstract_socket_is_out_of_reach() {
    as_each_user(|host| {
        let _server = UnixListener::bind_addr(&SocketAddr::from_abstract_name(host.at("")).unwrap()).unwrap();
        let probe = connect("AF_UNIX", &format!("'\\0{}'", host.at("")));
        host.command("python3").args(["-c", &probe]).ran().stdout();
        PROFILES.iter().for_each(|profile| host.jail(profile).python(&probe).fails(EPERM));
    });
}

#[test]
fn no_datagram_socket_can_send_to_a_path() {
    as_each_user(|host| {
        let _server = UnixDatagram::bind(host.path("work/log.sock")).unwrap();
        host.mode("work/log.sock", 0o777);
        for socket in
            ["socket(AF_UNIX, SOCK_DGRAM)", "socketpair(AF_UNIX, SOCK_DGRAM)[0]", "socketpair(AF_UNIX, SOCK_RAW)[0]"]
        {
            let probe = format!("from socket import *; {socket}.sendto(b'x', 'log.sock')");
            host.command("python3").args(["-c", &probe]).ran().stdout();
            PROFILES.iter().for_each(|profile| host.jail(profile).python(&probe).fails(EPERM));
        }
    });
}

#[test]
fn connected_pairs_work_and_office_can_listen() {
    as_each_user(|host| {
        host.jail(&[]).python("from socket import *; socketpair(); socketpair(AF_UNIX, SOCK_SEQPACKET)").stdout();
        let listen = "from socket import *; s = socket(AF_UNIX); s.bind('/tmp/s'); s.listen()";
        host.jail(&["--profile", "office"]).python(listen).stdout();
        host.jail(&[]).python(listen).fails(EPERM);
    });
}

#[test]
fn a_server_and_its_client_meet_on_the_jails_own_loopback() {
    let program = "from socket import *
server = create_server(('localhost', 0))
create_connection(('localhost', server.getsockname()[1])).send(b'hello')
print(server.accept()[0].recv(5).decode(), gethostbyname(gethostname()))";
    as_each_user(|host| assert_eq!(host.jail(&[]).python(program).stdout(), "hello 127.0.0.1"));
}

#[test]
fn a_network_socket_as_a_stream_cannot_be_pointed_elsewhere() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = std::net::TcpStream::connect(server.local_addr().unwrap()).unwrap();
    let host = Machine::new();
    let mut command = host.jail(&[]).command(&["sh", "-c", "stat -L -c %F /dev/stdout"]);
    command.stdout(std::os::fd::OwnedFd::from(client)).ran().stdout();
    drop(command);
    assert_eq!(std::io::read_to_string(server.accept().unwrap().0).unwrap(), "fifo\n");
}
