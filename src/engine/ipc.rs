//! Carries calls from the engine's jail to the supervisor.
//!
//! An engine closes the descriptors that it inherits, and may make no Unix socket. So a caller makes
//! two FIFOs, and writes the name of their directory to the request FIFO. The broker, which holds the
//! one inherited socket, opens the two and passes them to the supervisor. No command sees any of this.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread::Builder;

use rustix::fs::{CWD, Mode};
use rustix::net::SendFlags;

use super::hook::Hook;
use super::http::HttpServer;
use super::mcp;
use super::wiring::inside;
use crate::launch::approvals::{ApprovalsMessage, Question, QuestionResult};
use crate::sys::descriptors;
use crate::sys::signal::Blocked;
use crate::util::mailbox::MailboxSender;
use crate::{Context, Result, office};

pub(super) const REQUEST_FIFO: &str = inside!("/broker");
pub(super) const CALLS: &str = inside!("/calls");
const MAX_QUESTION_LEN: u64 = 1 << 20;

/// What a caller wants. It is the first letter of its directory's name.
#[derive(Clone, Copy)]
pub(super) enum Service {
    Hook = b'h' as isize,
    Mcp = b'm' as isize,
    Ask = b'a' as isize,
}

/// In the supervisor: serves calls until every copy of the returned descriptor is closed.
pub(super) fn open(hook: Arc<Hook>, questions: MailboxSender<ApprovalsMessage>) -> Result<OwnedFd> {
    let doing = "open the socket to the engine's jail";
    let (ours, theirs) = descriptors::message_pair().cannot(doing)?;
    let serve = move || {
        // A caller that gets no answer fails by itself, so no error is reported here.
        let mut service = [0];
        let Ok((_, [Some(listener), ..])) = descriptors::receive(&ours, &mut service) else { return };
        let _mcp_server = HttpServer::spawn(listener.into(), mcp::router(hook.policy.clone()));
        while let Ok((1, [Some(input), Some(output), ..])) = descriptors::receive(&ours, &mut service) {
            let (hook, questions) = (hook.clone(), questions.clone());
            let _ = Builder::new().spawn(move || {
                if service[0] == Service::Mcp as u8 {
                    let _ = office::serve_mcp(hook.policy.clone(), input, output);
                } else if service[0] == Service::Ask as u8 {
                    let _ = serve_question(&questions, input.into(), output.into());
                } else {
                    let _ = File::from(output).write_all(hook.answer_or_deny(File::from(input)).as_bytes());
                }
            });
        }
    };
    // Threads inherit this, and so leave the signals to the one that supervises.
    let _blocked = Blocked::all().cannot(doing)?;
    Builder::new().spawn(serve).cannot(doing)?;
    rustix::io::fcntl_dupfd_cloexec(theirs, 4).cannot(doing)
}

fn serve_question(questions: &MailboxSender<ApprovalsMessage>, input: File, mut output: File) -> io::Result<()> {
    let question = serde_json::from_reader(BufReader::new(input.take(MAX_QUESTION_LEN)))?;
    let (sender, result) = mpsc::channel();
    questions.send(ApprovalsMessage::FromInnerJail(question, sender));
    output.write_all(&serde_json::to_vec(&result.recv().unwrap_or(QuestionResult::Refused))?)
}

/// In the engine's jail: has the supervisor ask for what a command wants.
pub(super) fn forward_question(question: &Question) -> QuestionResult {
    let ask = || -> io::Result<QuestionResult> {
        let (mut input, output) = connect(Service::Ask)?;
        input.write_all(&serde_json::to_vec(question)?)?;
        drop(input);
        Ok(serde_json::from_reader(BufReader::new(output))?)
    };
    ask().unwrap_or(QuestionResult::Refused)
}

/// In the engine's jail, with the socket to the supervisor as standard input. Its first message is
/// the listener for MCP over HTTP, which can only be bound in this network namespace.
pub(super) fn run_broker() -> io::Result<()> {
    let listener = TcpListener::bind(mcp::ADDRESS)?;
    descriptors::send(io::stdin(), &[Service::Mcp as u8], &[listener.as_fd()], SendFlags::empty())?;
    drop(listener);
    // Open for writing too, so that there is no end of file between callers.
    for name in BufReader::new(File::options().read(true).write(true).open(REQUEST_FIFO)?).lines() {
        let name = name?;
        Builder::new().spawn(move || -> io::Result<()> {
            let dir = Path::new(CALLS).join(&name);
            let (input, output) = (File::open(dir.join("in"))?, File::options().write(true).open(dir.join("out"))?);
            let service = name.as_bytes().get(..1).unwrap_or_default();
            Ok(descriptors::send(io::stdin(), service, &[input.as_fd(), output.as_fd()], SendFlags::empty())?)
        })?;
    }
    Ok(())
}

/// In the engine's jail: connects the standard streams to `service`. Returns whether that said anything.
pub(super) fn call(service: Service) -> io::Result<bool> {
    let (input, output) = connect(service)?;
    Builder::new().spawn(move || copy_unbuffered(io::stdin(), input))?;
    copy_unbuffered(output, io::stdout())
}

/// Returns the input and the output of `service`.
fn connect(service: Service) -> io::Result<(File, File)> {
    let dir = tempfile::Builder::new().prefix(&char::from(service as u8).to_string()).tempdir_in(CALLS)?;
    let [input, output] = ["in", "out"].map(|name| dir.path().join(name));
    for fifo in [&input, &output] {
        rustix::fs::mkfifoat(CWD, fifo, Mode::RUSR | Mode::WUSR)?;
    }
    let name = dir.path().file_name().unwrap_or_default().to_string_lossy();
    File::options().write(true).open(REQUEST_FIFO)?.write_all(format!("{name}\n").as_bytes())?;
    Ok((File::options().write(true).open(input)?, File::open(output)?))
}

/// Returns whether there was anything to copy.
fn copy_unbuffered(mut from: impl Read, mut to: impl Write) -> io::Result<bool> {
    let (mut buffer, mut any) = (vec![0; 64 << 10], false);
    while let length @ 1.. = from.read(&mut buffer)? {
        to.write_all(&buffer[..length])?;
        to.flush()?;
        any = true;
    }
    Ok(any)
}
