//! As much of an HTTP server as an engine on the loopback needs: one request a connection.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread::Builder;

const MAX_REQUEST_LEN: u64 = 16 << 20;

#[derive(Default)]
pub(super) struct Request {
    pub head: String,
    pub body: String,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut fields = self.head.lines().filter_map(|line| line.split_once(':'));
        fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
    }
}

pub(super) enum Response {
    /// The media type and the text.
    Content(&'static str, String),
    /// One more line of the head, and the rest.
    With(String, Box<Response>),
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
    let (mut reader, mut request) = (BufReader::new(stream.take(MAX_REQUEST_LEN)), Request::default());
    while reader.read_line(&mut request.head)? > "\r\n".len() {}
    let length = request.header("content-length").and_then(|length| length.parse().ok());
    reader.take(length.unwrap_or(0)).read_to_string(&mut request.body)?;
    Ok(request)
}

impl Response {
    fn head_and_body(self) -> (String, String) {
        match self {
            Self::Content(kind, body) => (format!("200 OK\r\ncontent-type: {kind}"), body),
            Self::With(line, rest) => {
                let (head, body) = rest.head_and_body();
                (format!("{head}\r\n{line}"), body)
            }
            Self::Empty(status) => (status.to_owned(), String::new()),
        }
    }
}

fn write(mut stream: &TcpStream, response: Response) -> io::Result<()> {
    let (head, body) = response.head_and_body();
    let length = body.len();
    stream
        .write_all(format!("HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}").as_bytes())
}
