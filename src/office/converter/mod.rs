//! Runs LibreOffice on one document, in a jail of its own.
//!
//! The document goes in on standard input and the results come back on standard output. Between
//! the two they lie in the jail's private `/tmp`, as does a new user profile. So the jail can write
//! nothing of the host's, its memory limit covers its files, and it leaves nothing however it ends.

mod confinement;
mod files;
mod installation;

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::time::{Duration, Instant};

pub(super) use files::OutputFiles;
pub use installation::examine;

use super::Cancel;
use super::error::{Code, Result, corrupt, password_protected, too_large};
use super::input::InputFile;
use crate::policy::{Rules, Size, Span};
use crate::{Command, Context, Outcome, Policy, Report};
use installation::Installation;

/// For a whole conversion, unless the policy has a time limit.
const TIME_LIMIT: Span = Span(Duration::from_secs(120));
/// Results are held in memory, outside the converter's limit.
const MAX_OUTPUT_SIZE: Size = Size(1 << 30);

const SCRIPT: &str = include_str!("convert.sh");
const SETTINGS: &str = include_str!("settings.xcu");
const FONTS: &str = include_str!("fonts.conf");

/// What one run is to make.
pub(super) struct ExportOptions<'a> {
    /// What the document is called, should a field of it show that.
    pub name: &'a str,
    /// As `soffice --convert-to` takes it.
    pub filter: &'a str,
    /// The result is a PDF, and a PNG of each page is wanted instead.
    pub as_pictures: bool,
}

impl<'a> ExportOptions<'a> {
    pub fn to(filter: &'a str) -> Self {
        Self { name: "document", filter, as_pictures: false }
    }
}

/// Serves one conversion, whose runs share its time limit.
pub(super) struct Converter<'a> {
    installation: Installation,
    policy: Policy,
    pub cancel: &'a Cancel,
    started: Instant,
    time_limit: Span,
    max_output: Size,
}

impl<'a> Converter<'a> {
    /// `policy` and its `rules` are the caller's.
    pub fn new(policy: &Policy, rules: &Rules, cancel: &'a Cancel) -> Result<Self> {
        let unavailable = |error| Code::Unavailable.of(error);
        let installation = Installation::find().map_err(unavailable)?;
        Ok(Self {
            policy: confinement::policy(policy, rules, &installation.root).map_err(unavailable)?,
            installation,
            cancel,
            started: Instant::now(),
            time_limit: policy.limits().timeout.unwrap_or(TIME_LIMIT),
            max_output: policy.limits().disk.map_or(MAX_OUTPUT_SIZE, |disk| disk.min(MAX_OUTPUT_SIZE)),
        })
    }

    /// Returns at least one file.
    pub fn run(&self, document: &InputFile, export: &ExportOptions) -> Result<OutputFiles> {
        let unavailable = |error| Code::Unavailable.of(error);
        self.installation.require(document.family).map_err(unavailable)?;
        if export.as_pictures {
            installation::require_poppler().map_err(unavailable)?;
        }
        let time_left = Span(self.time_limit.0.saturating_sub(self.started.elapsed()));
        let policy = confinement::with_timeout(&self.policy, time_left);
        let name = plain_name(export.name);
        let (report, stream) = self.exchange(self.command(&policy, document, export, &name), &document.bytes)?;
        self.check_outcome(&report, &policy)?;
        self.check_size(stream.len())?;

        let extension = export.filter.split(':').next().unwrap_or_default();
        let files = OutputFiles::parse(&stream, format!("{name}.{extension}"));
        let log = files.as_ref().map_or("", |files| &files.log);
        if log.contains("source file could not be loaded") {
            let locked = document.properties.maybe_encrypted;
            return Err(if locked { password_protected() } else { corrupt("LibreOffice cannot read it") });
        }
        let error_line = log.lines().find(|line| line.starts_with("Error"));
        let failed = report.exit_status() != 0 || error_line.is_some();
        let message: String = error_line.or(log.lines().last()).unwrap_or("no message").chars().take(300).collect();
        files.filter(|files| !failed && !files.by_name.is_empty()).ok_or_else(|| {
            Code::Failed.because(format_args!("the converter failed with status {}: {message}", report.exit_status()))
        })
    }

    fn command<'p>(&self, policy: &'p Policy, document: &InputFile, export: &ExportOptions, name: &str) -> Command<'p> {
        // 0 is always, 1 never. A stored result may come of a link that cannot be followed here.
        let recalculation = if document.properties.uncalculated { "0" } else { "1" };
        let settings = SETTINGS.replace("@BUILD@", &self.installation.build).replace("@RECALCULATION@", recalculation);
        let variables = [
            ("PROGRAM", &*self.installation.program().to_string_lossy()),
            ("BUILD", &self.installation.build),
            ("SETTINGS", &settings),
            ("FONTS", FONTS),
            ("INPUT", &format!("{name}.{}", document.extension)),
            ("IMPORT", document.filter.unwrap_or_default()),
            ("EXPORT", export.filter),
            ("PICTURES", if export.as_pictures { "yes" } else { "" }),
        ]
        .map(|(name, value)| format!("{name}={value}"));
        let zone = policy.environment().into_iter().find(|(name, _)| name == "TZ");
        let zone = zone.map(|(_, zone)| format!("TZ={}", zone.display()));
        Command::new(policy, "/usr/bin/env").arg("-i").args(variables).args(zone).args(["/bin/sh", "-c", SCRIPT])
    }

    /// Runs `command` on `input`. Of its output it keeps at most one byte more than is allowed.
    fn exchange(&self, command: Command, input: &[u8]) -> Result<(Report, Vec<u8>)> {
        let streams = || {
            let mut stdin = File::from(rustix::fs::memfd_create("document", rustix::fs::MemfdFlags::CLOEXEC)?);
            stdin.write_all(input)?;
            stdin.rewind()?;
            io::Result::Ok((stdin, io::pipe()?, File::options().write(true).open("/dev/null")?))
        };
        let failed = |error| Code::Failed.of(error);
        let (stdin, (results, stdout), stderr) = streams().cannot("hand the document over").map_err(failed)?;
        let max = self.max_output.0 + 1;
        let collector = std::thread::Builder::new().spawn(move || {
            let mut stream = Vec::new();
            results.take(max).read_to_end(&mut stream).map(|_| stream)
        });
        let collector = collector.cannot("collect the result").map_err(failed)?;
        let jail = command.stdin(stdin).stdout(stdout).stderr(stderr).spawn();
        let report = self.cancel.wait(jail.map_err(|error| Code::Unavailable.of(error))?)?;
        let stream = collector.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        Ok((report, stream.cannot("collect the result").map_err(failed)?))
    }

    fn check_outcome(&self, report: &Report, policy: &Policy) -> Result<()> {
        let (code, cause, flag) = match report.outcome {
            Outcome::Timeout => (Code::TimedOut, format!("timed out after {}", self.time_limit), "--timeout"),
            Outcome::Memory => {
                (Code::OutOfMemory, format!("needs more than {} of memory", policy.limits().memory.value), "--memory")
            }
            _ => return Ok(()),
        };
        Err(code.because(format_args!("the conversion {cause}")).with_fix(format_args!("split it, or raise {flag}")))
    }

    /// Fails if an output may not have that many bytes.
    pub fn check_size(&self, bytes: usize) -> Result<()> {
        if bytes as u64 <= self.max_output.0 {
            return Ok(());
        }
        Err(too_large(format_args!("the output is over {}", self.max_output)))
    }
}

/// `name`, short and with nothing that a shell's glob or a URL would take amiss.
fn plain_name(name: &str) -> String {
    let plain = |c: char| if c.is_alphanumeric() || " -.()".contains(c) { c } else { '_' };
    let name: String = name.trim_start_matches(['.', '-', ' ']).chars().take(50).map(plain).collect();
    if name.is_empty() { "document".into() } else { name }
}
