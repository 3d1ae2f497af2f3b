//! Network interfaces, and who is at the other end of a socket.

use std::os::fd::{AsFd, AsRawFd};

use rustix::io::Result;
use rustix::net::{AddressFamily, SocketFlags, SocketType};

/// Brings up `lo`, which a new network namespace has but leaves down.
pub fn raise_loopback() -> Result<()> {
    let socket = rustix::net::socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    let mut name = [0; libc::IFNAMSIZ];
    name[..2].copy_from_slice(&[b'l' as libc::c_char, b'o' as libc::c_char]);
    let request =
        libc::ifreq { ifr_name: name, ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as i16 } };
    // SAFETY: this request reads one `ifreq`.
    super::check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request) }).map(drop)
}

/// The peer of a Unix socket. Its pid is 0 if it lies outside our pid namespace.
pub fn peer(socket: impl AsFd) -> Result<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let (fd, mut size) = (socket.as_fd().as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
    // SAFETY: it writes at most `size` bytes to `peer`.
    super::check(unsafe {
        libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &raw mut size)
    })?;
    Ok(peer)
}
