//! The command: where to look for it, and what it starts with.

use std::ffi::{CString, OsStr, OsString};
use std::path::{Path, PathBuf};

use super::{Job, c_string};
use crate::error::{Error, Result};
use crate::policy::Policy;
use crate::sys::exec::Strings;

#[derive(Debug)]
pub(crate) struct Program {
    /// The paths to try, as a shell would. Only the jail knows which of them it has.
    pub candidates: Vec<CString>,
    pub arguments: Strings,
    pub environment: Strings,
    pub directory: CString,
    /// The stack that it needs between the clone and the exec.
    pub stack_bytes: usize,
}

impl Program {
    /// `pid` is the one that it will have.
    pub(super) fn new(policy: &Policy, job: &Job, pid: usize) -> Result<Self> {
        let (command, mut variables) = (job.words, job.variables.clone());
        let name = command.first().ok_or_else(|| Error::new("there is no command to run"))?;
        for (_, value) in variables.iter_mut().filter(|(name, _)| *name == "LISTEN_PID" || *name == "WATCHDOG_PID") {
            *value = pid.to_string().into();
        }
        let search = variables.get(OsStr::new("PATH")).cloned().unwrap_or_default();
        Self::of(name, &search, command, variables.iter().map(|(name, value)| (&**name, &**value)), policy.directory())
    }

    /// `name` is looked for in the directories of `search`.
    pub fn of<'a>(
        name: &OsStr,
        search: &OsStr,
        command: &[OsString],
        variables: impl Iterator<Item = (&'a OsStr, &'a OsStr)>,
        directory: &Path,
    ) -> Result<Self> {
        let candidates: Vec<PathBuf> = match name.as_encoded_bytes() {
            [] => Vec::new(),
            bytes if bytes.contains(&b'/') => vec![name.into()],
            _ => std::env::split_paths(search)
                .map(|dir| if dir.as_os_str().is_empty() { Path::new(".").join(name) } else { dir.join(name) })
                .collect(),
        };
        let assignments = variables.map(|(name, value)| [name, value].join(OsStr::new("=")));
        Ok(Self {
            candidates: candidates.iter().map(c_string).collect::<Result<_>>()?,
            arguments: Strings::new(command.iter().map(c_string).collect::<Result<_>>()?),
            environment: Strings::new(assignments.map(c_string).collect::<Result<_>>()?),
            directory: c_string(directory)?,
            // A script with no `#!` line has its arguments copied there.
            stack_bytes: (64 << 10) + command.len() * size_of::<usize>(),
        })
    }
}
