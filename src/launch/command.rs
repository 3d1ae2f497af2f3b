//! Describes a command to run in a jail.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::OwnedFd;

use super::access_request::{AccessRequest, Answer, Approver};
use super::approvals::{ApprovalsMessage, Forwarder};
use super::jail::Jail;
use super::output::{Output, capture};
use super::report::Report;
use super::start::{StartOptions, start};
use crate::error::Result;
use crate::indexes::ResolvedAllowlist;
use crate::policy::Policy;
use crate::sandbox::Event;
use crate::sandbox::spec::Watching;
use crate::util::mailbox::Mailbox;

/// A command to run in a jail, in the manner of [`std::process::Command`].
///
/// ```no_run
/// let policy = jail::Policy::load(&jail::Request::default())?;
/// let report = jail::Command::new(&policy, "make").arg("test").run()?;
/// println!("{:?} after {} s", report.outcome, report.wall_seconds);
/// # Ok::<(), jail::Error>(())
/// ```
pub struct Command<'a> {
    policy: &'a Policy,
    words: Vec<OsString>,
    options: StartOptions,
}

impl<'a> Command<'a> {
    /// `program` is looked for in the jail, on its `PATH`.
    pub fn new(policy: &'a Policy, program: impl Into<OsString>) -> Self {
        Self { policy, words: vec![program.into()], options: StartOptions::default() }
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

    /// The name in `jail ps`. Only one running jail of a user can have it.
    #[must_use]
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.options.name = Some(name.into());
        self
    }

    #[must_use]
    pub fn stdin(mut self, stream: impl Into<OwnedFd>) -> Self {
        self.options.streams[0] = Some(stream.into());
        self
    }

    #[must_use]
    pub fn stdout(mut self, stream: impl Into<OwnedFd>) -> Self {
        self.options.streams[1] = Some(stream.into());
        self
    }

    #[must_use]
    pub fn stderr(mut self, stream: impl Into<OwnedFd>) -> Self {
        self.options.streams[2] = Some(stream.into());
        self
    }

    /// Appends JSON lines to a file from [`Policy::open_audit_file`].
    #[must_use]
    pub fn audit(mut self, log: File) -> Self {
        self.options.audit = Some(log);
        self.watching(Watching::Refusals)
    }

    /// Calls `listener`, on any thread, for each refusal and notice.
    #[must_use]
    pub fn on_event(mut self, listener: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        self.options.listener = Some(Box::new(listener));
        self
    }

    /// Has `answer` decide each request of a policy that asks, as an [`Approver`].
    #[must_use]
    pub fn on_request(mut self, answer: impl Fn(&AccessRequest) -> Answer + Send + Sync + 'static) -> Self {
        self.options.approver = Some(Approver::new(answer));
        self
    }

    /// Has the supervisor of the enclosing jail ask in its place.
    pub(crate) fn forwarding_questions(mut self, forwarder: Forwarder) -> Self {
        self.options.forwarder = Some(forwarder);
        self
    }

    /// Asks the questions that its inner jails send to `mailbox`.
    pub(crate) fn taking_questions(mut self, mailbox: Mailbox<ApprovalsMessage>) -> Self {
        self.options.mailbox = Some(mailbox);
        self
    }

    /// Sees at least this much of what is refused.
    #[must_use]
    pub fn watching(mut self, watching: Watching) -> Self {
        self.options.watching = watching.max(self.options.watching);
        self
    }

    /// Gives the command its next descriptor, from 3 up. `fd` must have a higher number than any of those.
    pub(crate) fn passing(mut self, fd: OwnedFd) -> Self {
        self.options.passed.push(fd);
        self
    }

    pub(crate) fn allowing(mut self, allowlist: ResolvedAllowlist) -> Self {
        self.options.allowlist = Some(allowlist);
        self
    }

    /// Makes this process stand for the command: it passes its signals on, and stops when the
    /// command does. The signals stay blocked on this thread, so this is for a program's main
    /// thread and its last job.
    #[must_use]
    pub fn in_front(mut self) -> Self {
        self.options.in_front = true;
        self
    }

    /// Builds the jail and starts the command. After an error, the command has not run.
    ///
    /// The jail ends with this thread, and its streams flow only during [`Jail::wait`]. A change to a
    /// repository waits for that too.
    pub fn spawn(self) -> Result<Jail> {
        start(self.policy, StartOptions { words: Some(self.words), ..self.options })
    }

    /// Runs the command to its end.
    pub fn run(self) -> Result<Report> {
        self.spawn()?.wait()
    }

    /// Runs the command to its end, and keeps the first 16 MiB of each stream. Unless it was given
    /// one, it has no input.
    pub fn output(mut self) -> Result<Output> {
        capture(self.options.streams[0].take(), |streams| {
            self.options.streams = streams;
            self.run()
        })
    }
}
