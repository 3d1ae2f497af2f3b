//! Starts the command, as the init's first child.

use std::convert::Infallible;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::process::{self, Pid};
use rustix::thread::CapabilitySet;

use super::channel::{During, Failure, Stage};
use super::identity::keep_capabilities;
use crate::plan::{Plan, Program};
use crate::sandbox::guard::Guard;
use crate::sys::process::{ForkedChild, spawn};
use crate::sys::{descriptors, exec, signal};

pub(super) fn start(
    copy: &ForkedChild,
    plan: &Plan,
    guard: Option<&Guard>,
    sockets: &[OwnedFd],
    terminal: Option<&OwnedFd>,
    stack: &mut [MaybeUninit<u8>],
) -> Result<Pid, Failure> {
    process::chdir(&plan.program.directory).during(Stage::Directory)?;
    // The init needs to hear of its children, and the Rust runtime ignores SIGPIPE for itself.
    signal::reset(libc::SIGCHLD);
    signal::reset(libc::SIGPIPE);
    let mut failure = None;
    let child = spawn(copy, stack, || {
        let Err(failed) = become_command(copy, plan, guard, sockets, terminal);
        failure = Some(failed);
        125
    });
    failure.map_or(child.during(Stage::Spawn), Err)
}

fn become_command(
    copy: &ForkedChild,
    plan: &Plan,
    guard: Option<&Guard>,
    sockets: &[OwnedFd],
    terminal: Option<&OwnedFd>,
) -> Result<Infallible, Failure> {
    // The init answers this filter's calls, and so cannot be under it.
    if let Some(guard) = guard {
        keep_capabilities(CapabilitySet::empty()).during(Stage::Privileges)?;
        guard.attach(&plan.filter).during(Stage::Seccomp)?;
    }
    let prepare = || {
        // A job in the foreground, as a shell would make it.
        if let Some(terminal) = terminal {
            process::setpgid(None, None)?;
            rustix::termios::tcsetpgrp(terminal, process::getpid())?;
        }
        descriptors::keep_only(copy, sockets)?;
        signal::unblock_all()
    };
    prepare().during(Stage::Spawn)?;
    Err(execute(&plan.program))
}

/// Tries each candidate as a shell does: one that cannot be run counts only if none can.
pub(crate) fn execute(program: &Program) -> Failure {
    let mut failure = Failure { stage: Stage::Execute, index: 0, errno: Errno::NOENT };
    for (index, candidate) in program.candidates.iter().enumerate() {
        match exec::execute(candidate, &program.arguments, &program.environment) {
            Errno::NOENT | Errno::NOTDIR => {}
            // A directory of PATH that cannot be searched holds nothing for us.
            Errno::ACCESS if program.candidates.len() > 1 && rustix::fs::stat(candidate).is_err() => {}
            errno @ Errno::ACCESS => failure = Failure { index, errno, ..failure },
            errno => return Failure { index, errno, ..failure },
        }
    }
    failure
}
