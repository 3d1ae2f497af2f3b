//! What the server and a worker say to each other: frames of a kind, a length and so many bytes.
//!
//! Only `End` completes a stream, so one that breaks off is never taken for a whole one.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::serve::failure::ApiResult;

/// How much data the worker puts in one frame.
pub(super) const CHUNK: usize = 128 << 10;
pub(super) const MAX_FRAME_LEN: usize = 64 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum FrameKind {
    /// The task, or a reply.
    Json,
    Data,
    End,
    Failure,
}

pub(super) type Header = [u8; 5];

pub(super) fn header(kind: FrameKind, length: usize) -> Header {
    let [a, b, c, d] = u32::try_from(length).unwrap_or(u32::MAX).to_le_bytes();
    [kind as u8, a, b, c, d]
}

pub(super) fn parse([kind, length @ ..]: Header) -> io::Result<(FrameKind, usize)> {
    let kind = [FrameKind::Json, FrameKind::Data, FrameKind::End, FrameKind::Failure].get(usize::from(kind)).copied();
    let length = Some(u32::from_le_bytes(length) as usize).filter(|length| *length <= MAX_FRAME_LEN);
    kind.zip(length).ok_or_else(|| io::Error::other("a frame is malformed or larger than 64 MiB"))
}

/// The worker's end. What is written to it goes out as `Data`.
pub(super) struct FrameStream {
    input: File,
    output: File,
    frame: Vec<u8>,
    data: Vec<u8>,
}

impl FrameStream {
    pub fn stdio() -> io::Result<Self> {
        let (input, output) = (io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?);
        Ok(Self { input: input.into(), output: output.into(), frame: Vec::new(), data: Vec::new() })
    }

    pub fn task<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        Ok(serde_json::from_slice(self.next()?.unwrap_or_default())?)
    }

    /// The next frame's bytes, or `None` at the proper end.
    pub fn next(&mut self) -> io::Result<Option<&[u8]>> {
        let mut header = Header::default();
        self.input.read_exact(&mut header)?;
        let (kind, length) = parse(header)?;
        self.frame.resize(length, 0);
        self.input.read_exact(&mut self.frame)?;
        Ok((kind != FrameKind::End).then_some(&self.frame))
    }

    pub fn send(&self, kind: FrameKind, bytes: &[u8]) -> io::Result<()> {
        (&self.output).write_all(&header(kind, bytes.len()))?;
        (&self.output).write_all(bytes)
    }

    pub fn reply(&self, value: &impl Serialize) -> ApiResult<()> {
        Ok(self.send(FrameKind::Json, &serde_json::to_vec(value).map_err(io::Error::from)?)?)
    }
}

impl Write for FrameStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.data.extend_from_slice(bytes);
        if self.data.len() >= CHUNK {
            self.flush()?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        if !self.data.is_empty() {
            self.send(FrameKind::Data, &self.data)?;
            self.data.clear();
        }
        Ok(())
    }
}
