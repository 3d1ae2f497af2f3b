//! Finds the names in what the jail sends to ports 443 and 80, since one address may serve many.
//!
//! On port 80 it follows the framing, because every request of a connection has a Host of its own.
//! Whatever two servers could frame differently is refused.

use httparse::Status;

use crate::policy::Host;

/// The most bytes of a ClientHello, or of a request's head.
pub(crate) const MAX_LEN: usize = 60 << 10;

/// What the next bytes must be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Inspector {
    Anything,
    ClientHello,
    Request {
        first: bool,
    },
    ChunkSize,
    ChunkEnd,
    Trailers,
    /// Nothing, until the server has said whether it switches to WebSocket.
    Upgrading,
}

/// Bytes that may go on, if `names` are allowed.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Cleared {
    pub length: u64,
    pub names: Vec<Host>,
    /// They start with a request's head of this length.
    pub head: Option<usize>,
}

/// `None` asks for more bytes. An error says what is wrong with them.
type Finding = Result<Option<Cleared>, &'static str>;

impl Inspector {
    pub fn for_target(host: &Host, port: u16) -> Self {
        match (host, port) {
            (Host::Name(_), 443) => Self::ClientHello,
            (Host::Name(_), 80) => Self::Request { first: true },
            _ => Self::Anything,
        }
    }

    /// Looks at the start of what has not gone on yet.
    pub fn next(&mut self, bytes: &[u8]) -> Finding {
        let plain = |length: usize| Cleared { length: length as u64, ..Cleared::default() };
        let found = match *self {
            Self::Anything => Some((Self::Anything, Cleared { length: u64::MAX, ..Cleared::default() })),
            Self::Upgrading => return Ok(None),
            Self::ClientHello => server_name(bytes)?
                .map(|name| (Self::Anything, Cleared { length: u64::MAX, names: vec![name], head: None })),
            Self::Request { first } => request(bytes, first)?,
            Self::ChunkSize => match httparse::parse_chunk_size(bytes).map_err(|_| BAD_FRAMING)? {
                Status::Partial => None,
                Status::Complete((line, _))
                    if !is_strict(bytes, line) || !bytes.first().is_some_and(u8::is_ascii_hexdigit) =>
                {
                    return Err(BAD_FRAMING);
                }
                Status::Complete((line, 0)) => Some((Self::Trailers, plain(line))),
                Status::Complete((line, size)) => Some((Self::ChunkEnd, with_body(plain(line), size)?)),
            },
            Self::ChunkEnd | Self::Trailers if bytes.len() < 2 => None,
            Self::ChunkEnd if bytes.starts_with(b"\r\n") => Some((Self::ChunkSize, plain(2))),
            Self::ChunkEnd => return Err(BAD_FRAMING),
            Self::Trailers => {
                match httparse::parse_headers(bytes, &mut [httparse::EMPTY_HEADER; 32]).map_err(|_| BAD_FRAMING)? {
                    Status::Partial => None,
                    Status::Complete((length, trailers))
                        if is_strict(bytes, length) && values(trailers, "host").is_empty() =>
                    {
                        Some((Self::Request { first: false }, plain(length)))
                    }
                    Status::Complete(_) => return Err(BAD_FRAMING),
                }
            }
        };
        match found {
            None if bytes.len() >= MAX_LEN => Err("its first message is longer than 60 KiB"),
            None => Ok(None),
            Some((next, cleared)) => {
                *self = next;
                Ok(Some(cleared))
            }
        }
    }

    /// Takes the start of the server's answer to an upgrade. Returns whether that was enough.
    pub fn hear_answer(&mut self, bytes: &[u8]) -> bool {
        const SWITCHING: &[u8] = b"HTTP/1.1 101";
        if bytes.len() >= SWITCHING.len() {
            *self = if bytes.starts_with(SWITCHING) { Self::Anything } else { Self::Request { first: false } };
        }
        *self != Self::Upgrading
    }
}

const BAD_FRAMING: &str = "its HTTP framing is ambiguous";

fn server_name(mut bytes: &[u8]) -> Result<Option<Host>, &'static str> {
    const NOT_TLS: &str = "it does not start with a TLS ClientHello";
    let mut acceptor = rustls::server::Acceptor::default();
    while !bytes.is_empty() {
        acceptor.read_tls(&mut bytes).ok().filter(|read| *read > 0).ok_or(NOT_TLS)?;
        let accepted = acceptor.accept().map_err(|(error, _)| match error {
            rustls::Error::PeerIncompatible(_) => "its ClientHello is for a TLS version older than 1.2",
            _ => NOT_TLS,
        });
        if let Some(accepted) = accepted? {
            return accepted
                .client_hello()
                .server_name()
                .and_then(Host::parse)
                .map(Some)
                .ok_or("its TLS ClientHello names no server");
        }
    }
    Ok(None)
}

fn request(bytes: &[u8], first: bool) -> Result<Option<(Inspector, Cleared)>, &'static str> {
    let mut headers = [httparse::EMPTY_HEADER; 200];
    let mut request = httparse::Request::new(&mut headers);
    let Status::Complete(head) = request.parse(bytes).map_err(|_| "it is not an HTTP/1 request")? else {
        return Ok(None);
    };
    let header = |name| values(request.headers, name);
    let [host] = header("host")[..] else { return Err("its request does not have exactly one Host") };
    let target = request.path.unwrap_or_default();
    let absolute = match target.strip_prefix("http://") {
        _ if request.method.is_some_and(|method| method.eq_ignore_ascii_case("CONNECT")) => {
            return Err("it asks for a tunnel");
        }
        Some(rest) => rest.split(['/', '?']).next(),
        None if target.starts_with('/') || target == "*" => None,
        None => return Err("its request has a target that is no path"),
    };
    let names = [host].into_iter().chain(absolute).map(|name| Some(Host::with_port(name)?.0)).collect::<Option<_>>();
    let cleared =
        Cleared { length: head as u64, names: names.ok_or("its request names no valid host")?, head: Some(head) };
    let again = Inspector::Request { first: false };
    Ok(Some(match (&header("transfer-encoding")[..], &header("content-length")[..]) {
        _ if !is_strict(bytes, head) => return Err(BAD_FRAMING),
        // Only as the first request is it certain which answer is the one to this.
        ([], []) if first && matches!(header("upgrade")[..], [to] if to.eq_ignore_ascii_case("websocket")) => {
            (Inspector::Upgrading, cleared)
        }
        ([], []) => (again, cleared),
        ([], [length]) if length.bytes().all(|digit| digit.is_ascii_digit()) => {
            (again, with_body(cleared, length.parse().map_err(|_| BAD_FRAMING)?)?)
        }
        ([coding], []) if coding.eq_ignore_ascii_case("chunked") && request.version == Some(1) => {
            (Inspector::ChunkSize, cleared)
        }
        _ => return Err(BAD_FRAMING),
    }))
}

/// A server may wrap a larger length around.
fn with_body(cleared: Cleared, body: u64) -> Result<Cleared, &'static str> {
    (body < 1 << 48).then(|| Cleared { length: cleared.length + body, ..cleared }).ok_or(BAD_FRAMING)
}

fn values<'a>(headers: &[httparse::Header<'a>], name: &str) -> Vec<&'a str> {
    let named = headers.iter().filter(|header| header.name.eq_ignore_ascii_case(name));
    named.map(|header| str::from_utf8(header.value).ok().filter(|value| value.is_ascii()).unwrap_or("?")).collect()
}

/// Whether every line of the first `length` bytes ends in CRLF, and neither of the two stands alone.
fn is_strict(bytes: &[u8], length: usize) -> bool {
    let bytes = bytes.get(..length).unwrap_or_default();
    bytes.first() != Some(&b'\n') && bytes.windows(2).all(|pair| (pair[0] == b'\r') == (pair[1] == b'\n'))
}

/// A request's head as a forward proxy takes it: with the whole URL, and the lines of `added`.
pub(crate) fn for_proxy(head: &[u8], host: &Host, added: &str) -> Result<Vec<u8>, &'static str> {
    let mut parts = head.trim_ascii_start().splitn(2, |byte| *byte == b' ');
    let (method, rest) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    if method.eq_ignore_ascii_case(b"TRACE") {
        return Err("TRACE would echo the proxy's password");
    }
    let origin = if rest.starts_with(b"/") { format!("http://{host}") } else { String::new() };
    Ok([method, b" ", origin.as_bytes(), rest.strip_suffix(b"\r\n").unwrap_or(rest), added.as_bytes(), b"\r\n"]
        .concat())
}
