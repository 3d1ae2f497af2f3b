//! As much of an HTTP server as an engine on the loopback needs: one request a connection.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread::Builder;

const LONGEST_REQUEST: u64 = 16 << 20;

pub(super) struct Request {
    pub head: String,
    pub body: String,
}

pub(super) enum Response {
    /// The media type and the text.
    Content(&'static str, String),
    /// A status, in number and words.
    Empty(&'static str),
}

/// Answers on threads of its own, until `listener` is shut down.
pub(super) fn serve(
    listener: TcpListener,
    answer: impl Fn(Request) -> io::Result<Response> + Clone + Send + 'static,
) -> io::Result<()> {
    let accept = move || {
        for stream in listener.incoming().map_while(Result::ok) {
            let answer = answer.clone();
            // A client that gets no answer fails by itself.
            let _ = Builder::new().spawn(move || write(&stream, answer(read(&stream)?)?));
        }
    };
    Builder::new().spawn(accept).map(drop)
}

fn read(stream: &TcpStream) -> io::Result<Request> {
    let (mut reader, mut head, mut body) = (BufReader::new(stream.take(LONGEST_REQUEST)), String::new(), String::new());
    while reader.read_line(&mut head)? > "\r\n".len() {}
    let length = head.to_lowercase().lines().find_map(|line| line.strip_prefix("content-length:")?.trim().parse().ok());
    reader.take(length.unwrap_or(0)).read_to_string(&mut body)?;
    Ok(Request { head, body })
}

fn write(mut stream: &TcpStream, response: Response) -> io::Result<()> {
    let (head, body) = match response {
        Response::Content(kind, body) => (format!("200 OK\r\ncontent-type: {kind}"), body),
        Response::Empty(status) => (status.to_owned(), String::new()),
    };
    let length = body.len();
    stream
        .write_all(format!("HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}").as_bytes())
}
