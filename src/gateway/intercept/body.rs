//! The bodies that the interceptor passes on, as they arrive.

use std::error::Error;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::{Body, Frame, Incoming};
use tokio::time::Sleep;

use super::redact::Redactor;

/// After this pause in a stream, its last few bytes go on though a secret starts with them.
const RELEASE_AFTER: Duration = Duration::from_millis(500);

/// Streamed, or kept so that it can be sent again.
pub(super) type RequestBody = Either<Incoming, Full<Bytes>>;
/// The server's, or the gateway's own.
pub(super) type ResponseBody = Either<Redacted, Full<Bytes>>;

pub(super) struct Redacted {
    inner: Incoming,
    redactor: Redactor,
    /// Only the connection's end says where it ends.
    is_close_delimited: bool,
    pause: Option<Pin<Box<Sleep>>>,
    /// They wait for the last bytes.
    trailers: Option<Frame<Bytes>>,
    has_ended: bool,
}

impl Redacted {
    pub fn new(inner: Incoming, redactor: Redactor, is_close_delimited: bool) -> Self {
        Self { has_ended: inner.is_end_stream(), inner, redactor, is_close_delimited, pause: None, trailers: None }
    }

    /// The next bytes, which may be none.
    fn poll_data(&mut self, context: &mut Context) -> Poll<hyper::Result<Bytes>> {
        let Poll::Ready(frame) = Pin::new(&mut self.inner).poll_frame(context) else {
            if !self.redactor.can_release() {
                return Poll::Pending;
            }
            let pause = self.pause.get_or_insert_with(|| Box::pin(tokio::time::sleep(RELEASE_AFTER)));
            return pause.as_mut().poll(context).map(|()| Ok(self.redactor.release()));
        };
        self.pause = None;
        match frame.map(|frame| frame.map(Frame::into_data)) {
            Some(Ok(Ok(data))) => return Poll::Ready(Ok(self.redactor.push(data))),
            Some(Ok(Err(mut trailers))) => {
                if let Some(headers) = trailers.trailers_mut() {
                    self.redactor.redact_headers(headers);
                }
                self.trailers = Some(trailers);
            }
            // Many servers close with no TLS alert, and their clients accept that.
            Some(Err(error)) if self.is_close_delimited && is_unexpected_end(&error) => {}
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
