//! A command in a jail that stays, from its client's side.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::fs::Mode;

use super::audit::EventListener;
use super::output::{Output, capture, null_streams};
use super::registry::{ClientRequest, ExecRequest, Greeting, Reply, SupervisorConnection};
use super::report::{Outcome, Report};
use crate::error::{Context, Error, Result};
use crate::policy::is_valid_variable;
use crate::sandbox::Event;
use crate::sandbox::protocol::SignalTarget;
use crate::sandbox::spec::CommandSpec;
use crate::sandbox::stdio::{Attachment, CommandControl, StdioToken, StreamRules, Streams, catch_signals_if};
use crate::sys::signal::is_ignored;
use crate::util::poller::Poller;
use crate::util::seqpacket::SeqPacket;

/// A command to run in a jail that stays. [`Sandbox::exec`](crate::Sandbox::exec) and [`Exec::by_name`] make one.
///
/// If this process dies while the command runs, the command's processes are killed.
pub struct Exec<'a> {
    name: &'a str,
    /// To the jail of a `Sandbox`.
    owner: Option<&'a SeqPacket>,
    words: Vec<OsString>,
    variables: Vec<(OsString, OsString)>,
    directory: Option<OsString>,
    timeout: Option<Duration>,
    /// `None` is the caller's own.
    streams: [Option<OwnedFd>; 3],
    listener: Option<EventListener>,
    in_front: bool,
}

enum ExecToken {
    Stdio(StdioToken),
    Supervisor,
}

impl From<StdioToken> for ExecToken {
    fn from(token: StdioToken) -> Self {
        Self::Stdio(token)
    }
}

impl<'a> Exec<'a> {
    /// In the jail called `name`. `program` is looked for there, on its `PATH`.
    pub fn by_name(name: &'a str, program: impl Into<OsString>) -> Self {
        Self::new(name, None, program.into())
    }

    pub(super) fn new(name: &'a str, owner: Option<&'a SeqPacket>, program: OsString) -> Self {
        let (words, streams) = (vec![program], [None, None, None]);
        Self {
            name,
            owner,
            words,
            variables: Vec::new(),
            directory: None,
            timeout: None,
            streams,
            listener: None,
            in_front: false,
        }
    }

    #[must_use]
    pub fn arg(self, argument: impl Into<OsString>) -> Self {
        self.args([argument])
    }

    #[must_use]
    pub fn args(mut self, arguments: impl IntoIterator<Item: Into<OsString>>) -> Self {
        self.words.extend(arguments.into_iter().map(Into::into));
        self
    }

    /// Sets a variable, on top of the jail's.
    #[must_use]
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// A relative one starts at the default: our own directory if that lies in the workspace, else the jail's first.
    #[must_use]
    pub fn current_dir(self, dir: impl Into<PathBuf>) -> Self {
        Self { directory: Some(dir.into().into()), ..self }
    }

    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    #[must_use]
    pub fn stdin(mut self, stream: impl Into<OwnedFd>) -> Self {
        self.streams[0] = Some(stream.into());
        self
    }

    #[must_use]
    pub fn stdout(mut self, stream: impl Into<OwnedFd>) -> Self {
        self.streams[1] = Some(stream.into());
        self
    }

    #[must_use]
    pub fn stderr(mut self, stream: impl Into<OwnedFd>) -> Self {
        self.streams[2] = Some(stream.into());
        self
    }

    /// Calls `listener` for each refusal and each notice of the jail, while the command runs.
    #[must_use]
    pub fn on_event(self, listener: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        Self { listener: Some(Box::new(listener)), ..self }
    }

    /// As [`Command::in_front`](crate::Command::in_front). The command also gets our umask, and ignores
    /// the signals that we ignore.
    #[must_use]
    pub fn in_front(self) -> Self {
        Self { in_front: true, ..self }
    }

    /// Runs the command to its end. What it leaves in the background stays, and its output is discarded.
    pub fn run(mut self) -> Result<Report> {
        let (mut connection, streams) = self.request(false)?;
        let (terminal, mut report) = self.wait_until_started(&connection)?;
        let signals = catch_signals_if(self.in_front)?;
        let mut attachment = streams.connect(terminal, signals)?;
        while report.is_none() {
            report = self.serve(&mut connection, &mut attachment)?;
        }
        let mut report = report.ok_or_else(|| connection.has_ended())?;
        attachment.flush(report.outcome == Outcome::Timeout).cannot("pass the last output on")?;
        let _ = connection.socket.send(&ClientRequest::Leave, attachment.open_outputs());
        if attachment.has_overflowed() {
            report.outcome = Outcome::Disk;
            self.tell(&Event::Notice("the output has reached the disk limit; raise it with --disk".into()));
        }
        attachment.finish().map(|()| report)
    }

    /// As [`Command::output`](crate::Command::output).
    pub fn output(mut self) -> Result<Output> {
        capture(self.streams[0].take(), |streams| Self { streams, ..self }.run())
    }

    /// Starts the command with `/dev/null` as its streams, and leaves it running.
    pub fn detach(mut self) -> Result<()> {
        self.streams = null_streams()?;
        let (connection, _) = self.request(true)?;
        self.wait_until_started(&connection).map(drop)
    }

    fn request(&mut self, is_detached: bool) -> Result<(SupervisorConnection, Streams)> {
        let connection = match self.owner {
            Some(owner) => SupervisorConnection::through(owner, self.name)?,
            None => SupervisorConnection::find(self.name)?,
        };
        let mut command = CommandSpec::new(std::mem::take(&mut self.words), Vec::from_iter(self.directory.take()))?;
        for (name, value) in &self.variables {
            if !is_valid_variable(name, value) {
                return Err(Error::new("a variable is not valid")
                    .with_fix("a name is not empty and has no `=`; nothing may hold a NUL"));
            }
        }
        command.variables = std::mem::take(&mut self.variables);
        if self.in_front {
            // The Rust runtime ignores SIGPIPE for itself.
            let inherited = (1..=libc::SIGRTMAX()).filter(|number| ![libc::SIGPIPE, libc::SIGCHLD].contains(number));
            command.ignored_signals = inherited.filter(|number| is_ignored(*number)).collect();
            let umask = rustix::process::umask(Mode::RWXG | Mode::RWXO);
            rustix::process::umask(umask);
            command.umask = Some(umask.bits());
        }
        let callers_directory = std::env::current_dir().ok().map(OsString::from);
        let Greeting { user, disk_limit } = connection.greeting()?;
        let streams =
            Streams::arrange(std::mem::take(&mut self.streams), &StreamRules { user, disk_limit, files: None })?;
        let request = ExecRequest {
            command,
            callers_directory,
            terminal: streams.terminal(),
            timeout: self.timeout,
            is_detached,
        };
        connection.request(&ClientRequest::Exec(Box::new(request)), streams.inside())?;
        Ok((connection, streams))
    }

    /// Returns the sides of the command's terminal, or its report if it has ended already.
    fn wait_until_started(&self, connection: &SupervisorConnection) -> Result<(Vec<OwnedFd>, Option<Report>)> {
        loop {
            match connection.socket.receive_all().ok_or_else(|| connection.has_ended())? {
                (Reply::Started, terminal) => return Ok((terminal, None)),
                (Reply::Ended(report), _) => return Ok((Vec::new(), Some(*report))),
                (Reply::Failed(error), _) => return Err(error),
                (Reply::Event(event), _) => self.tell(&event),
                _ => {}
            }
        }
    }

    /// One round. Returns the report once the command has ended.
    fn serve(&self, connection: &mut SupervisorConnection, attachment: &mut Attachment) -> Result<Option<Report>> {
        let doing = "serve the command";
        let mut poller = Poller::new();
        poller.wake_within(attachment.tick());
        attachment.watch(&mut poller);
        poller.add(ExecToken::Supervisor, &connection.socket, PollFlags::IN);
        for (token, events) in poller.wait().cannot(doing)? {
            let had_overflowed = attachment.has_overflowed();
            match token {
                ExecToken::Stdio(token) => attachment.handle(token, events, connection).cannot(doing)?,
                ExecToken::Supervisor => match connection.socket.receive().ok_or_else(|| connection.has_ended())?.0 {
                    Reply::Ended(report) => return Ok(Some(*report)),
                    Reply::Failed(error) => return Err(error),
                    Reply::Event(event) => self.tell(&event),
                    Reply::Stopped => attachment.follow_stop(connection).cannot(doing)?,
                    _ => {}
                },
            }
            if attachment.has_overflowed() && !had_overflowed {
                connection.signal(libc::SIGKILL, SignalTarget::Everyone);
            }
        }
        Ok(None)
    }

    fn tell(&self, event: &Event) {
        if let Some(listener) = &self.listener {
            listener(event);
        }
    }
}

impl CommandControl for SupervisorConnection {
    fn signal(&self, signal: i32, target: SignalTarget) {
        // It fails only if the supervisor has gone, which the loop is about to see.
        let _ = self.socket.try_send(&ClientRequest::Signal(signal, target), &[]);
    }
}
