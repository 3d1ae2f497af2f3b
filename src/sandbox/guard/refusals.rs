//! Tells the supervisor of the calls that the policy has made fail. Nothing here decides a call.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::io::{Errno, Result};

use super::calling_thread::CallingThread;
use super::reporter::GuardMessage;
use super::syscall::{PathArg, Syscall};
use crate::rules::Access;
use crate::sandbox::event::PathUse;
use crate::sandbox::spec::Watching;
use crate::util::lexical::normalize;

/// How many are reported for one command, unless the caller has asked for all.
const MAX_PATHS: usize = 1000;

/// For a call that the seccomp rules refuse.
pub(super) fn report_call(caller: &CallingThread, name: &str) {
    let (guard, call) = (caller.guard, &caller.call);
    if guard.spec.refuses_unix_sockets && call.number == libc::SYS_socket && call.arguments[0] as i32 == libc::AF_UNIX {
        // The C library tries one for each look-up of a user or a host, and for syslog, and does well without.
        if !caller.is_called_by_libc() && guard.reporter.is_new(None, "AF_UNIX".into()) {
            guard.reporter.send(&GuardMessage::UnixSocket);
        }
    } else if guard.spec.watching > Watching::Hosts && guard.reporter.is_new(None, name.into()) {
        guard.reporter.send(&GuardMessage::Call(name.to_owned()));
    }
}

/// For a call that has failed with `errno`, perhaps because of the policy.
pub(super) fn report_paths(caller: &CallingThread, syscall: &Syscall, errno: Errno) {
    let how = match syscall {
        Syscall::Open(open) if !open.writes() && !open.creates() => PathUse::Read,
        Syscall::Execute { .. } => PathUse::Read,
        Syscall::Probe { .. } => PathUse::Look,
        Syscall::Remove { .. } | Syscall::Rename { .. } => PathUse::Unlink,
        _ => PathUse::Write,
    };
    // Programs look for many files in vain, and checking each takes time.
    let skips_missing = errno == Errno::NOENT && caller.guard.spec.watching == Watching::Hosts;
    if skips_missing && how != PathUse::Write {
        return;
    }
    for at in syscall.paths() {
        let _ = report_path(caller, at, how, skips_missing);
    }
}

fn report_path(caller: &CallingThread, at: &PathArg, how: PathUse, skips_writable: bool) -> Result<()> {
    let guard = caller.guard;
    let base = if at.path.starts_with(b"/") { PathBuf::new() } else { guard.path_of(caller.open_path(at.dir)?)? };
    let path = base.join(OsStr::from_bytes(&at.path));
    if !path.is_absolute() {
        return Ok(());
    }
    let is_skipped = skips_writable && {
        let normal = normalize(&path);
        guard.rules().above(&normal).next().is_some_and(|(_, rule)| rule.access == Access::Write || rule.is_cache())
    };
    if !is_skipped
        && guard.reporter.is_new(Some(how), path.clone())
        && !guard.rules().decide(how.operation(), &path).allowed
    {
        // The supervisor looks at each, outside the jail's limits.
        let is_wanted = guard.spec.watching > Watching::Hosts || guard.reporter.count_path() < MAX_PATHS;
        if is_wanted {
            guard.reporter.send(&GuardMessage::Path(path.into(), how));
        }
    }
    Ok(())
}
