//! Network interfaces and namespaces, and sockets beyond what `rustix` has.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::io::Result;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, ipproto};

use super::result::{check, check_fd, from_nix};

/// A socket that never blocks, of the family of `address`.
pub fn socket_for(address: IpAddr, kind: SocketType) -> Result<OwnedFd> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    net::socket_with(family, kind, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)
}

pub fn listen(address: SocketAddr, kind: SocketType) -> Result<OwnedFd> {
    let socket = socket_for(address.ip(), kind)?;
    if address.is_ipv6() {
        // A new IPv6 address takes a moment to count as ours.
        net::sockopt::set_ip_freebind(&socket, true)?;
    }
    net::bind(&socket, &address)?;
    if kind == SocketType::STREAM {
        net::listen(&socket, libc::SOMAXCONN)?;
    }
    Ok(socket)
}

/// Sets something of the loopback, or of its alias `lo:N`, each of which holds one more address.
fn configure(
    socket: &OwnedFd,
    request: libc::Ioctl,
    alias: Option<u8>,
    value: libc::__c_anonymous_ifr_ifru,
) -> Result<()> {
    let mut name = [0; libc::IFNAMSIZ];
    let alias = alias.map_or([0; 3], |alias| [b':', b'a' + alias / 16, b'a' + alias % 16]);
    name.iter_mut().zip(b"lo".iter().chain(&alias)).for_each(|(to, from)| *to = *from as libc::c_char);
    let request_data = libc::ifreq { ifr_name: name, ifr_ifru: value };
    // SAFETY: each of our requests reads one `ifreq`.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), request, &raw const request_data) }).map(drop)
}

/// Brings up the loopback of a new network namespace, and gives it these addresses with their
/// prefix lengths. On the loopback, every address of a prefix is local. Returns a socket in there.
pub fn raise_loopback(addresses: &[(IpAddr, u8)]) -> Result<OwnedFd> {
    let socket = socket_for(Ipv4Addr::LOCALHOST.into(), SocketType::DGRAM)?;
    configure(
        &socket,
        libc::SIOCSIFFLAGS as _,
        None,
        libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as i16 },
    )?;
    for (alias, address) in (0..=u8::MAX).zip(addresses) {
        add_to_loopback(&socket, alias, *address)?;
    }
    Ok(socket)
}

/// Gives one more address to the loopback of our namespace, where `socket` is an IPv4 one. Each takes a new `alias`.
pub fn add_to_loopback(socket: &OwnedFd, alias: u8, (address, prefix): (IpAddr, u8)) -> Result<()> {
    match address {
        IpAddr::V4(address) => {
            for (request, bits) in
                [(libc::SIOCSIFADDR, address.to_bits()), (libc::SIOCSIFNETMASK, u32::MAX << (32 - prefix))]
            {
                // A `sockaddr_in` has the address after two bytes of port.
                let mut value = libc::sockaddr { sa_family: libc::AF_INET as u16, sa_data: [0; 14] };
                value.sa_data[2..6].copy_from_slice(&bits.to_be_bytes().map(|byte| byte as libc::c_char));
                configure(socket, request as _, Some(alias), libc::__c_anonymous_ifr_ifru { ifru_addr: value })?;
            }
        }
        IpAddr::V6(v6) => {
            let value = libc::in6_ifreq {
                ifr6_addr: libc::in6_addr { s6_addr: v6.octets() },
                ifr6_prefixlen: prefix.into(),
                ifr6_ifindex: 1,
            };
            let socket = socket_for(address, SocketType::DGRAM)?;
            // SAFETY: on an IPv6 socket this request reads one `in6_ifreq`.
            check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFADDR as _, &raw const value) })?;
        }
    }
    Ok(())
}

/// The addresses of this network namespace's interfaces.
pub fn own_addresses() -> Result<Vec<IpAddr>> {
    let addresses = nix::ifaddrs::getifaddrs().map_err(from_nix)?.filter_map(|interface| {
        let address = interface.address?;
        address.as_sockaddr_in().map(|v4| v4.ip().into()).or(address.as_sockaddr_in6().map(|v6| v6.ip().into()))
    });
    Ok(addresses.collect())
}

/// The network namespace that `socket` belongs to.
pub fn namespace_of(socket: &OwnedFd) -> Result<OwnedFd> {
    const SIOCGSKNS: libc::Ioctl = 0x894c;
    // SAFETY: the request takes no argument, and returns a new descriptor.
    unsafe { check_fd(libc::ioctl(socket.as_raw_fd(), SIOCGSKNS)) }
}

/// The address in a `sockaddr_in` or a `sockaddr_in6`.
pub fn internet_address(bytes: &[u8]) -> Option<SocketAddr> {
    let family = u16::from_ne_bytes(*bytes.first_chunk()?);
    let port = u16::from_be_bytes(*bytes.get(2..)?.first_chunk()?);
    let address = match family.into() {
        libc::AF_INET => IpAddr::from(*bytes.get(4..)?.first_chunk::<4>()?),
        libc::AF_INET6 => IpAddr::from(*bytes.get(8..)?.first_chunk::<16>()?),
        _ => return None,
    };
    Some(SocketAddr::new(address.to_canonical(), port))
}

/// `bind`, to an address of any family as its bytes.
pub fn bind_raw(socket: &OwnedFd, address: &[u8]) -> Result<()> {
    // SAFETY: the kernel copies and checks that many bytes.
    check(unsafe { libc::bind(socket.as_raw_fd(), address.as_ptr().cast(), address.len() as libc::socklen_t) })
        .map(drop)
}

/// `connect`, to an address of any family as its bytes.
pub fn connect_raw(socket: &OwnedFd, address: &[u8]) -> Result<()> {
    // SAFETY: as in `bind_raw`.
    check(unsafe { libc::connect(socket.as_raw_fd(), address.as_ptr().cast(), address.len() as libc::socklen_t) })
        .map(drop)
}

/// A socket that receives the start of each IPv4 packet that opens a TCP connection.
pub fn watch_connects() -> Result<OwnedFd> {
    use libc::{BPF_B, BPF_IND, BPF_JEQ, BPF_JMP, BPF_LD, BPF_LDX, BPF_MSH, BPF_RET};
    let socket = net::socket_with(
        AddressFamily::INET,
        SocketType::RAW,
        SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
        Some(ipproto::TCP),
    )?;
    // Skip the IP header, load TCP's flags, and keep the packet if they are just SYN.
    let mut filter = [
        (BPF_LDX | BPF_B | BPF_MSH, 0, 0),
        (BPF_LD | BPF_B | BPF_IND, 0, 13),
        (BPF_JMP | BPF_JEQ, 1, 2),
        (BPF_RET, 0, 64),
        (BPF_RET, 0, 0),
    ]
    .map(|(code, jf, k)| libc::sock_filter { code: code as u16, jt: 0, jf, k });
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    let (fd, size) = (socket.as_raw_fd(), size_of_val(&program) as libc::socklen_t);
    // SAFETY: the kernel reads one `sock_fprog`, and the instructions that it counts.
    check(unsafe { libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, (&raw const program).cast(), size) })
        .map(|_| socket)
}

/// Has a static binary resolve names by `/etc/hosts` and DNS alone, since it cannot load the C
/// library's other modules.
pub fn resolve_without_modules() {
    #[cfg(target_env = "gnu")]
    {
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const libc::c_char, services: *const libc::c_char) -> libc::c_int;
        }
        static ONCE: std::sync::Once = std::sync::Once::new();
        // SAFETY: both are C strings. AT_BASE is the dynamic loader's address, which a static binary lacks.
        ONCE.call_once(|| unsafe {
            if libc::getauxval(libc::AT_BASE) == 0 {
                __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr());
            }
        });
    }
}
