//! A command on a terminal of its own, over a WebSocket.

use std::io;
use std::num::NonZeroU16;
use std::os::fd::OwnedFd;
use std::time::Duration;

use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code};
use axum::extract::{FromRequestParts, Request};
use axum::response::Response;
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use rustix::fs::OFlags;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, Winsize};
use schemars::{JsonSchema, SchemaGenerator};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe::{Receiver, Sender};

use crate::Remote;
use crate::serve::call::ApiCall;
use crate::serve::command::{launch, supervise};
use crate::serve::failure::{ApiResult, Code, Failure};
use crate::serve::http::route::{Input, Query, Responder, parse_json};
use crate::serve::launch::Launched;

/// How long the client has to take the last messages.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
/// After so long with no output, a ping shows whether the client is still there. Reading cannot
/// show that while the command takes no keys.
const PING_INTERVAL: Duration = Duration::from_secs(15);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TerminalQuery {
    /// The program and its arguments, as a JSON list; `["sh"]` by default.
    command: Option<String>,
    /// 24 by default.
    rows: Option<NonZeroU16>,
    /// 80 by default.
    columns: Option<NonZeroU16>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Resize {
    rows: NonZeroU16,
    columns: NonZeroU16,
}

pub(super) struct Handshake(TerminalQuery, WebSocketUpgrade);

impl Input for Handshake {
    async fn read(_: &ApiCall, request: Request) -> ApiResult<Self> {
        let query = Query::parse(request.uri())?;
        let upgrade = WebSocketUpgrade::from_request_parts(&mut request.into_parts().0, &()).await;
        let upgrade = upgrade.map_err(|why| Code::BadRequest.because(format_args!("a terminal is a WebSocket: {why}")));
        Ok(Self(query, upgrade?))
    }

    fn describe(schemas: &mut SchemaGenerator, operation: &mut Value) {
        Query::<TerminalQuery>::describe(schemas, operation);
    }
}

pub(super) struct Upgraded(Response);

impl Responder for Upgraded {
    fn into_response(self) -> Response {
        self.0
    }

    fn describe(_: &mut SchemaGenerator, operation: &mut Value) {
        operation["responses"]["101"] = json!({ "description":
            "Binary messages are keys one way and output the other. The client resizes with the text \
             {\"rows\", \"columns\"}. The server's last message is the text {\"exit\": Exit} or \
             {\"failure\": Failure}. Closing the socket kills the jail."
        });
    }
}

pub(super) async fn open(call: ApiCall, Handshake(open, upgrade): Handshake) -> ApiResult<Upgraded> {
    let command = serde_json::from_str(open.command.as_deref().unwrap_or(r#"["sh"]"#));
    let command = command.map_err(|_| Code::BadRequest.because("`command` is not a JSON list of strings"))?;
    let (master, slave) = pair(open.rows.map_or(24, u16::from), open.columns.map_or(80, u16::from))?;
    let jail = launch(&call, command, [slave.try_clone()?, slave.try_clone()?, slave]).await?;
    // The supervisor is about to make this terminal raw. Keys typed before that would echo twice.
    for _ in 0..200 {
        if !termios::tcgetattr(&master.0).is_ok_and(|modes| modes.local_modes.contains(LocalModes::ECHO)) {
            break;
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    let max = call.settings().max_request as usize;
    let upgrade = upgrade.max_message_size(max).max_frame_size(max).read_buffer_size(16 << 10);
    Ok(Upgraded(upgrade.on_upgrade(|socket| relay(call, jail, master, socket))))
}

/// Our side of a terminal, to read and to write.
type Master = (Receiver, Sender);

fn pair(rows: u16, columns: u16) -> io::Result<(Master, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = pty::openpt(flags)?;
    pty::unlockpt(&master)?;
    let slave = pty::ioctl_tiocgptpeer(&master, flags)?;
    let mut modes = termios::tcgetattr(&slave)?;
    modes.input_modes |= termios::InputModes::IUTF8;
    termios::tcsetattr(&slave, termios::OptionalActions::Now, &modes)?;
    termios::tcsetwinsize(&master, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 })?;
    rustix::fs::fcntl_setfl(&master, OFlags::NONBLOCK)?;
    Ok(((Receiver::from_owned_fd_unchecked(master.try_clone()?)?, Sender::from_owned_fd_unchecked(master)?), slave))
}

async fn relay(call: ApiCall, jail: Launched, (output, input): Master, socket: WebSocket) {
    let _alive = call.state.stopping.subscribe();
    let (remote, (mut screen, mut keys)) = (jail.remote.clone(), socket.split());
    let to_the_end = async {
        tokio::try_join!(supervise(&call, jail), relay_output(&call, output, &mut screen)).map(|(exit, ())| exit)
    };
    // A client that takes no output holds the supervisor up, even after the jail is killed.
    let stuck = async {
        call.deadline_passed().await;
        tokio::time::sleep(CLOSE_TIMEOUT).await;
    };
    let ended = tokio::select! {
        ended = to_the_end => ended.map(Some),
        closed = relay_input(input, &remote, &mut keys) => closed.map(|()| None),
        () = stuck => Err(Code::Timeout.because("the client does not take the output")),
    };
    let last = match ended {
        Ok(exit) => exit.map(|exit| json!({ "exit": exit })),
        Err(failure) => {
            call.record.fail(&failure);
            Some(json!({ "failure": failure }))
        }
    };
    drop(call);
    let close = async {
        if let Some(last) = last {
            screen.send(Message::text(last.to_string())).await?;
            screen.send(Message::Close(Some(CloseFrame { code: close_code::NORMAL, reason: "".into() }))).await?;
        }
        // Closing with keys unread would reset the connection, and could lose the last output.
        while keys.next().await.transpose()?.is_some() {}
        Ok::<(), axum::Error>(())
    };
    // A client that has gone needs no close frame.
    let _ = tokio::time::timeout(CLOSE_TIMEOUT, close).await;
}

/// Passes the output on until the terminal closes.
async fn relay_output(
    call: &ApiCall,
    mut output: Receiver,
    screen: &mut SplitSink<WebSocket, Message>,
) -> ApiResult<()> {
    let (mut buffer, mut sent) = (vec![0; 16 << 10], 0);
    loop {
        let message = match tokio::time::timeout(PING_INTERVAL, output.read(&mut buffer)).await {
            Ok(Ok(count @ 1..)) => {
                sent += count as u64;
                call.limit_output(sent)?;
                Message::binary(buffer[..count].to_vec())
            }
            Ok(_) => return Ok(()),
            Err(_) => Message::Ping(Default::default()),
        };
        screen.send(message).await.map_err(|_| Code::Conflict.because("the client has gone"))?;
    }
}

/// Passes keys and sizes on until the client closes.
async fn relay_input(mut input: Sender, remote: &Remote, keys: &mut SplitStream<WebSocket>) -> ApiResult<()> {
    while let Some(message) = keys.next().await {
        match message.map_err(unreadable)? {
            // It fails only if the command has ended, which the output is about to show.
            Message::Binary(bytes) => drop(input.write_all(&bytes).await),
            Message::Text(text) => {
                let Resize { rows, columns } = parse_json(text.as_bytes())?;
                remote.resize(rows.get(), columns.get());
            }
            Message::Close(_) => break,
            Message::Ping(_) | Message::Pong(_) => {}
        }
    }
    Ok(())
}

fn unreadable(error: axum::Error) -> Failure {
    let error = error.into_inner();
    match error.downcast_ref() {
        Some(tungstenite::Error::Capacity(_)) => Code::RequestTooLarge.because("a message is larger than `maxRequest`"),
        _ => Code::BadFraming.because(error),
    }
}
