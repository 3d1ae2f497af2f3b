//! Signal masks, and signals read from a descriptor. Signals are plain numbers here.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::io::Result;

use super::{check, check_fd};

/// The kernel's signal set: bit N-1 stands for signal N.
fn set_of(signals: &[i32]) -> u64 {
    signals.iter().fold(0, |set, signal| set | 1 << (signal - 1))
}

/// Changes this thread's mask, and returns the old one.
fn mask(how: i32, set: u64) -> Result<u64> {
    let mut old = 0u64;
    // SAFETY: both pointers are to sets of the size given.
    check(unsafe { libc::syscall(libc::SYS_rt_sigprocmask, how, &raw const set, &raw mut old, size_of::<u64>()) })?;
    Ok(old)
}

/// Keeps signals blocked on this thread until it is dropped.
#[derive(Debug)]
pub struct Blocked(u64);

impl Blocked {
    pub fn all() -> Result<Self> {
        mask(libc::SIG_BLOCK, u64::MAX).map(Self)
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        let _ = mask(libc::SIG_SETMASK, self.0);
    }
}

pub fn unblock_all() -> Result<()> {
    mask(libc::SIG_SETMASK, 0).map(drop)
}

/// Lets a blocked and pending `signal` take its effect now.
pub fn let_through(signal: i32) -> Result<()> {
    mask(libc::SIG_UNBLOCK, set_of(&[signal])).map(Blocked).map(drop)
}

/// Gives `signal` its default effect again.
pub fn reset(signal: i32) {
    // SAFETY: the default is no handler, so no code runs for it.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}

/// `kill`, for any signal number and any kind of `pid`.
pub fn send(pid: i32, signal: i32) -> Result<()> {
    // SAFETY: no pointers.
    check(unsafe { libc::kill(pid, signal) }).map(drop)
}

/// A descriptor that receives some signals, which stay blocked on this thread from then on.
#[derive(Debug)]
pub struct Signals(OwnedFd);

impl Signals {
    pub fn catch(signals: &[i32]) -> Result<Self> {
        let (set, flags) = (set_of(signals), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK);
        mask(libc::SIG_BLOCK, set)?;
        // SAFETY: the pointer is to a set of the size given, and the descriptor is new.
        unsafe { check_fd(libc::syscall(libc::SYS_signalfd4, -1, &raw const set, size_of::<u64>(), flags)) }.map(Self)
    }

    /// The next pending signal, without waiting.
    pub fn take(&self) -> Option<i32> {
        // A `signalfd_siginfo` is 128 bytes, with the number in its first word.
        let mut words = [0u32; 32];
        // SAFETY: it writes at most the size of `words`.
        let read = unsafe { libc::read(self.0.as_raw_fd(), words.as_mut_ptr().cast(), size_of_val(&words)) };
        (read > 0).then_some(words[0] as i32)
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
