//! The bodies that the interceptor passes on, as they arrive.

use std::error::Error;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::{Body, Frame, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue, TRANSFER_ENCODING};
use hyper::{Response, Version};
use tokio::time::Sleep;

use super::redact::Redactor;

/// After this pause in a stream, what is held back goes on.
const RELEASE_AFTER: Duration = Duration::from_secs(1);

/// Streamed, or kept so that it can be sent again.
pub(super) type RequestBody = Either<Incoming, Full<Bytes>>;
/// The server's, or the gateway's own.
pub(super) type ResponseBody = Either<Redacted, Full<Bytes>>;

/// How a response says where it, or a part of it, ends.
pub(super) enum Framing {
    /// It is no stream, so a client can wait for all of it.
    Length,
    Chunks,
    /// Only the connection's end says so.
    Close,
    Grpc(GrpcMessages),
}

/// Follows the lengths of a stream's messages.
#[derive(Default)]
pub(super) struct GrpcMessages {
    /// What has come of the next one's flag and length.
    prefix: Vec<u8>,
    left: usize,
}

impl GrpcMessages {
    /// Returns whether a message ends with `piece`.
    fn advance(&mut self, mut piece: &[u8]) -> bool {
        while let Some((first, rest)) = piece.split_first() {
            if self.left > 0 {
                let taken = self.left.min(piece.len());
                (self.left, piece) = (self.left - taken, piece.split_at(taken).1);
                continue;
            }
            self.prefix.push(*first);
            piece = rest;
            if let [_, a, b, c, d] = self.prefix[..] {
                self.left = u32::from_be_bytes([a, b, c, d]) as usize;
                self.prefix.clear();
            }
        }
        self.left == 0 && self.prefix.is_empty()
    }
}

impl Framing {
    pub fn of(response: &Response<Incoming>) -> Self {
        let headers = response.headers();
        let is_grpc = |kind: &HeaderValue| kind.as_bytes().starts_with(b"application/grpc");
        match response.version() {
            _ if response.body().size_hint().exact().is_some() => Self::Length,
            Version::HTTP_2 if headers.get(CONTENT_TYPE).is_some_and(is_grpc) => Self::Grpc(GrpcMessages::default()),
            Version::HTTP_2 => Self::Chunks,
            _ if headers.contains_key(TRANSFER_ENCODING) => Self::Chunks,
            _ => Self::Close,
        }
    }
}

pub(super) struct Redacted {
    inner: Incoming,
    redactor: Redactor,
    framing: Framing,
    pause: Option<Pin<Box<Sleep>>>,
    /// They wait for the last bytes.
    trailers: Option<Frame<Bytes>>,
    has_ended: bool,
}

impl Redacted {
    pub fn new(inner: Incoming, redactor: Redactor, framing: Framing) -> Self {
        Self { has_ended: inner.is_end_stream(), inner, redactor, framing, pause: None, trailers: None }
    }

    fn push(&mut self, piece: Bytes) -> Bytes {
        if let Framing::Grpc(messages) = &mut self.framing
            && messages.advance(&piece)
        {
            return [self.redactor.push(piece), self.redactor.release()].concat().into();
        }
        self.redactor.push(piece)
    }

    /// The next bytes, which may be none.
    fn poll_data(&mut self, context: &mut Context) -> Poll<hyper::Result<Bytes>> {
        let Poll::Ready(frame) = Pin::new(&mut self.inner).poll_frame(context) else {
            if matches!(self.framing, Framing::Length) || !self.redactor.holds_back() || !self.redactor.can_release() {
                return Poll::Pending;
            }
            let pause = self.pause.get_or_insert_with(|| Box::pin(tokio::time::sleep(RELEASE_AFTER)));
            return pause.as_mut().poll(context).map(|()| Ok(self.redactor.release()));
        };
        self.pause = None;
        match frame.map(|frame| frame.map(Frame::into_data)) {
            Some(Ok(Ok(data))) => return Poll::Ready(Ok(self.push(data))),
            Some(Ok(Err(mut trailers))) => {
                if let Some(headers) = trailers.trailers_mut() {
                    self.redactor.redact_headers(headers);
                }
                self.trailers = Some(trailers);
            }
            // Many servers close with no TLS alert, and their clients accept that.
            Some(Err(error)) if matches!(self.framing, Framing::Close) && is_unexpected_end(&error) => {}
            Some(Err(error)) => return Poll::Ready(Err(error)),
            None => {}
        }
        self.has_ended = true;
        Poll::Ready(Ok(self.redactor.release()))
    }
}

fn is_unexpected_end(error: &hyper::Error) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::UnexpectedEof)
}

impl Body for Redacted {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        while !self.has_ended {
            let data = ready!(self.poll_data(context))?;
            if !data.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(data))));
            }
        }
        Poll::Ready(self.trailers.take().map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.has_ended && self.trailers.is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grpc_message_ends_where_its_length_says() {
        let mut messages = GrpcMessages::default();
        let pieces: [&[u8]; 5] = [b"\0\0", b"\0\0\x03ab", b"c", b"\0\0\0\0\0\0\0\0\0\x01", b"a"];
        assert_eq!(pieces.map(|piece| messages.advance(piece)), [false, false, true, false, true]);
    }
}
