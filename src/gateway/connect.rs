//! Connects to the first of several addresses that answers.

use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

/// How long an address gets while there are others to try, and how long the last one gets.
const TIMEOUT: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(30)];

pub(super) fn connect(addresses: &[SocketAddr]) -> std::io::Result<TcpStream> {
    let mut result = Err(std::io::ErrorKind::AddrNotAvailable.into());
    for (index, address) in addresses.iter().enumerate() {
        result =
            result.or_else(|_| TcpStream::connect_timeout(address, TIMEOUT[usize::from(index + 1 == addresses.len())]));
    }
    result
}
