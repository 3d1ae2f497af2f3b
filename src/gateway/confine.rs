//! Starts the gateway's processes, with no files, no way to start a program, and bounded memory.
//!
//! Each is a fresh exec of this program, so that it has none of the caller's memory or variables.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use libc::*;
use rustix::io::{Errno, Result};
use rustix::process::{self, DumpableBehavior, Pid, Resource, Signal};
use rustix::thread::{self, CapabilitySet};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, SeccompRule};

use crate::sandbox::capabilities;
use crate::sys::inherited;
use crate::sys::process::{Child, lower_limit};
use crate::sys::seccomp::{self, Instruction};
use crate::util::seqpacket::SeqPacket;

/// To move bytes between the sockets that it has, and to allocate.
#[rustfmt::skip]
const COMMON_CALLS: [c_long; 22] = [
    SYS_getsockopt, SYS_setsockopt, SYS_shutdown, SYS_recvfrom, SYS_recvmsg, SYS_sendto, SYS_sendmsg, SYS_write,
    SYS_pread64, SYS_fcntl, SYS_close, SYS_epoll_ctl, SYS_epoll_pwait, SYS_exit_group, SYS_getrandom,
    SYS_brk, SYS_mmap, SYS_mremap, SYS_munmap, SYS_madvise, SYS_mprotect, SYS_futex,
];

/// The system calls that a process may make, each with the conditions of which one must hold.
pub(super) type AllowedCalls = BTreeMap<c_long, Vec<SeccompRule>>;

/// Runs this program with `variable` set. Its standard input leads to the caller.
pub(super) fn spawn(variable: &str, name: &CStr) -> std::io::Result<(Child, SeqPacket)> {
    let (channel, theirs) = SeqPacket::pair()?;
    let mut command = std::process::Command::new("/proc/self/exe");
    command.arg0(&*name.to_string_lossy()).env_clear().env(variable, "1").current_dir("/");
    // A program that links this library may need it to start at all.
    command.envs(std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)));
    // In a process group of its own, it gets none of the terminal's signals.
    command.process_group(0).stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
    Ok((Child::of(Pid::from_child(&command.spawn()?))?, channel))
}

/// In such a process, closes all but its connection to the supervisor.
pub(super) fn take_channel() -> Result<SeqPacket> {
    let channel = SeqPacket::from(inherited::take(0)?);
    inherited::close_all();
    Ok(channel)
}

/// Lets this process allocate that many `bytes` more.
pub(super) fn limit_memory(bytes: u64) -> Result<()> {
    let pages =
        std::fs::read_to_string("/proc/self/statm").ok().and_then(|sizes| sizes.split(' ').nth(5)?.parse::<u64>().ok());
    lower_limit(Resource::Data, pages.ok_or(Errno::NOENT)? * rustix::param::page_size() as u64 + bytes)
}

/// The common calls, and `more`.
pub(super) fn allowed_calls(more: &[c_long]) -> AllowedCalls {
    COMMON_CALLS.iter().chain(more).map(|call| (*call, Vec::new())).collect()
}

/// A change of user would undo some of this, so it comes last.
pub(super) fn restrict(name: &CStr, supervisor: i32, kept: CapabilitySet, calls: AllowedCalls) -> Result<()> {
    capabilities::keep_only(kept)?;
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    if process::getppid() != Pid::from_raw(supervisor) {
        return Err(Errno::SRCH);
    }
    thread::set_name(name)?;
    thread::set_no_new_privs(true)?;
    let instruction =
        |each: seccompiler::sock_filter| Instruction { code: each.code, jt: each.jt, jf: each.jf, k: each.k };
    // The crate's own call would turn on speculation barriers before Linux 5.16.
    seccomp::install(&Vec::from_iter(filter(calls).or(Err(Errno::INVAL))?.into_iter().map(instruction)))
}

fn filter(calls: AllowedCalls) -> std::result::Result<BpfProgram, seccompiler::BackendError> {
    let refusal = SeccompAction::Errno(EPERM as u32);
    SeccompFilter::new(calls, refusal, SeccompAction::Allow, std::env::consts::ARCH.try_into()?)?.try_into()
}
