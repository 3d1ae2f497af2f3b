//! The jail's init and its commands.

use std::ffi::{CStr, CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::sys::seccomp::Instruction;

/// Where a service's notifications go, in the jail.
pub(crate) const NOTIFY_PATH: &CStr = c"/run/jail-notify";

/// How long the jail's first process stays as its init.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum InitMode {
    /// It becomes the command.
    None,
    /// Then it kills every other process.
    UntilCommandEnds,
    /// It may outlive the supervisor.
    UntilLastProcessEnds,
    /// It starts commands on request.
    UntilStopped,
}

#[derive(Debug, Default)]
pub(crate) struct ProcessOptions {
    pub hostname: Option<OsString>,
    pub new_session: bool,
    pub dies_with_parent: bool,
    /// The command gets every descriptor that the caller has left open.
    pub inherits_descriptors: bool,
    /// The caller is told the first pid, and may open its namespaces from then on.
    pub reveals_pid: bool,
    pub disables_userns: bool,
    pub asserts_no_userns: bool,
    /// There is a socket at [`NOTIFY_PATH`].
    pub notifies: bool,
    /// The supervisor can add mounts and addresses while the jail runs.
    pub takes_grants: bool,
    /// The init is a copy of the caller, whose variables may hold a secret.
    pub erases_environment: bool,
    /// The files on which the init holds a read lock.
    pub locks: Vec<CString>,
    /// The caller's own seccomp filters, for the command alone.
    pub filters: Vec<Vec<Instruction>>,
}

/// The capabilities that a command keeps. They count only in its own user namespace.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Capabilities {
    /// Bit N stands for capability N.
    pub kept: u64,
    /// They outlast an exec under any uid, and not only under 0.
    pub are_ambient: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct CommandSpec {
    /// It is looked for on `PATH`.
    pub program: OsString,
    /// The first is the name that the program sees.
    pub arguments: Vec<OsString>,
    /// On top of the jail's environment.
    pub variables: Vec<(OsString, OsString)>,
    /// It starts in the first of these that it can enter.
    pub directories: Vec<OsString>,
    pub sets_pwd: bool,
    /// What it would inherit from a caller that is not the init's parent.
    pub ignored_signals: Vec<i32>,
    pub umask: Option<u32>,
}

impl CommandSpec {
    /// The first directory that it tries to start in.
    pub fn directory(&self) -> &Path {
        self.directories.first().map_or(Path::new("/"), Path::new)
    }

    pub fn new(words: Vec<OsString>, directories: Vec<OsString>) -> crate::error::Result<Self> {
        let program = words.first().ok_or_else(|| Error::new("there is no command to run"))?.clone();
        for word in words.iter().chain(&directories) {
            c_string(word)?;
        }
        Ok(Self {
            program,
            arguments: words,
            variables: Vec::new(),
            directories,
            sets_pwd: false,
            ignored_signals: Vec::new(),
            umask: None,
        })
    }
}

/// A variable that is there already keeps its place in the order.
pub(crate) fn set_variable(variables: &mut Vec<(OsString, OsString)>, name: OsString, value: OsString) {
    variables.iter_mut().filter(|(other, _)| *other == name).for_each(|(_, old)| old.clone_from(&value));
    if variables.iter().all(|(other, _)| *other != name) {
        variables.push((name, value));
    }
}

pub(crate) fn variable<'a>(variables: &'a [(OsString, OsString)], name: &str) -> Option<&'a OsStr> {
    variables.iter().find(|(other, _)| other == name).map(|(_, value)| &**value)
}

/// The paths to try for `program`, as a shell would.
pub(crate) fn candidates(program: &OsStr, variables: &[(OsString, OsString)]) -> Vec<PathBuf> {
    // Where the C library looks when there is no `PATH`.
    let search = variable(variables, "PATH").unwrap_or("/bin:/usr/bin".as_ref());
    match program.as_bytes() {
        [] => Vec::new(),
        name if name.contains(&b'/') => vec![program.into()],
        _ => std::env::split_paths(search).map(|dir| Path::new(".").join(dir).join(program)).collect(),
    }
}

pub(crate) fn c_string(text: impl AsRef<OsStr>) -> crate::error::Result<CString> {
    CString::new(text.as_ref().as_bytes()).map_err(|_| Error::new("an argument, a variable or a path holds a NUL"))
}
