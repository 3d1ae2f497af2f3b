//! Asks a running server whether it is healthy.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::time::Duration;

use crate::error::{Context, Error, Result};

const TIMEOUT: Duration = Duration::from_secs(5);

/// Succeeds if the server that listens on `address` is healthy. It needs no token.
pub fn probe(mut address: SocketAddr) -> Result<()> {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    let mut answer = String::new();
    let mut ask = || {
        let mut stream = TcpStream::connect_timeout(&address, TIMEOUT)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream
            .write_all(format!("GET /v1/health HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n").as_bytes())?;
        stream.take(4096).read_to_string(&mut answer)
    };
    ask().cannot(format_args!("reach the server at {address}"))?;
    if answer.starts_with("HTTP/1.1 200 ") {
        return Ok(());
    }
    Err(Error::new(format_args!("the server is not healthy: {}", answer.lines().last().unwrap_or("no answer"))))
}
