//! Turns a failed step of the child into its cause.

use std::ffi::CString;

use rustix::io::Errno;

use super::enter::Extra;
use super::layout::{Action, Operation};
use super::sandbox::Sandbox;
use crate::enter::{Failure, Stage};
use crate::error::{Error, reason};
use crate::plan::Identity;

pub(super) fn failure(Failure { stage, index, errno }: Failure, sandbox: &Sandbox) -> Error {
    let text = |path: Option<&CString>| path.map(|path| path.to_string_lossy().into_owned()).unwrap_or_default();
    let cannot = |what: &str| Error::new(format_args!("cannot {what}: {}", reason(&errno.into())));
    let is = |extra: Extra| index == extra as usize;
    match stage {
        Stage::View => sandbox.operations.get(index).map_or_else(|| cannot("mount"), |failed| operation(failed, errno)),
        Stage::Root => cannot("make the new root"),
        Stage::Identity => mapping(&errno.into()),
        Stage::Network => network(errno),
        Stage::Cgroup => cannot("come under the limits"),
        Stage::Privileges => cannot("give up capabilities"),
        Stage::Seccomp => cannot("install a seccomp filter"),
        Stage::Descriptors => cannot("use the descriptors"),
        Stage::Directory => {
            cannot(&format!("change to {}", text(sandbox.programs.get(index).map(|program| &program.directory))))
        }
        Stage::Execute => Error::new(format_args!("execvp {}: {}", sandbox.name.display(), reason(&errno.into()))),
        Stage::Spawn if is(Extra::Hostname) => cannot("set the host name"),
        Stage::Spawn if is(Extra::DisableUserns) => cannot("set user.max_user_namespaces for --disable-userns"),
        Stage::Spawn if is(Extra::Session) => cannot("start a new session"),
        Stage::Spawn if is(Extra::AssertNoUserns) => {
            Error::new("--assert-userns-disabled: the command could make a user namespace")
                .with_fix("add `--unshare-user --disable-userns`")
        }
        Stage::Spawn if index >= Extra::Lock as usize => {
            cannot(&format!("lock {}", text(sandbox.conduct.locks.get(index - Extra::Lock as usize))))
        }
        _ => cannot("start the command"),
    }
}

pub(super) fn network(errno: Errno) -> Error {
    let error = Error::new(format_args!("cannot make a network namespace with a loopback: {}", reason(&errno.into())));
    if errno == Errno::NOSPC { error.with_fix("raise the sysctl user.max_net_namespaces") } else { error }
}

pub(super) fn mapping(error: &std::io::Error) -> Error {
    let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    crate::supervise::diagnose::mapping(error, &Identity { uid, gid, by_root: false })
}

fn operation(Operation { action, path, .. }: &Operation, errno: Errno) -> Error {
    let (path, why) = (path.display(), reason(&errno.into()));
    let what = match action {
        // Codex looks for these words, and then tries again without `--proc`.
        Action::Processes(_) => return Error::new(format_args!("Can't mount proc on /newroot{path}: {why}")),
        Action::Bind(source) => format!("show {} at", source.path().display()),
        Action::Mount { kind, .. } => format!("mount a {} on", kind.to_string_lossy()),
        Action::Data { .. } => "mount a file on".into(),
        Action::Dir(_) | Action::Link(_) | Action::File { .. } => "make".into(),
        Action::Seal => "remount".into(),
        Action::Chmod(_) => "change the mode of".into(),
    };
    let error = Error::new(format_args!("cannot {what} {path}: {why}"));
    match (errno, action) {
        (Errno::LOOP, _) => error.with_fix("a destination must not be a symbolic link: name its target"),
        (Errno::INVAL, Action::Seal) => error.with_fix("--remount-ro takes a mount point"),
        (Errno::ROFS, _) => {
            error.with_fix("it lies in a read-only mount: make it on the host, or put a --tmpfs above it")
        }
        _ => error,
    }
}
