//! Notices a request with both `Content-Length` and `Transfer-Encoding`.
//!
//! A proxy in front may end such a request elsewhere than we do. The HTTP library drops the length
//! silently, so the heads are read here too, as their bytes go by. It is not followed into a
//! chunked body: a request with one is the last on its connection.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf, ReadHalf};
use tokio::net::TcpStream;

/// The HTTP library refuses a head that is larger.
pub(super) const MAX_HEAD_LEN: usize = 256 << 10;

/// Whether the connection's chunked request came with a length too.
#[derive(Clone, Default)]
pub(super) struct Ambiguity(Arc<AtomicBool>);

impl Ambiguity {
    pub fn is_seen(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

#[derive(Default)]
struct Scanner {
    line: Vec<u8>,
    length: Option<u64>,
    chunked: bool,
    /// Bytes of a body that are still to come.
    skip: u64,
    ambiguity: Ambiguity,
}

impl Scanner {
    fn feed(&mut self, mut bytes: &[u8]) {
        loop {
            let skipped = self.skip.min(bytes.len() as u64);
            self.skip -= skipped;
            bytes = &bytes[skipped as usize..];
            let end = memchr::memchr(b'\n', bytes);
            self.line.extend(&bytes[..end.unwrap_or(bytes.len())]);
            self.line.truncate(MAX_HEAD_LEN);
            let Some(end) = end else { return };
            bytes = &bytes[end + 1..];
            self.end_line();
        }
    }

    fn end_line(&mut self) {
        self.line.make_ascii_lowercase();
        if let Some(value) = self.line.strip_prefix(b"content-length:") {
            self.length = Some(String::from_utf8_lossy(value).trim().parse().unwrap_or(0));
        } else if self.line.starts_with(b"transfer-encoding:") {
            self.chunked = true;
        } else if matches!(&*self.line, b"" | b"\r") {
            self.ambiguity.0.store(self.chunked && self.length.is_some(), Ordering::Relaxed);
            self.skip = if self.chunked { u64::MAX } else { self.length.take().unwrap_or(0) };
        }
        self.line.clear();
    }
}

struct ScanningReader {
    stream: ReadHalf<TcpStream>,
    scanner: Scanner,
}

/// Returns the connection, whose request heads are scanned as they are read.
pub(super) fn scan(stream: TcpStream) -> (impl AsyncRead + AsyncWrite + Unpin, Ambiguity) {
    let ((stream, writer), scanner) = (tokio::io::split(stream), Scanner::default());
    let ambiguity = scanner.ambiguity.clone();
    (tokio::io::join(ScanningReader { stream, scanner }, writer), ambiguity)
}

impl AsyncRead for ScanningReader {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        self.scanner.feed(&buffer.filled()[before..]);
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_head_with_both_counts_however_the_bytes_arrive() {
        let both = "PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\nCONTENT-LENGTH: 3\r\n\r\n";
        let holding = format!("PUT / HTTP/1.1\r\nContent-Length: {}\r\n\r\n{both}", both.len());
        let chunked = "PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";
        for (parts, seen) in [([&*holding, both], true), ([&*holding, chunked], false), ([chunked, both], false)] {
            for size in 1..200 {
                let mut scanner = Scanner::default();
                parts.concat().as_bytes().chunks(size).for_each(|bytes| scanner.feed(bytes));
                assert_eq!(scanner.ambiguity.is_seen(), seen, "{parts:?} by {size}");
            }
        }
    }
}
