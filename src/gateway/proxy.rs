//! The host's own proxies, from `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use base64::Engine;

use super::connect::connect;
use super::protocol::{ForwardProxy, authorization_line};
use crate::error::{Error, Result};
use crate::policy::{Host, Policy};

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_ANSWER_LEN: u64 = 16 << 10;

#[derive(Default)]
pub(super) struct Proxies {
    http: Option<Proxy>,
    https: Option<Proxy>,
    exceptions: Vec<String>,
}

pub(super) struct Proxy {
    address: String,
    authorization: Option<String>,
}

impl Proxies {
    pub fn of(policy: &Policy) -> Result<Self> {
        let variable =
            |name: &str| [name.to_lowercase(), name.to_owned()].iter().find_map(|name| policy.callers_variable(name));
        let proxy = |name| {
            variable(name).map(|url| Proxy::parse(&url.to_string_lossy()).ok_or_else(|| unusable(name))).transpose()
        };
        let exceptions = variable("NO_PROXY").unwrap_or_default().to_string_lossy();
        let exceptions = exceptions.split([',', ' ']).filter(|entry| !entry.is_empty()).map(str::to_owned).collect();
        Ok(Self { http: proxy("HTTP_PROXY")?, https: proxy("HTTPS_PROXY")?, exceptions })
    }

    /// `addresses` are those that `host` has here. The proxy's loopback is not ours.
    pub fn for_target(&self, host: &Host, port: u16, addresses: &[SocketAddr]) -> Option<&Proxy> {
        let direct = addresses.iter().any(|address| address.ip().is_loopback())
            || self.exceptions.iter().any(|entry| excepts(entry, host, port, addresses));
        if port == 80 { &self.http } else { &self.https }.as_ref().filter(|_| !direct)
    }
}

/// It does not quote the value, which may hold a password.
fn unusable(name: &str) -> Error {
    Error::new(format_args!("{name} is not an http:// proxy"))
        .with_fix("write it like http://user:password@proxy.example.org:3128, or unset it")
}

/// An entry of `NO_PROXY`: `*`, a name with all beneath it, an address or a range.
fn excepts(entry: &str, host: &Host, port: u16, addresses: &[SocketAddr]) -> bool {
    let (first, bits) = entry.split_once('/').map_or((entry, None), |(first, bits)| (first, bits.parse::<u32>().ok()));
    if let Ok(first) = first.parse::<IpAddr>() {
        let same_bits = |address: &SocketAddr| match (address.ip(), first) {
            (IpAddr::V4(one), IpAddr::V4(other)) => {
                (one.to_bits() ^ other.to_bits()).leading_zeros() >= bits.unwrap_or(32)
            }
            (IpAddr::V6(one), IpAddr::V6(other)) => {
                (one.to_bits() ^ other.to_bits()).leading_zeros() >= bits.unwrap_or(128)
            }
            _ => false,
        };
        return addresses.iter().any(same_bits);
    }
    let named =
        Host::with_port(entry.trim_start_matches(['*', '.'])).filter(|(_, own)| own.is_none_or(|own| own == port));
    entry == "*" || named.is_some_and(|(named, _)| named == *host || host.to_string().ends_with(&format!(".{named}")))
}

impl Proxy {
    fn parse(text: &str) -> Option<Self> {
        let url =
            url::Url::parse(&if text.contains("://") { text.to_owned() } else { format!("http://{text}") }).ok()?;
        let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let login =
            base64::prelude::BASE64_STANDARD.encode(percent_encoding::percent_decode_str(&login).collect::<Vec<u8>>());
        let authorization = (!url.username().is_empty()).then(|| format!("Basic {login}"));
        (url.scheme() == "http")
            .then_some(Self { address: format!("{}:{}", url.host_str()?, url.port_or_known_default()?), authorization })
    }

    /// A tunnel to `host`. Many proxies give none to port 80, and take whole requests instead.
    pub fn connect(&self, host: &Host, port: u16) -> io::Result<(TcpStream, Option<ForwardProxy>)> {
        let reach = || connect(&self.address.to_socket_addrs()?.collect::<Vec<_>>());
        let mut stream = reach()?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        let login = authorization_line(self.authorization.as_deref());
        stream.write_all(format!("CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}:{port}\r\n{login}\r\n").as_bytes())?;
        match status(&stream)? {
            200..300 => Ok((stream, None)),
            status if port == 80 && status != 407 => {
                Ok((reach()?, Some(ForwardProxy { authorization: self.authorization.clone() })))
            }
            status => Err(io::Error::other(format!("the proxy answered {status}"))),
        }
    }
}

/// Reads the answer's head, and not one byte of the tunnel.
fn status(stream: &TcpStream) -> io::Result<u16> {
    let (mut head, mut byte, mut limited) = (Vec::new(), [0], stream.take(MAX_ANSWER_LEN));
    while !head.ends_with(b"\r\n\r\n") {
        limited.read_exact(&mut byte)?;
        head.extend(byte);
    }
    let mut headers = [httparse::EMPTY_HEADER; 100];
    let mut answer = httparse::Response::new(&mut headers);
    answer.parse(&head).ok().and(answer.code).ok_or_else(|| io::Error::other("the proxy does not speak HTTP"))
}
