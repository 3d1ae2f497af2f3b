//! Turns a process into a command.

use std::convert::Infallible;
use std::ffi::{CString, OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::Mode;
use rustix::io::Errno;
use rustix::process::{self, Resource, Rlimit, Signal};
use rustix::thread::CapabilitySet;

use crate::error::Error;
use crate::sandbox::capabilities;
use crate::sandbox::guard::Guard;
use crate::sandbox::protocol::{During, Stage, StepError, StepResult};
use crate::sandbox::spec::{CommandSpec, c_string, candidates, set_variable};
use crate::sys::exec::{self, Strings};
use crate::sys::process::ForkedChild;
use crate::sys::seccomp::{self, Instruction};
use crate::sys::{descriptors, signal};

/// A command as `execve` takes it. Its process borrows the init's memory, and the jail can kill it at
/// any moment, so from here on nothing allocates or takes a lock.
pub(super) struct Program {
    /// The paths to try. Only the jail knows which of them it has.
    candidates: Vec<CString>,
    arguments: Strings,
    environment: Strings,
    directory: CString,
    ignored_signals: Vec<i32>,
    umask: Option<u32>,
}

/// What a command's process does between its clone and its exec.
#[derive(Default)]
pub(super) struct ProcessSetup<'a> {
    /// The guard, if this process is the first under its filter.
    pub guard: Option<(&'static Guard, &'a [Instruction])>,
    pub new_session: bool,
    /// It becomes the foreground job of this, as a shell would make it.
    pub terminal: Option<&'a OwnedFd>,
    /// From 0 up. With none, it keeps those that are not close-on-exec.
    pub descriptors: Option<&'a [BorrowedFd<'a>]>,
    /// The caller's, where the init has raised its own.
    pub descriptor_limit: Option<Rlimit>,
    pub dies_with_parent: bool,
    pub filters: &'a [Vec<Instruction>],
}

impl Program {
    pub fn new(command: &CommandSpec, environment: &[(OsString, OsString)]) -> StepResult<Self> {
        let can_enter =
            |dir: &&OsString| rustix::fs::access(Path::new(dir).join("."), rustix::fs::Access::EXEC_OK).is_ok();
        let (last, others) = command.directories.split_last().ok_or(Errno::NOENT).during(Stage::Directory)?;
        let directory = others.iter().find(can_enter).unwrap_or(last);
        let mut variables = environment.to_vec();
        for (name, value) in &command.variables {
            set_variable(&mut variables, name.clone(), value.clone());
        }
        if command.sets_pwd {
            set_variable(&mut variables, "PWD".into(), directory.clone());
        }
        let assignments = variables.iter().map(|(name, value)| [&**name, value].join(OsStr::new("=")));
        let build = || {
            Ok(Self {
                candidates: candidates(&command.program, &variables).iter().map(c_string).collect::<Result<_, _>>()?,
                arguments: Strings::new(command.arguments.iter().map(c_string).collect::<Result<_, _>>()?),
                environment: Strings::new(assignments.map(c_string).collect::<Result<_, _>>()?),
                directory: c_string(directory)?,
                ignored_signals: command.ignored_signals.clone(),
                umask: command.umask,
            })
        };
        build().map_err(|_: Error| StepError::new(Stage::Spawn, Errno::INVAL))
    }

    /// A script with no `#!` line has its arguments copied to the stack.
    pub fn new_stack(&self) -> Box<[MaybeUninit<u8>]> {
        Box::new_uninit_slice((64 << 10) + self.arguments.count() * size_of::<usize>())
    }

    /// Returns only if it fails.
    pub fn exec(&self, forked: &ForkedChild, setup: &ProcessSetup) -> StepResult<Infallible> {
        process::chdir(&self.directory).during(Stage::Directory)?;
        for number in &self.ignored_signals {
            signal::ignore(*number);
        }
        if let Some(umask) = self.umask {
            process::umask(Mode::from_bits_retain(umask));
        }
        if let Some((guard, filter)) = setup.guard {
            capabilities::keep_only(CapabilitySet::empty()).during(Stage::Capabilities)?;
            guard.attach(filter).during(Stage::Seccomp)?;
        }
        setup.prepare(forked).during(Stage::Spawn)?;
        for filter in setup.filters {
            seccomp::install_on_top(filter).during(Stage::Seccomp)?;
        }
        Err(self.try_candidates()).during(Stage::Execute)
    }

    /// As in a shell, one that cannot be run counts only if none can.
    fn try_candidates(&self) -> Errno {
        let mut failure = Errno::NOENT;
        for candidate in &self.candidates {
            match exec::execute(candidate, &self.arguments, &self.environment) {
                Errno::NOENT | Errno::NOTDIR => {}
                // A directory of PATH that cannot be searched holds nothing for us.
                Errno::ACCESS if self.candidates.len() > 1 && rustix::fs::stat(candidate).is_err() => {}
                Errno::ACCESS => failure = Errno::ACCESS,
                errno => return errno,
            }
        }
        failure
    }
}

impl ProcessSetup<'_> {
    fn prepare(&self, forked: &ForkedChild) -> rustix::io::Result<()> {
        if self.new_session {
            process::setsid()?;
        }
        if let Some(terminal) = self.terminal {
            process::setpgid(None, None)?;
            rustix::termios::tcsetpgrp(terminal, process::getpid())?;
        }
        if let Some(fds) = self.descriptors {
            descriptors::keep_only(forked, fds)?;
        }
        if let Some(limit) = self.descriptor_limit {
            process::setrlimit(Resource::Nofile, limit)?;
        }
        if self.dies_with_parent {
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
        }
        signal::unblock_all()
    }
}
