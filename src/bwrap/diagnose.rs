//! Puts a failed step in the words that bubblewrap's callers know.

use rustix::io::Errno;

use super::layout::is_proc;
use crate::error::{Error, reason};
use crate::sandbox::protocol::Stage;
use crate::sandbox::spec::{Action, Spec};
use crate::sandbox::supervisor::{StartError, diagnose};

pub(super) fn explain(error: StartError, spec: &Spec) -> Error {
    let failure = match error {
        StartError::Step(failure) => failure,
        StartError::Other(error) => return error,
    };
    let (error, errno) = (diagnose::step(failure, spec, spec.command.as_ref()), failure.errno());
    let why = reason(&errno.into());
    let step = match (failure.stage, &spec.command) {
        (Stage::Execute, Some(command)) => {
            return Error::new(format_args!("execvp {}: {why}", command.program.display()));
        }
        (Stage::AssertNoUserns, _) => {
            return error.at("--assert-userns-disabled").with_fix("add `--unshare-user --disable-userns`");
        }
        (Stage::Mount(index), _) if index < spec.root.steps.len() => &spec.root.steps[index],
        (Stage::Mount(_) | Stage::Lock(_) | Stage::Directory | Stage::Seccomp, _) => return Error::new(error.cause()),
        _ => return error,
    };
    // Codex looks for these words, and then tries again without `--proc`.
    if is_proc(step) {
        return Error::new(format_args!("Can't mount proc on /newroot{}: {why}", step.path.to_string_lossy()));
    }
    match (errno, &step.action) {
        (Errno::LOOP, _) => error.with_fix("a destination must not be a symbolic link: name its target"),
        (Errno::INVAL, Action::Seal) => error.with_fix("--remount-ro takes a mount point"),
        (Errno::ROFS, _) => {
            error.with_fix("it lies in a read-only mount: make it on the host, or put a --tmpfs above it")
        }
        _ => Error::new(error.cause()),
    }
}
