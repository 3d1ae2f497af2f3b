//! Carries a WebSocket. The server's frames are read, so that a secret is found across two of them too.

use std::io::{self, Cursor};

use bytes::Bytes;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Data, OpCode};

use super::redact::Redactor;

/// A longer frame goes on in fragments.
const MAX_FRAME_LEN: u64 = 256 << 10;

/// Returns when the server has closed, or either side has failed.
pub(super) async fn carry(jail: Upgraded, server: Upgraded, redactor: Redactor) -> io::Result<()> {
    let (mut from_jail, to_jail) = tokio::io::split(TokioIo::new(jail));
    let (from_server, mut to_server) = tokio::io::split(TokioIo::new(server));
    let up = async {
        tokio::io::copy(&mut from_jail, &mut to_server).await?;
        to_server.shutdown().await?;
        std::future::pending().await
    };
    tokio::select! {
        result = up => result,
        result = redact_frames(BufReader::new(from_server), to_jail, redactor) => result,
    }
}

async fn redact_frames(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    fresh: Redactor,
) -> io::Result<()> {
    let mut redactor = fresh.clone();
    while let Ok((mut header, mut left)) = read_header(&mut from).await {
        let is_control = matches!(header.opcode, OpCode::Control(_));
        if header.mask.is_some() || is_control && left > MAX_FRAME_LEN {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let ends_message = header.is_final;
        loop {
            let mut piece = vec![0; left.min(MAX_FRAME_LEN) as usize];
            left -= from.read_exact(&mut piece).await? as u64;
            header.is_final = ends_message && left == 0;
            let payload: Bytes = if is_control {
                fresh.redact(&piece).unwrap_or(piece).into()
            } else if header.is_final {
                let mut last = std::mem::replace(&mut redactor, fresh.clone());
                [last.push(piece.into()), last.release()].concat().into()
            } else {
                redactor.push(piece.into())
            };
            write_frame(&mut to, &header, &payload).await?;
            if left == 0 {
                break;
            }
            header = FrameHeader { opcode: OpCode::Data(Data::Continue), ..FrameHeader::default() };
        }
    }
    to.shutdown().await
}

/// Returns it with the length of its payload.
async fn read_header(from: &mut (impl AsyncRead + Unpin)) -> io::Result<(FrameHeader, u64)> {
    let mut bytes = Vec::new();
    loop {
        bytes.push(from.read_u8().await?);
        if let Some(parsed) = FrameHeader::parse(&mut Cursor::new(&bytes)).map_err(io::Error::other)? {
            return Ok(parsed);
        }
    }
}

async fn write_frame(to: &mut (impl AsyncWrite + Unpin), header: &FrameHeader, payload: &[u8]) -> io::Result<()> {
    let mut frame = Vec::new();
    header.format(payload.len() as u64, &mut frame).map_err(io::Error::other)?;
    frame.extend(payload);
    to.write_all(&frame).await?;
    to.flush().await
}
