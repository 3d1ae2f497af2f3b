//! Installing a seccomp filter, and answering the calls that it hands to us.

use std::io::IoSliceMut;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::{Errno, Result, retry_on_intr};

use super::process;
use super::result::{check, check_fd, from_nix};

/// One instruction of classic BPF.
pub type Instruction = libc::sock_filter;

fn load(filter: &[Instruction], flags: libc::c_ulong) -> libc::c_long {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    // Before Linux 5.16 a filter also turns on speculation barriers that slow all code down.
    let flags = flags | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: the kernel only reads `len` instructions.
    unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program) }
}

/// Filters this thread and its future children.
pub fn install(filter: &[Instruction]) -> Result<()> {
    check(load(filter, 0)).map(drop)
}

/// As `install`, also under a filter that refuses `seccomp(2)`.
pub fn install_on_top(filter: &[Instruction]) -> Result<()> {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    // SAFETY: the kernel only reads `len` instructions.
    let result = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program) };
    check(libc::c_long::from(result)).map(drop)
}

/// Filters every thread of this process.
pub fn install_on_all_threads(filter: &[Instruction]) -> Result<()> {
    check(load(filter, libc::SECCOMP_FILTER_FLAG_TSYNC | libc::SECCOMP_FILTER_FLAG_TSYNC_ESRCH)).map(drop)
}

/// Whether a process of ours could get a listener, and read the memory of its callers.
pub fn can_listen() -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    *ANSWER.get_or_init(|| {
        let forbids_tracing =
            std::fs::read("/proc/sys/kernel/yama/ptrace_scope").is_ok_and(|scope| scope.starts_with(b"3"));
        let is_filtered = rustix::thread::secure_computing_mode() != Ok(rustix::thread::SecureComputingMode::Disabled);
        !(forbids_tracing || is_filtered && has_listener())
    })
}

/// A chain of filters can have only one, and only trying tells whether ours has.
fn has_listener() -> bool {
    let allow = Instruction { code: libc::BPF_RET as u16, jt: 0, jf: 0, k: libc::SECCOMP_RET_ALLOW };
    let mut tried = Ok(());
    let _ = process::in_helper(&mut || {
        tried = rustix::thread::set_no_new_privs(true).and_then(|()| Listener::install(&[allow]).map(drop));
    });
    tried == Err(Errno::BUSY)
}

fn kernel_version() -> (u32, u32) {
    let system = rustix::system::uname();
    let mut numbers =
        system.release().to_str().unwrap_or_default().split(['.', '-']).map(|part| part.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

/// Where the calls arrive for which a filter says "notify".
#[derive(Debug)]
pub struct Listener {
    fd: OwnedFd,
    is_interruptible: bool,
    may_restart: bool,
}

/// A call whose thread waits for our answer.
#[derive(Debug, Clone, Copy)]
pub struct Call {
    pub id: u64,
    pub thread: i32,
    pub number: i64,
    pub arguments: [u64; 6],
    /// Of the instruction after it.
    pub address: u64,
}

impl Listener {
    /// As [`install`], for a filter that notifies.
    pub fn install(filter: &[Instruction]) -> Result<Self> {
        // SAFETY: with this flag the result is a new descriptor.
        let with = |flags| unsafe { check_fd(load(filter, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | flags)) };
        // From Linux 5.19, only a fatal signal interrupts a call that we have taken up.
        let (fd, is_interruptible) = match with(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
            Err(Errno::INVAL) => (with(0)?, true),
            fd => (fd?, false),
        };
        const SET_FLAGS: libc::Ioctl = 0x4008_2104;
        const SYNC_WAKE_UP: u64 = 1;
        // SAFETY: this request takes its flags by value. From Linux 6.6, it has the caller and us
        // share a processor, which is only faster.
        unsafe { libc::ioctl(fd.as_raw_fd(), SET_FLAGS, SYNC_WAKE_UP) };
        Ok(Self { fd, is_interruptible, may_restart: is_interruptible || kernel_version() < (6, 17) })
    }

    /// Whether any signal ends the wait for our answer, even after we have received the call.
    pub fn is_interruptible(&self) -> bool {
        self.is_interruptible
    }

    /// Whether a signal can restart a call that we have answered.
    pub fn may_restart(&self) -> bool {
        self.may_restart
    }

    /// Whether a call waits to be received.
    pub fn has_calls(&self) -> bool {
        self.state().contains(PollFlags::IN)
    }

    /// Whether the last process under the filter has gone.
    pub fn is_orphaned(&self) -> bool {
        self.state().contains(PollFlags::HUP)
    }

    fn state(&self) -> PollFlags {
        let mut polled = [PollFd::new(&self.fd, PollFlags::IN)];
        let _ = rustix::event::poll(&mut polled, Some(&Timespec::default()));
        polled[0].revents()
    }

    /// # Safety
    /// `T` must be what `request` takes.
    unsafe fn ask<T>(&self, request: libc::Ioctl, data: &mut T) -> Result<i64> {
        // SAFETY: the caller's promise.
        retry_on_intr(|| check(unsafe { libc::ioctl(self.fd.as_raw_fd(), request, &raw mut *data) }))
    }

    /// Waits for a call. ENOENT means that its thread was interrupted first.
    pub fn receive(&self) -> Result<Call> {
        let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
        let mut call = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
        // SAFETY: the request takes a `seccomp_notif`.
        unsafe { self.ask(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) }?;
        Ok(Call {
            id: call.id,
            thread: call.pid as i32,
            number: call.data.nr.into(),
            arguments: call.data.args,
            address: call.data.instruction_pointer,
        })
    }

    /// Whether its thread still waits.
    pub fn is_waiting(&self, call: &Call) -> bool {
        // SAFETY: the request takes an id.
        unsafe { self.ask(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut { call.id }) }.is_ok()
    }

    /// Ends the call with `result`. With none, the kernel carries it out after all.
    pub fn answer(&self, call: &Call, result: Option<Result<i64>>) -> Result<()> {
        let mut answer = libc::seccomp_notif_resp { id: call.id, val: 0, error: 0, flags: 0 };
        match result {
            Some(Ok(value)) => answer.val = value,
            Some(Err(errno)) => answer.error = -errno.raw_os_error(),
            None => answer.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
        }
        // SAFETY: the request takes a `seccomp_notif_resp`.
        unsafe { self.ask(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut answer) }.map(drop)
    }

    /// Gives the caller a copy of `file`, and returns its number there: `number`, or the lowest that is free.
    pub fn give(&self, call: &Call, file: BorrowedFd, close_on_exec: bool, number: Option<i32>) -> Result<i32> {
        let mut gift = libc::seccomp_notif_addfd {
            id: call.id,
            flags: if number.is_some() { libc::SECCOMP_ADDFD_FLAG_SETFD as u32 } else { 0 },
            srcfd: file.as_raw_fd() as u32,
            newfd: number.unwrap_or(0) as u32,
            newfd_flags: if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        // SAFETY: the request takes a `seccomp_notif_addfd`.
        unsafe { self.ask(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut gift) }.map(|number| number as i32)
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Call {
    /// Copies the caller's memory at `address`. It may fill only the start of `into`.
    pub fn read(&self, address: u64, into: &mut [u8]) -> Result<usize> {
        let remote = [RemoteIoVec { base: address as usize, len: into.len() }];
        process_vm_readv(nix::unistd::Pid::from_raw(self.thread), &mut [IoSliceMut::new(into)], &remote)
            .map_err(from_nix)
    }
}
