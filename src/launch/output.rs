//! Runs a command to its end, and keeps what it writes.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;

use super::report::Report;
use crate::error::{Context, Result};

/// The most that is kept of each stream.
const MAX_OUTPUT: u64 = 16 << 20;

/// What a command wrote, and how it ended.
#[derive(Debug)]
pub struct Output {
    pub report: Report,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// `run` gets the three streams.
pub(super) fn capture(
    input: Option<OwnedFd>,
    run: impl FnOnce([Option<OwnedFd>; 3]) -> Result<Report>,
) -> Result<Output> {
    let doing = "collect the output";
    let input = input.map_or_else(null_device, Ok)?;
    let ((stdout, for_stdout), (stderr, for_stderr)) = (io::pipe().cannot(doing)?, io::pipe().cannot(doing)?);
    let collect = |mut pipe: io::PipeReader| {
        std::thread::Builder::new().spawn(move || {
            let mut bytes = Vec::new();
            pipe.by_ref().take(MAX_OUTPUT).read_to_end(&mut bytes)?;
            io::copy(&mut pipe, &mut io::sink()).map(|_| bytes)
        })
    };
    let readers = [collect(stdout).cannot(doing)?, collect(stderr).cannot(doing)?];
    let report = run([input, for_stdout.into(), for_stderr.into()].map(Some))?;
    let [stdout, stderr] = readers.map(|reader| reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
    Ok(Output { report, stdout: stdout.cannot(doing)?, stderr: stderr.cannot(doing)? })
}

pub(super) fn null_device() -> Result<OwnedFd> {
    File::options().read(true).write(true).open("/dev/null").map(OwnedFd::from).cannot("open /dev/null")
}

pub(super) fn null_streams() -> Result<[Option<OwnedFd>; 3]> {
    Ok([Some(null_device()?), Some(null_device()?), Some(null_device()?)])
}
