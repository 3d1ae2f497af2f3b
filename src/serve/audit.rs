//! The server's audit log: one JSON object a line, each written whole.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use rustix::fs::{Mode, OFlags};
use serde_json::Value;

use super::failure::{ApiResult, Code};
use crate::error::{Context, Result};

pub(super) struct CallLog {
    log: File,
    failing: AtomicBool,
}

impl CallLog {
    /// With no path, the log is standard output.
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let log = match path {
            Some(path) => {
                // An earlier jail may have planted a link, if the log lies in a workspace.
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND | OFlags::CLOEXEC | OFlags::NOFOLLOW;
                rustix::fs::open(path, flags, Mode::from_raw_mode(0o600))
                    .cannot(format_args!("open the audit log {}", path.display()))
                    .map_err(|error| {
                        error.with_fix("name a file that is no link, or drop `audit` for standard output")
                    })?
            }
            None => std::io::stdout().as_fd().try_clone_to_owned().cannot("write to standard output")?,
        };
        Ok(Self { log: log.into(), failing: AtomicBool::new(false) })
    }

    pub fn record(&self, event: &str, mut line: Value) -> ApiResult<()> {
        line["time"] = humantime::format_rfc3339_millis(SystemTime::now()).to_string().into();
        line["event"] = event.into();
        // JSON leaves these as they are, and some readers end a line at them.
        let line = format!("{line}\n").replace('\u{85}', r"\u0085").replace('\u{2028}', r"\u2028");
        let written = (&self.log).write_all(line.replace('\u{2029}', r"\u2029").as_bytes());
        self.failing.store(written.is_err(), Ordering::Relaxed);
        self.check()
    }

    /// Fails if the last line could not be written. Nothing is done that cannot be audited.
    pub fn check(&self) -> ApiResult<()> {
        match self.failing.load(Ordering::Relaxed) {
            true => Err(Code::Unavailable.because("the server cannot write its audit log")),
            false => Ok(()),
        }
    }
}
