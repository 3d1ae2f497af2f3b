//! Signal masks and dispositions. Signals are plain numbers here, since `nix` has no real-time ones.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::io::Result;

use super::result::{check, from_nix};

fn set_of(signals: &[i32]) -> SigSet {
    signals.iter().filter_map(|number| Signal::try_from(*number).ok()).collect()
}

/// Keeps signals blocked on this thread until it is dropped.
#[derive(Debug)]
pub struct Blocked(SigSet);

impl Blocked {
    pub fn all() -> Result<Self> {
        SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK).map(Self).map_err(from_nix)
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        let _ = self.0.thread_set_mask();
    }
}

pub fn unblock_all() -> Result<()> {
    SigSet::empty().thread_set_mask().map_err(from_nix)
}

/// Lets a blocked and pending `signal` take its effect now.
pub fn let_through(signal: i32) -> Result<()> {
    set_of(&[signal]).thread_swap_mask(SigmaskHow::SIG_UNBLOCK).map(Blocked).map(drop).map_err(from_nix)
}

/// Gives `signal` its default effect again.
pub fn reset(signal: i32) {
    // SAFETY: the default is no handler, so no code runs for it.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}

pub fn ignore(signal: i32) {
    // SAFETY: as in `reset`.
    unsafe { libc::signal(signal, libc::SIG_IGN) };
}

pub fn is_ignored(signal: i32) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action it only writes the old one, which is valid when zeroed.
    unsafe {
        libc::sigaction(signal, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// `kill`, for any signal number and any kind of `pid`.
pub fn send(pid: i32, signal: i32) -> Result<()> {
    // SAFETY: no pointers.
    check(unsafe { libc::kill(pid, signal) }).map(drop)
}

/// A descriptor that receives some signals, which stay blocked on this thread from then on.
#[derive(Debug)]
pub struct Signals(SignalFd);

impl Signals {
    pub fn catch(signals: &[i32]) -> Result<Self> {
        let set = set_of(signals);
        set.thread_block().map_err(from_nix)?;
        SignalFd::with_flags(&set, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK).map(Self).map_err(from_nix)
    }

    /// The next pending signal, without waiting.
    pub fn take(&self) -> Option<i32> {
        Some(self.0.read_signal().ok()??.ssi_signo as i32)
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
