//! Describes a command to run in a jail.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;

use super::audit::Listener;
use super::event::Event;
use super::jail::Jail;
use super::report::Report;
use crate::error::{Context, Result};
use crate::gateway::ResolvedAllowlist;
use crate::plan::Watching;
use crate::policy::Policy;

/// A command to run in a jail, in the manner of [`std::process::Command`].
///
/// ```no_run
/// let policy = jail::Policy::load(&jail::Request::default())?;
/// let report = jail::Command::new(&policy, "make").arg("test").run()?;
/// println!("{:?} after {} s", report.outcome, report.wall_seconds);
/// # Ok::<(), jail::Error>(())
/// ```
pub struct Command<'a> {
    pub(super) policy: &'a Policy,
    pub(super) words: Vec<OsString>,
    pub(super) name: Option<String>,
    /// `None` is the caller's own.
    pub(super) streams: [Option<OwnedFd>; 3],
    /// The descriptors from 3 up.
    pub(super) passed: Vec<OwnedFd>,
    pub(super) audit: Option<File>,
    pub(super) listener: Option<Listener>,
    /// In place of what the policy reaches.
    pub(super) reach: Option<ResolvedAllowlist>,
    pub(super) watching: Watching,
    pub(super) in_front: bool,
}

/// What a command wrote, and how it ended.
#[derive(Debug)]
pub struct Output {
    pub report: Report,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// The most that [`Command::output`] keeps of each stream.
const MAX_OUTPUT: u64 = 16 << 20;

impl<'a> Command<'a> {
    /// `program` is looked for in the jail, on its `PATH`.
    pub fn new(policy: &'a Policy, program: impl Into<OsString>) -> Self {
        Self {
            policy,
            words: vec![program.into()],
            name: None,
            streams: [None, None, None],
            passed: Vec::new(),
            audit: None,
            listener: None,
            reach: None,
            watching: Watching::Hosts,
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

    /// The name in `jail ps`. Only one running jail of a user can have it.
    #[must_use]
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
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

    /// Appends JSON lines to a file from [`Policy::open_audit_file`].
    #[must_use]
    pub fn audit(self, log: File) -> Self {
        Self { audit: Some(log), ..self }.watching(Watching::Refusals)
    }

    /// Calls `listener`, on any thread, for each refusal and notice.
    #[must_use]
    pub fn on_event(self, listener: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        Self { listener: Some(Box::new(listener)), ..self }
    }

    /// Sees at least this much of what is refused.
    #[must_use]
    pub fn watching(self, watching: Watching) -> Self {
        Self { watching: watching.max(self.watching), ..self }
    }

    /// Gives the command its next descriptor, from 3 up. `fd` must have a higher number than any of those.
    pub(crate) fn passing(mut self, fd: OwnedFd) -> Self {
        self.passed.push(fd);
        self
    }

    pub(crate) fn reaching(self, reach: ResolvedAllowlist) -> Self {
        Self { reach: Some(reach), ..self }
    }

    /// Makes this process stand for the command: it passes its signals on, and stops when the
    /// command does. The signals stay blocked on this thread, so this is for a program's main
    /// thread and its last job.
    #[must_use]
    pub fn in_front(self) -> Self {
        Self { in_front: true, ..self }
    }

    /// Builds the jail and starts the command. After an error, the command has not run.
    ///
    /// The jail ends with this thread, and its streams flow only during [`Jail::wait`]. A change to a
    /// repository waits for that too.
    pub fn spawn(self) -> Result<Jail> {
        super::start::start(self)
    }

    /// Runs the command to its end.
    pub fn run(self) -> Result<Report> {
        self.spawn()?.wait()
    }

    /// Runs the command to its end, and keeps the first 16 MiB of each stream. Unless it was given
    /// one, it has no input.
    pub fn output(mut self) -> Result<Output> {
        if self.streams[0].is_none() {
            self = self.stdin(File::open("/dev/null").cannot("open /dev/null")?);
        }
        let doing = "collect the output";
        let ((stdout, for_stdout), (stderr, for_stderr)) = (io::pipe().cannot(doing)?, io::pipe().cannot(doing)?);
        let collect = |mut pipe: io::PipeReader| {
            std::thread::Builder::new().spawn(move || {
                let mut bytes = Vec::new();
                pipe.by_ref().take(MAX_OUTPUT).read_to_end(&mut bytes)?;
                io::copy(&mut pipe, &mut io::sink()).map(|_| bytes)
            })
        };
        let readers = [collect(stdout).cannot(doing)?, collect(stderr).cannot(doing)?];
        let report = self.stdout(for_stdout).stderr(for_stderr).run()?;
        let [stdout, stderr] =
            readers.map(|reader| reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        Ok(Output { report, stdout: stdout.cannot(doing)?, stderr: stderr.cannot(doing)? })
    }
}
